"""Weight files: `best.safetensors`, and the weights inside `last.pt`."""

import json
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from models.yolo import YOLOv1
from utils.files import write_whole
from utils.messages import InputError, first_line

VERSION = 1
DESCRIBED = ("classes", "settings", "resize", "enlarge", "hub_backbone", "conf", "provenance")
BACKBONE = "network.backbone.model."


@dataclass
class Weights:
    state: dict[str, Tensor]
    classes: list[str]
    settings: dict[str, Any]  # YOLOv1's arguments
    resize: str = "stretch"
    enlarge: bool = True
    hub_backbone: dict[str, str] | None = None  # "repository" and "sha256", if `state` lacks it
    conf: float | None = None  # the threshold with the best F1 on the validation images
    provenance: dict[str, Any] | None = None  # which images trained and validated these weights

    @property
    def input(self) -> tuple[int, int, str, bool]:
        """`Resize`'s arguments: photos go straight to the size that the backbone sees."""
        size, stride = self.settings["image_size"], self.settings["stride"]
        seen = self.settings.get("backbone_size") or size
        return seen, stride * seen // size, self.resize, self.enlarge

    def description(self) -> dict[str, Any]:
        return {"format": "yolov1", "version": VERSION} | {
            key: getattr(self, key) for key in DESCRIBED
        }

    def save(self, path: Path) -> None:
        tensors = {key: value.cpu().contiguous() for key, value in self.state.items()}
        metadata = {
            key: value if isinstance(value, str) else json.dumps(value)
            for key, value in self.description().items()
        }
        write_whole(path, safetensors.torch.save(tensors, metadata))

    def build(self) -> YOLOv1:
        model = YOLOv1(**self.settings, pretrained=self._backbone_file() or False)
        own = model.state_dict() if self.hub_backbone else {}
        try:
            model.load_state_dict({k: v for k, v in own.items() if BACKBONE in k} | self.state)
        except RuntimeError as error:
            raise InputError(
                f"the weights do not fit their network: {first_line(error)}"
            ) from error
        return model.eval()

    def _backbone_file(self) -> str | None:
        if not self.hub_backbone:
            return None
        from models.io import hub

        repository = self.hub_backbone["repository"]
        file = hub.fetch(repository)
        if hub.checksum(file) != self.hub_backbone["sha256"]:
            raise InputError(f"{file}: is not the {repository} that these weights were trained on")
        return file


def load_weights(path: Path) -> Weights:
    if path.suffix != ".safetensors":
        checkpoint = load_checkpoint(path)
        return _weights(checkpoint, checkpoint.get("averaged"), path)
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            check_version(metadata, path)
            state = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        plain = ("format", "resize")
        description = {k: v if k in plain else json.loads(v) for k, v in metadata.items()}
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise InputError(f"{path}: is cut short or damaged ({first_line(error)})") from error
    return _weights(description, state, path)


def load_checkpoint(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        start = file.read(2)
    if start in (b"PK", b"") and not zipfile.is_zipfile(path):
        raise InputError(f"{path}: is cut short")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        is_pickle = start == b"PK" or start[0] == 0x80
        fault = "is another project's: it holds pickled code, which is never run"
        raise InputError(f"{path}: {fault if is_pickle else 'is no weight file'}") from error
    except Exception as error:  # unpickling a damaged file can raise nearly anything
        raise InputError(f"{path}: is damaged, or is no weight file") from error
    check_version(checkpoint, path)
    return checkpoint


def copy_into(model: YOLOv1, source: YOLOv1, old_labels: list[int]) -> list[str]:
    """Copy all that fits from `source`, and return the names of the tensors that don't.

    `old_labels[k − 1]` is the label in `source` of class k, or 0 for a class that is new.
    """
    old, skipped = source.state_dict(), []
    depths = [5 * m.num_boxes + m.settings["num_classes"] for m in (model, source)]
    boxes = 5 * model.num_boxes
    rows = [*range(boxes), *(boxes + k for k, label in enumerate(old_labels) if label)]
    old_rows = [*range(boxes), *(boxes + label - 1 for label in old_labels if label)]
    for key, new in model.state_dict().items():
        if key.startswith("network.output.") and key in old and source.num_boxes == model.num_boxes:
            new, value = new.unflatten(0, (-1, depths[0])), old[key].unflatten(0, (-1, depths[1]))
            if new[:, 0].shape == value[:, 0].shape:  # [cells, depth, ...]
                new[:, rows] = value[:, old_rows]
                continue
        elif key in old and old[key].shape == new.shape:
            new.copy_(old[key])
            continue
        skipped.append(key)
    return skipped


def check_version(description: Any, path: Path) -> None:
    if not isinstance(description, dict) or description.get("format") != "yolov1":
        raise InputError(
            f"{path}: holds another project's weights "
            "(a timm backbone's go in with --set pretrained=FILE)"
        )
    if str(description.get("version")) != str(VERSION):
        raise InputError(
            f"{path}: has format version {description.get('version')}, newer than this "
            f"release's {VERSION}; upgrade yolov1"
        )


def _weights(description: dict[str, Any], state: Any, path: Path) -> Weights:
    try:
        return Weights(
            dict(state), **{key: description[key] for key in DESCRIBED if key in description}
        )
    except (KeyError, TypeError) as error:
        raise InputError(f"{path}: is damaged: its description is incomplete") from error
