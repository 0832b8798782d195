"""Each object as a picture of its own, in a folder for each class, as `ImageFolder` reads them."""

from pathlib import Path

import numpy as np
from PIL import Image

from data.formats.common.writing import DatasetWriter
from utils.files import safe_name, unused_name
from utils.images import read_header, read_image
from utils.messages import InputError, count, first_few

TITLE = "crops"


def write(writer: DatasetWriter, out: Path) -> list[str]:
    annotations, taken = writer.annotations, set[str]()
    if not annotations.has_image.any():
        raise InputError("--to crops: the dataset has labels but no images to cut them from")
    folders = [unused_name(safe_name(name), taken) for name in annotations.classes]
    notes = []
    for split, rows in (writer.splits or {"": np.arange(len(annotations))}).items():
        (out / split).mkdir(exist_ok=True)
        for index in rows:
            try:
                _write_crops(writer, index, [out / split / folder for folder in folders])
            except InputError as error:
                notes.append(f"left out {error}")

    present = {split: {path.name for path in (out / split).iterdir()} for split in writer.splits}
    for split, own in present.items():
        if missing := sorted(set().union(*present.values()) - own):
            lack = f"{split} has no {first_few(missing)}"
            notes.append(f"{lack}, so ImageFolder numbers its classes differently")
    if difficult := int(annotations.difficult.sum()):
        notes.append(f"left out {count(difficult, 'difficult object')}")
    return notes


def _write_crops(writer: DatasetWriter, index: int, folders: list[Path]) -> None:
    """A JPEG's crops are JPEGs, and any other's are PNGs."""
    writer.bar.update()
    boxes, labels, difficult = writer.annotations.objects(index)
    if difficult.all():
        return
    file = writer.annotations.image(index)
    pixels = read_image(file)
    suffix = ".jpg" if read_header(file).format in ("JPEG", "MPO") else ".png"
    for number in np.flatnonzero(~difficult):
        x1, y1 = np.floor(boxes[number, :2].round(3)).astype(int)
        x2, y2 = np.ceil(boxes[number, 2:].round(3)).astype(int)
        if (crop := pixels[y1:y2, x1:x2]).size:
            path = folders[labels[number] - 1] / f"{writer.stems[index]}-{number + 1}{suffix}"
            path.parent.mkdir(exist_ok=True)
            Image.fromarray(crop).save(path, quality=95)
