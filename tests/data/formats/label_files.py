"""Label files in each format, written from the formats' descriptions and not by our writers."""

import json
from itertools import chain
from pathlib import Path

from tfrecord import TFRecordWriter

from tests.helpers import voc_xml, write

NAMES = ["ant", "bee", "dog"]
CORNERS = ("xmin", "ymin", "xmax", "ymax")
WIDTH, HEIGHT = 100, 80


def sized(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def centred(box):
    return [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2, *sized(box)[2:]]


def fractions(box):
    return [value / side for value, side in zip(box, [WIDTH, HEIGHT] * 2, strict=True)]


def lines(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def coco(records):
    objects = [(n, *each) for n, (_, own) in enumerate(records) for each in own]
    return {
        "images": [{"id": n, "file_name": path} for n, (path, _) in enumerate(records)],
        "categories": [{"id": k, "name": name} for k, name in enumerate(NAMES)],
        "annotations": [
            {"image_id": n, "category_id": NAMES.index(name), "bbox": sized(box)}
            for n, name, box in objects
        ],
    }


def cvat(records):
    def image(path, objects):
        box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
        boxes = "".join(box.format(name, *corners) for name, corners in objects)
        return f'<image name="{path}" width="{WIDTH}" height="{HEIGHT}">{boxes}</image>'

    return f"<annotations>{''.join(image(*record) for record in records)}</annotations>"


def place(values):
    return dict(zip(("x", "y", "width", "height"), values, strict=True))


def createml(records):
    return [
        {
            "image": path,
            "annotations": [{"label": n, "coordinates": place(centred(b))} for n, b in own],
        }
        for path, own in records
    ]


def label_studio(records):
    def result(name, box):
        return {"value": place(100 * v for v in fractions(sized(box))) | {"labels": [name]}}

    return [
        {"id": n, "annotations": [{"result": [result(*o) for o in own]}], "data": {"image": path}}
        for n, (path, own) in enumerate(records)
    ]


def hugging_face(records):
    def objects(own):
        return {"bbox": [sized(box) for _, box in own], "category": [name for name, _ in own]}

    return lines([json.dumps({"file_name": p, "objects": objects(own)})] for p, own in records)


def csv(records):
    rows = [(path, name, *box) for path, own in records for name, box in own]
    return lines([("filename", "class", *CORNERS), *rows], ",")


def lists(records):
    return lines([p, *chain(*([*b, NAMES.index(n)] for n, b in own))] for p, own in records)


def tfrecord(records):
    file = TFRecordWriter("scratch.record")
    for path, own in records:
        example = {
            f"image/object/bbox/{key}": ([fractions(box)[i] for _, box in own], "float")
            for i, key in enumerate(CORNERS)
        }
        example["image/object/class/text"] = [name.encode() for name, _ in own], "byte"
        file.write(example | {"image/filename": (path.encode(), "byte")})
    file.close()
    return Path("scratch.record").read_bytes()


def labelme(own):
    shapes = [{"label": n, "shape_type": "rectangle", "points": [b[:2], b[2:]]} for n, b in own]
    return {"shapes": shapes, "imageWidth": WIDTH, "imageHeight": HEIGHT}


MANY_IMAGES = {
    "coco": ("labels.json", coco),
    "cvat": ("labels.xml", cvat),
    "createml": ("labels.json", createml),
    "label_studio": ("labels.json", label_studio),
    "hugging_face": ("metadata.jsonl", hugging_face),
    "csv": ("labels.csv", csv),
    "lists": ("boxes.txt", lists),
    "tfrecord": ("labels.record", tfrecord),
}
ONE_IMAGE = {
    "voc": (".xml", lambda own: voc_xml(*own)),
    "yolo": (".txt", lambda own: lines([NAMES.index(n), *fractions(centred(b))] for n, b in own)),
    "labelme": (".json", labelme),
    "rows": (".txt", lambda own: lines([name, *box] for name, box in own)),
}
FORMATS = [*ONE_IMAGE, *MANY_IMAGES]


def write_labels(format, folder, records):
    """`records` are (a photo's path from `folder`, [(class, corners), …])."""
    write("set/obj.names", "\n".join(NAMES))
    if format in MANY_IMAGES:
        name, content = MANY_IMAGES[format]
        write(Path("set", folder, name), content(records))
    else:
        suffix, content = ONE_IMAGE[format]
        for path, own in records:
            write(Path("set", folder, path).with_suffix(suffix), content(own))
