"""What every kind of weight file says of its network. Reading it needs no torch."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

PLAIN = ("format", "resize")  # stored as they are; every other value is stored as JSON


@dataclass
class Description:
    """All that a weight file holds beside its tensors."""

    classes: list[str]
    settings: dict[str, Any]  # YOLOv1's arguments; an export keeps only its sizes
    resize: Literal["stretch", "letterbox", "rectangle", "shortest"] = "stretch"
    enlarge: bool = True
    short_sides: list[int] = field(default_factory=list)
    tile: Annotated[int, Field(ge=1)] | None = None
    hub_backbone: dict[str, str] | None = None  # "repository" and "sha256", if the file lacks it
    conf: Annotated[float, Field(ge=0, le=1)] | None = None  # the best F1's, on validation images
    provenance: dict[str, Any] | None = None  # which images trained and validated these weights
    trained_by: dict[str, Any] | None = None  # recipe keys, for a run that starts from them


KEYS = [key.name for key in fields(Description)]


def parse_description(values: Mapping[str, Any]) -> Description:
    """Raises pydantic's `ValidationError`. Unknown keys are passed over."""
    return TypeAdapter(Description).validate_python(values)


def to_text(values: Mapping[str, Any]) -> dict[str, str]:
    """Safetensors, ONNX and OpenVINO all store a map of strings."""
    return {key: value if key in PLAIN else json.dumps(value) for key, value in values.items()}


def from_text(text: Mapping[str, str], keys: list[str]) -> dict[str, Any]:
    """The values of `keys`; other tools may have added theirs. Raises a `ValueError`."""
    values = {}
    for key in text.keys() & keys:
        try:
            values[key] = text[key] if key in PLAIN else json.loads(text[key])
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{key} is not JSON") from error
    return values
