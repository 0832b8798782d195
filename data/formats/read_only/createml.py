"""CreateML JSON: a list of images, whose boxes are a centre and a size in pixels."""

from collections.abc import Sequence
from itertools import islice

from data.formats.common.collect import Collector
from data.formats.common.files import Files
from data.formats.common.records import RawLabels, number, reading, sample
from data.formats.common.shapes import CENTRE_AND_SIZE, centred

TITLE = "CreateML JSON"


def find(files: Files, root: str) -> list[str]:
    return [root] if any(_is_label(files, p) for p in sample(files.below(root, ".json"))) else []


def read(files: Files, path: str, names: Sequence[str], wanted: Sequence[str]) -> RawLabels:
    collector = Collector(
        files, path, [p for p in files.below(path, ".json") if _is_label(files, p)]
    )
    for label in collector.labels:
        with reading(label, TITLE):
            for image in files.json(label):
                record = collector.record(label, str(image.get("imagefilename") or image["image"]))
                for entry in image.get("annotations") or image.get("annotation") or []:
                    values = (
                        number(entry["coordinates"][k]) for k in ("x", "y", "width", "height")
                    )
                    record.add_named(centred(*values), entry["label"])
    collector.raw.convention = CENTRE_AND_SIZE
    return collector.finish()


def _is_label(files: Files, path: str) -> bool:
    """Apple's own examples spell both keys in two ways."""
    keys = set(islice(files.json_keys(path), 12))
    return bool(keys & {"[]image", "[]imagefilename"} and keys & {"[]annotations", "[]annotation"})
