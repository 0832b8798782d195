"""What exported files share: their metadata, and standing in for the network without torch."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from utils.memory import cores
from utils.messages import InputError, first_line

if TYPE_CHECKING:
    import torch

VERSION = 1  # of the metadata; keys that a reader may pass over don't raise it
SUFFIXES = (".onnx", ".xml")
OUTPUTS = ["boxes", "scores", "grid"]
Pixels = Annotated[int, Field(ge=1, le=16384)]


@dataclass
class Metadata:
    """All that predicting must know beside the network. Values are stored as JSON."""

    classes: Annotated[list[str], Field(min_length=1)]
    num_boxes: Annotated[int, Field(ge=1)]
    image_size: Pixels  # of the input, which is what the backbone sees
    stride: Pixels  # the input's pixels along a cell
    resize: Annotated[str, Field(pattern="^(stretch|letterbox|rectangle|shortest)$")]  # not as JSON
    enlarge: bool
    shortest: Annotated[int, Field(ge=0)] = 0
    conf: Annotated[float, Field(ge=0, le=1)] | None = None
    tile: Annotated[int, Field(ge=1)] | None = None
    provenance: dict[str, Any] | None = None

    @property
    def input(self) -> tuple[Any, ...]:
        """`Resize`'s arguments."""
        return self.image_size, self.stride, self.resize, self.enlarge, self.shortest

    def to_text(self) -> dict[str, str]:
        values = {key: json.dumps(value) for key, value in vars(self).items()}
        return values | {"format": "yolov1", "version": str(VERSION), "resize": self.resize}

    @classmethod
    def from_text(cls, text: Mapping[str, str], path: Path) -> Self:
        if text.get("format") != "yolov1":
            raise InputError(f"{path}: was not made by `yolov1 export`, or has lost its metadata")
        if text.get("version") != str(VERSION):
            raise InputError(
                f"{path}: has format version {text.get('version')}, and this release reads "
                f"{VERSION}; upgrade yolov1"
            )
        values = {}
        for key in text.keys() & cls.__dataclass_fields__.keys():
            try:
                values[key] = text[key] if key == "resize" else json.loads(text[key])
            except (ValueError, RecursionError) as error:
                raise damaged(path, f"{key} is not JSON") from error
        try:
            return TypeAdapter(cls).validate_python(values)
        except ValidationError as error:
            fault = error.errors()[0]
            raise damaged(path, f"{fault['loc'][0]}: {fault['msg'].lower()}") from error


def damaged(path: Path, fault: str) -> InputError:
    return InputError(f"{path}: its metadata is damaged ({fault}); export it again")


def threads() -> int:
    """As many as torch would take."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return int(given) if given.isdecimal() and int(given) else cores()


class ExportedNetwork(ABC):
    """An exported file, run as if it were the network. Only the tensor methods import torch."""

    path: Path
    metadata: Metadata
    number_format = "float32"
    batch_size = 8

    @abstractmethod
    def outputs(self, images: np.ndarray) -> list[np.ndarray]:
        """float32 [n, 3, H, W] in 0..1 → the values of `OUTPUTS`."""

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        images = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)
        return self._grid(images / 255)

    def run(self, images: "torch.Tensor") -> "torch.Tensor":
        import torch

        return torch.from_numpy(self._grid(images.cpu().contiguous().numpy()))

    @property
    def device(self) -> "torch.device":
        """Where the inputs are taken from, which is the CPU even if a GPU then computes."""
        import torch

        return torch.device("cpu")

    @property
    def precision(self) -> "torch.dtype":
        import torch

        return getattr(torch, self.number_format)

    def check_shapes(self, input_shape: list[Any], grid_shape: list[Any]) -> None:
        """Refuse metadata that does not describe this network. Free lengths are not ints."""
        metadata = self.metadata
        if grid_shape[-1:] != [5 * metadata.num_boxes + len(metadata.classes)]:
            raise damaged(self.path, "classes and num_boxes do not fit the output")
        fixed = [side for side in input_shape[2:] if isinstance(side, int)]
        if any(side != metadata.image_size for side in fixed):
            raise damaged(self.path, "image_size is not the input's")
        if fixed and metadata.resize in ("rectangle", "shortest"):
            raise damaged(self.path, f"resize={metadata.resize} needs an input of any shape")
        if metadata.image_size % metadata.stride:
            raise damaged(self.path, "stride does not divide image_size")

    def _grid(self, images: np.ndarray) -> np.ndarray:
        try:
            return self.outputs(images)[-1]
        except Exception as error:  # the runtimes' errors share no base class
            raise InputError(f"{self.path}: failed to run: {first_line(error)}") from error
