"""The public API, and `yolov1 <command>`. Only the names in `__all__` are public."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tools.cli import run
from utils.messages import InputError, suggestion

if TYPE_CHECKING:
    from data.dataset import My_Dataset
    from data.formats.voc import parse_xml_to_dict
    from data.grid import decode, decode_output, encode
    from engine.evaluate.scoring import evaluate
    from engine.predict.detector import Detector
    from engine.train.train import train
    from models.io.weights import save_weights
    from models.loss import YoloLoss
    from models.yolo import YOLOv1
    from tools.export import export
    from utils.draw_box import draw_objs

__version__ = "0.2.0"
__all__ = [
    "Detector",
    "My_Dataset",
    "YOLOv1",
    "YoloLoss",
    "decode",
    "decode_output",
    "draw_objs",
    "encode",
    "evaluate",
    "export",
    "parse_xml_to_dict",
    "save_weights",
    "train",
]

# Imported on first use, since torch takes seconds to load.
_HOMES = {
    "data.dataset": ["My_Dataset"],
    "data.formats.voc": ["parse_xml_to_dict"],
    "data.grid": ["decode", "decode_output", "encode"],
    "engine.predict.detector": ["Detector"],
    "engine.train.train": ["train"],
    "engine.evaluate.scoring": ["evaluate"],
    "models.io.weights": ["save_weights"],
    "models.loss": ["YoloLoss"],
    "models.yolo": ["YOLOv1"],
    "tools.export": ["export"],
    "utils.draw_box": ["draw_objs"],
}
_COMMANDS = {
    "train": "train a detector",
    "predict": "find objects in images, videos or a camera",
    "evaluate": "score weights or result files, and report their errors",
    "compare": "put several runs' curves, recipes and scores side by side",
    "draw_boxes": "see labels beside the grid targets made from them",
    "check": "count a dataset and list what is wrong with it",
    "convert": "write a dataset in another label format",
    "export": "export weights for a phone, a server or a browser",
    "benchmark": "time reading labels, training and predicting",
    "demo": "find objects in a photo, then train on generated shapes",
}
_EVERYDAY = ("train", "predict", "evaluate", "draw_boxes")  # scripts in a clone's root
_PACKAGE = f"{__package__}." if __package__ else ""  # installed, all else lies inside it


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(_PACKAGE + module), name)
    raise AttributeError(f"module 'yolov1' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


def _command(name: str) -> Callable[[list[str]], int]:
    if name not in _COMMANDS:
        raise InputError(f"unknown command {name!r}; {suggestion(name, _COMMANDS)}")
    folder = "tools." if name not in _EVERYDAY or _PACKAGE else ""
    return import_module(_PACKAGE + folder + name).main


def main() -> None:
    name, *argv = sys.argv[1:] or ["--help"]
    if name == "--version":
        print(f"yolov1 {__version__}")
        return
    if name in ("-h", "--help"):
        print("usage: yolov1 <command> [--help], or yolov1 --version\n")
        print("\n".join(f"  {name:12}{purpose}" for name, purpose in _COMMANDS.items()))
        return
    run(lambda: _command(name.replace("-", "_"))(argv), program=f"yolov1 {name}")


if __name__ == "__main__":
    main()
