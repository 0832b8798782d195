"""The type and range of every recipe key. `default.yaml` has their values and meanings."""

import math
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from configs.backbones import TRANSFORMERS
from utils.messages import InputError

T = TypeVar("T")
FULLY_CONNECTED = ("paper", "fast", "darknet")


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


Rule = Literal["stretch", "letterbox", "rectangle", "shortest"]
Text = Annotated[str, AfterValidator(os.path.expanduser)]  # it may be a path that starts with ~
Names = Annotated[list[Text], BeforeValidator(_as_list)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Gain = Annotated[float, Field(ge=0, le=2)]
Amount = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=0)]
AtLeastOne = Annotated[int, Field(ge=1)]


class Section(BaseModel):
    """A group of recipe keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


class LabelOptions(Section):
    """How labels are read."""

    classes: Text | None
    format: str
    class_map: dict[str, str]
    keep_classes: Names
    single_class: bool
    unlabelled_as_background: bool
    completely_labelled: bool
    background: Names


class SplitOptions(LabelOptions):
    """Which images train, and which validate."""

    data: Names
    download: bool
    train_split: str
    val_data: Names
    val_split: str
    hold_out: bool
    min_val_images: Count
    limit: AtLeastOne | None
    metric: Literal["voc07", "voc12"]


class ModelOptions(Section):
    """The keys that are `YOLOv1`'s arguments. The limits lie well above real use."""

    backbone: Text
    image_size: Annotated[int, Field(ge=1, le=4096)]
    stride: AtLeastOne
    num_boxes: Annotated[int, Field(ge=1, le=32)]
    head: str
    head_width: Annotated[int, Field(ge=1, le=2048)]
    context: str | None
    context_stride: Annotated[int, Field(ge=8, le=256, multiple_of=8)]
    blocks: Annotated[list[AtLeastOne], BeforeValidator(_as_list)]
    cell_patches: AtLeastOne | None
    width: Annotated[float, Field(gt=0, le=4)]
    batch_norm: bool | None


class NetworkOptions(ModelOptions):
    """The keys that weights carry with them."""

    resize: Rule
    enlarge: bool
    short_sides: Annotated[list[AtLeastOne], BeforeValidator(_as_list)]
    tile: Annotated[int, Field(ge=32)] | None

    @property
    def uses_context(self) -> bool:
        return bool(self.context) and self.head == "fpn" and self.backbone not in FULLY_CONNECTED

    @property
    def input(self) -> dict[str, Any]:
        """`Resize`'s arguments: a photo goes straight to the size that the backbone sees."""
        stride = self.stride
        if self.cell_patches and self.backbone in TRANSFORMERS:
            stride = TRANSFORMERS[self.backbone].patch * self.cell_patches
        # A photo lies in the middle of its square, so it starts at a whole patch of the context.
        multiple = math.lcm(2 * self.context_stride, stride) if self.uses_context else 0
        return {
            "size": self.image_size * stride // self.stride,
            "stride": stride,
            "resize": self.resize,
            "enlarge": self.enlarge,
            "shortest": max(self.short_sides, default=0),
            "multiple": multiple or (16 if (self.head, stride) == ("fpn", 8) else 0),
        }


class InputOptions(Section):
    """`Resize`'s arguments, as weights store them."""

    size: Annotated[int, Field(ge=1, le=16384)]
    stride: AtLeastOne
    resize: Rule = "stretch"
    enlarge: bool = True
    shortest: Count = 0
    multiple: Count = 0


