"""What every kind of weight file says of its network. Reading it needs no torch."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from configs.schema import InputOptions, assignment_of

PLAIN = ("format", "resize")  # stored as they are; every other value is stored as JSON


@dataclass
class Description:
    """All that a weight file holds beside its tensors."""

    classes: list[str]
    settings: dict[str, Any]  # YOLOv1's arguments; an export keeps only its sizes
    input: dict[str, Any]  # `Resize`'s arguments: the size that the network really gets
    tile: Annotated[int, Field(ge=1)] | None = None
    track_size: Annotated[int, Field(ge=1, le=16384)] | None = None  # the input's, for tracking
    hub_backbone: dict[str, str] | None = None  # "repository" and "sha256", if the file lacks it
    conf: Annotated[float, Field(ge=0, le=1)] | None = None  # the best F1's, on validation images
    provenance: dict[str, Any] | None = None  # which images trained and validated these weights
    trained_by: dict[str, Any] | None = None  # recipe keys, for a run that starts from them
    decided: list[str] = field(default_factory=list)  # those keys that its own data chose
    finished: bool = True  # its training came to an end

    @property
    def assignment(self) -> str | None:
        """Which cells were taught an object, if that is known."""
        keys = self.trained_by or {}
        if "assignment" not in keys:
            return None
        return assignment_of(
            keys["assignment"], keys.get("loss", ""), self.settings.get("head", "")
        )


KEYS = [key.name for key in fields(Description)]


def parse_description(values: Mapping[str, Any]) -> Description:
    """Raises pydantic's `ValidationError`. Unknown keys are passed over."""
    description = TypeAdapter(Description).validate_python(values)
    description.input = InputOptions(**description.input).model_dump()
    return description


def to_text(values: Mapping[str, Any]) -> dict[str, str]:
    """Safetensors, ONNX and OpenVINO all store a map of strings."""
    return {key: value if key in PLAIN else json.dumps(value) for key, value in values.items()}


def from_text(text: Mapping[str, str]) -> dict[str, Any]:
    """A value that is not JSON stays text: another tool added it, or the schema will name it."""
    values: dict[str, Any] = dict(text)
    for key in text.keys() - PLAIN:
        with suppress(ValueError, RecursionError):
            values[key] = json.loads(text[key])
    return values
