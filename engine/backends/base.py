"""What a backend is, and what those that run exported files share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from pydantic import ValidationError

from configs.recipes import explain
from data.resize import Resize
from models.io.description import Description, from_text, parse_description, to_text
from utils.memory import cores
from utils.messages import InputError, first_line, flag

VERSION = 1  # of an export's metadata; keys that a reader may pass over don't raise it
SIZES = {
    "num_boxes": 1,
    "image_size": 1,
    "stride": 1,
    "shortest": 0,
    "multiple": 0,
}  # and the least of each
HEAD = "head/"  # starts the names of the nodes after the backbone, which int8 leaves alone


class Outputs(NamedTuple):
    """What `data.grid.score_boxes` makes of a batch's grids, and those grids."""

    boxes: np.ndarray  # [n, 98, 4] in 0..1 of the input
    scores: np.ndarray  # [n, 98, C]
    grid: np.ndarray  # [n, 7, 7, 5·B + C]


class Backend(Protocol):
    """A network that is ready to run. As text, it says where and how it computes."""

    batch_size: int  # the most inputs that are worth giving it at once

    def __call__(self, pixels: np.ndarray) -> Outputs:
        """From uint8 [n, H, W, 3]."""


class ExportedBackend(ABC):
    """Writes and runs one kind of exported file."""

    batch_size = 8
    pads = False  # whether it fills a smaller input up to the one square that the file takes

    def __init__(self, path: Path, device: str = "auto", precision: str = "auto") -> None:
        self.path = path
        metadata, input_shape, grid_shape = self.open(device, precision)
        try:
            self.description = _read_metadata(metadata)
            self.resize = Resize(**self.description.input)
            self._check_shapes(input_shape, grid_shape)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except ValueError as error:
            fault = explain(error) if isinstance(error, ValidationError) else error
            raise InputError(f"{path}: has damaged metadata ({fault}); export it again") from error

    @staticmethod
    @abstractmethod
    def export(
        traced: Path, out: Path, metadata: dict[str, str], samples: Sequence[np.ndarray] | None
    ) -> None:
        """From the file that tracing wrote. Unless `samples` is None, it is int8.

        They are inputs that show the range of its values. A transformer may have none.
        """

    @abstractmethod
    def open(self, device: str, precision: str) -> tuple[Mapping[str, str], list[Any], list[Any]]:
        """Returns the metadata, the input's shape and the grid's. Free lengths are not ints."""

    @abstractmethod
    def compute(self, images: np.ndarray, names: Sequence[str]) -> list[np.ndarray]:
        """float32 [n, 3, H, W] in 0..1 → the outputs of those names."""

    def __call__(self, pixels: np.ndarray) -> Outputs:
        images = np.divide(pixels.transpose(0, 3, 1, 2), np.float32(255), order="C")
        try:
            return Outputs(*self.compute(images, Outputs._fields))
        except Exception as error:  # the runtimes' errors share no base class
            raise InputError(f"{self.path}: failed to run: {first_line(error)}") from error

    def _refuse_other_precision(self, precision: str) -> None:
        if precision not in ("auto", "float32"):
            raise InputError(
                f"{flag('precision', precision)}: {self.path} computes as it was exported"
            )

    def _check_shapes(self, input_shape: list[Any], grid_shape: list[Any]) -> None:
        depth = 5 * self.description.settings["num_boxes"] + len(self.description.classes)
        if grid_shape[-1:] != [depth]:
            raise ValueError("classes and num_boxes do not fit the output")
        fixed = [side for side in input_shape[2:] if isinstance(side, int)]
        if any(side != self.resize.size for side in fixed):
            raise ValueError("image_size is not the input's")
        if fixed and self.resize.varies and not self.pads:
            raise ValueError(f"resize={self.resize.resize} needs an input of any shape")
        if self.resize.size % self.resize.stride:
            raise ValueError("stride does not divide image_size")


def metadata_of(description: Description) -> dict[str, str]:
    """Flat, so that another program finds each size by its name."""
    keys = ("classes", "conf", "tile", "track_size", "provenance")
    values = {key: getattr(description, key) for key in keys} | description.input
    values["num_boxes"], values["image_size"] = (
        description.settings["num_boxes"],
        values.pop("size"),
    )
    if description.assignment:
        values["trained_by"] = {"assignment": description.assignment}
    return to_text({"format": "yolov1", "version": VERSION} | values)


def _read_metadata(text: Mapping[str, str]) -> Description:
    if text.get("format") != "yolov1":
        raise InputError("was not made by `yolov1 export`, or has lost its metadata")
    if (version := text.get("version")) != str(VERSION):
        raise InputError(
            f"has format version {version}, and this release reads {VERSION}; upgrade yolov1"
        )
    values = {"shortest": 0, "multiple": 0} | from_text(text)
    for key, least in SIZES.items():
        if not (isinstance(values.get(key), int) and least <= values[key] <= 16384):
            raise ValueError(f"{key} must be a whole number from {least} to 16384")
    input = {key: values[key] for key in Resize._fields[1:] if key in values}
    settings = {"num_boxes": values["num_boxes"]}
    return parse_description(
        values | {"settings": settings, "input": input | {"size": values["image_size"]}}
    )


def threads() -> int:
    """As many as torch would take."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return int(given) if given.isdecimal() and int(given) else cores()