class OptimizerOptions(Section):
    """What is minimised, and how."""

    loss: Text
    lambda_coord: Amount
    lambda_noobj: Amount
    assignment: str
    loss_scale: Positive
    epochs: AtLeastOne | Literal["auto"]
    batch_size: AtLeastOne | Literal["auto"]
    accumulate: AtLeastOne
    optimizer: Literal["adamw", "sgd", "muon"]
    lr: Positive
    backbone_lr: Positive
    muon_lr: Positive
    momentum: Annotated[float, Field(ge=0, lt=1)]
    weight_decay: Amount
    schedule: Literal["cosine", "paper"]
    warmup_steps: Count | Literal["auto"]
    clip_gradient: Amount
    ema: Annotated[float, Field(ge=0, lt=1)]
    freeze_backbone: bool
    freeze: Names
    cache_features: bool
    freeze_batch_norm: bool
    validate_every: AtLeastOne
    patience: Count


class AugmentOptions(Section):
    """How training images are varied."""

    crop: Annotated[int, Field(ge=32)] | None
    flip: Fraction
    flip_vertical: Fraction
    flip_classes: bool
    scale: Gain
    aspect: Gain
    shift: Fraction
    rotate: Annotated[float, Field(ge=0, le=180)]
    shear: Annotated[float, Field(ge=0, le=40)]
    perspective: Annotated[float, Field(ge=0, le=0.3)]
    hue: Annotated[float, Field(ge=0, le=0.5)]
    saturation: Gain
    exposure: Gain
    brightness: Gain
    contrast: Gain
    mosaic: Fraction
    mosaic_off_epochs: Count
    mixup: Fraction
    cutout: Fraction
    multi_scale: Annotated[float, Field(ge=0, lt=1)]
    copy_paste: Fraction
    quad: bool
    box_transform: Text | None
    min_visible: Fraction
    min_size: Amount
    max_aspect: Annotated[float, Field(ge=1)]


class Recipe(AugmentOptions, OptimizerOptions, NetworkOptions, SplitOptions):
    """Every key of a run."""

    pretrained: Annotated[bool | Text, Field(union_mode="left_to_right")]
    weights: Text | None
    cfg: Text | None
    teacher: str | None
    linear_probe: bool
    calibrate: bool
    image_weights: bool
    stitcher: Literal["none", "canvas", "batch"]
    stitcher_threshold: Fraction
    device: str | None
    precision: Literal["auto", "float32", "bfloat16", "float16"]
    compile: bool | Literal["auto"]
    cache: Literal["auto", "device", "ram", "disk", "none"]
    workers: Count | Literal["auto"]
    seed: Annotated[int, Field(ge=0, lt=2**63)]
    tensorboard: bool

    @property
    def grid(self) -> tuple[int, int]:
        return self.image_size // self.stride, self.image_size // self.stride

    @property
    def is_frozen(self) -> bool:
        return self.freeze_backbone or self.cache_features

    @property
    def varying(self) -> list[str]:
        """The keys that make batches differ from one square size."""
        keys = {
            "multi_scale": self.multi_scale > 0,
            f"resize={self.resize}": self.resize in ("rectangle", "shortest") and not self.crop,
            "stitcher=batch": self.stitcher == "batch",
            "quad": self.quad,
        }
        return [key for key, is_on in keys.items() if is_on]


# The keys that fix a network's tensors, so that weights fit only their own values.
LAYERS = ("backbone", "head", "head_width", "num_boxes", "context", "blocks", "width", "batch_norm")
# How a model was trained, apart from on what and where. A run that starts from it does the same.
INHERITED = (
    *OptimizerOptions.model_fields,
    *AugmentOptions.model_fields,
    *("short_sides", "image_weights", "stitcher", "stitcher_threshold"),
)


def assignment_of(asked: str, loss: str, head: str) -> str:
    """For `auto`: only boxes that are distances let a cell describe an object centred elsewhere."""
    aligned = "single" if head == "fpn" else "aligned"
    return asked if asked != "auto" else aligned if loss == "distances" else "centre"


def choose(key: str, name: str, table: Mapping[str, T]) -> T:
    """The entry of a table, such as the losses', that a key names."""
    if name not in table:
        raise InputError(f"{key} must be one of {', '.join(table)}; not {name!r}")
    return table[name]
