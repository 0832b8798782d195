"""Small datasets written by hand, and ways to run the commands."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import yolov1
from configs.recipes import load_recipe
from data.reading.labels import open_sources
from engine.train.trainer import Trainer

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
# The default recipe, shrunk, and with nothing to download.
TINY = {"backbone": "test_resnet", "pretrained": False, "weights": None, "image_size": 64}
TINY |= {"stride": 16, "head_width": 16, "batch_size": 4, "epochs": 1, "validate_every": 1}
TINY |= {"resize": "stretch", "min_val_images": 1, "device": "cpu", "precision": "float32"}
# The same with the head that takes any loss and any backbone.
PLAIN = TINY | {"head": "convolutional", "loss": "giou", "optimizer": "adamw"}
# Every recipe that ships, shrunk. Those on DINOv2 need the fixture `stand_in`.
SMALL = {"batch_size": 4, "epochs": 1, "min_val_images": 1, "device": "cpu", "precision": "float32"}
ON_DINOV2 = SMALL | {"head_width": 16, "image_size": 128, "blocks": [1, 2]}
SHIPPED = {
    "default": TINY | {"resize": "rectangle", "stride": 8, "image_size": 128, "crop": 64},
    "voc-tiny": TINY | {"resize": "rectangle"},
    "voc-fast": ON_DINOV2,
    "voc": ON_DINOV2,
    "voc-large": ON_DINOV2,
    "voc-paper": ON_DINOV2,
    "paper": SMALL | {"image_size": 128, "width": 0.03, "lr": 0.001},
}
STILL = dict.fromkeys(["flip", "scale", "aspect", "shift", "saturation", "exposure"], 0)
DOG = ("dog", [10, 20, 50, 60])


def write(path, content=""):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict | list):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def photo(path, size=(100, 80), **options):
    """A picture that no other path has."""
    random = np.random.default_rng(list(os.fsencode(path)))
    picture = Image.fromarray(random.integers(0, 256, (4, 5, 3), dtype=np.uint8)).resize(size)
    picture.save(write(path), **options)
    return Path(path)


def voc_object(name, box, extra=""):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*box)
    return f"<object>{extra}<name>{name}</name><bndbox>{corners}</bndbox></object>"


def voc_xml(*objects, size=(100, 80), extra=""):
    """An object is its XML, or a name and a box."""
    header = "<size><width>{}</width><height>{}</height></size>".format(*size) if size else ""
    body = "".join(each if isinstance(each, str) else voc_object(*each) for each in objects)
    return f"<annotation>{extra}{header}{body}</annotation>"


def voc_set(root="set", splits=None, **labels):
    """Each keyword is an id and its XML. `splits` maps names to the text of their lists."""
    for name, xml in labels.items():
        write(f"{root}/Annotations/{name}.xml", xml)
        photo(f"{root}/JPEGImages/{name}.jpg")
    for split, text in (splits or {}).items():
        write(f"{root}/ImageSets/Main/{split}.txt", text)
    return Path(root)


def read(root="set", split="all", **keys):
    return open_sources([root], load_recipe(changes=keys), [split])[0].select(split)


def contents(images):
    """{id: [(name, box), …]}, with `True` added for a difficult object."""
    return {
        name: [
            (images.classes[label - 1], box.round(3).tolist(), *[True] * int(difficult))
            for box, label, difficult in zip(*images.objects(row), strict=True)
        ]
        for row, name in enumerate(images.ids.tolist())
    }


def problems(images):
    return "\n".join(map(str, images.problems)).replace(os.sep, "/")


def settings(keys):
    return [
        "--set",
        *(f"{key}={'null' if value is None else value}" for key, value in keys.items()),
    ]


@contextmanager
def saving_only_at_the_end():
    """An epoch of one step takes less time than its checkpoint."""
    save = Trainer.save
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "save", lambda t: t.state.epoch == t.epochs and save(t))
        yield


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def command(capsys, *arguments):
    """Run `yolov1 …` in this process."""
    capsys.readouterr()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["yolov1", *map(str, arguments)])
        yolov1.main()
    return Outcome(stop.value.code, *capsys.readouterr())


def python(*arguments, **environment):
    """Run Python in a process of its own, with the clone on its path."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, capture_output=True, timeout=200
    )
    return Outcome(done.returncode, done.stdout.decode(), done.stderr.decode())
