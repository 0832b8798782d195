"""The type and range of every recipe key. `default.yaml` has their values and meanings."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from configs.backbones import TRANSFORMERS
from utils.messages import InputError

T = TypeVar("T")
FULLY_CONNECTED = ("paper", "fast", "darknet")
STRIDES = (64, 32, 16)


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


Names = Annotated[list[str], BeforeValidator(_as_list)]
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

    classes: str | None
    format: str
    class_map: dict[str, str]
    keep_classes: Names
    single_class: bool
    scale_boxes: bool
    unlabelled_as_background: bool


class SplitOptions(LabelOptions):
    """Which images train, and which validate."""

    data: Names
    download: bool
    train_split: str
    val_data: Names
    val_split: str
    hold_out: bool
    limit: AtLeastOne | None
    metric: Literal["voc07", "voc12"]


class ModelOptions(Section):
    """The keys that are `YOLOv1`'s arguments. The limits lie well above real use."""

    backbone: str
    image_size: Annotated[int, Field(ge=1, le=4096)]
    stride: AtLeastOne
    num_boxes: Annotated[int, Field(ge=1, le=32)]
    head: str
    head_width: Annotated[int, Field(ge=1, le=2048)]
    blocks: Annotated[list[AtLeastOne], BeforeValidator(_as_list)]
    cell_patches: AtLeastOne | None
    width: Annotated[float, Field(gt=0, le=4)]
    batch_norm: bool | None


class NetworkOptions(ModelOptions):
    """The keys that weights carry with them."""

    resize: Literal["stretch", "letterbox", "rectangle", "shortest"]
    enlarge: bool
    short_sides: Annotated[list[AtLeastOne], BeforeValidator(_as_list)]
    tile: Annotated[int, Field(ge=32)] | None

    @property
    def input(self) -> tuple[int, int, str, bool, int]:
        """`Resize`'s arguments: a photo goes straight to the size that the backbone sees."""
        stride = self.stride
        if self.cell_patches:
            stride = TRANSFORMERS[self.backbone].patch * self.cell_patches
        size = self.image_size * stride // self.stride
        return size, stride, self.resize, self.enlarge, max(self.short_sides, default=0)

    @model_validator(mode="after")
    def _network_keys_agree(self) -> Self:
        check_shape(self.backbone, self.image_size, self.stride)
        if (self.blocks or self.cell_patches) and self.backbone not in TRANSFORMERS:
            raise ValueError(f"blocks and cell_patches need backbone={' or '.join(TRANSFORMERS)}")
        if self.blocks and max(self.blocks) > (most := TRANSFORMERS[self.backbone].blocks):
            raise ValueError(f"blocks must be {most} at most, not {max(self.blocks)}")
        if self.blocks != sorted(set(self.blocks)):
            raise ValueError(f"blocks must be in rising order, not {self.blocks}")
        if self.cell_patches not in (None, 1, 2, 4):
            raise ValueError(f"cell_patches must be 1, 2 or 4, not {self.cell_patches}")
        if (self.resize == "shortest") != bool(self.short_sides):
            raise ValueError("resize=shortest and short_sides, such as 320,384, go together")
        if max(self.short_sides, default=0) > self.image_size:
            raise ValueError(f"short_sides can't exceed image_size, {self.image_size}")
        if self.resize == "stretch" and not self.enlarge:
            raise ValueError("enlarge=false needs resize=letterbox or resize=rectangle")
        return self


class OptimizerOptions(Section):
    """What is minimised, and how."""

    loss: str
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

    flip: Fraction
    flip_vertical: Fraction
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
    box_transform: str | None
    min_visible: Fraction
    min_size: Amount
    max_aspect: Annotated[float, Field(ge=1)]


class Recipe(AugmentOptions, OptimizerOptions, NetworkOptions, SplitOptions):
    """Every key of a run."""

    pretrained: Annotated[bool | str, Field(union_mode="left_to_right")]
    weights: str | None
    cfg: str | None
    teacher: str | None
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
    def varying(self) -> list[str]:
        """The keys that make batches differ from one square size."""
        keys = {
            "multi_scale": self.multi_scale > 0,
            f"resize={self.resize}": self.resize in ("rectangle", "shortest"),
            "stitcher=batch": self.stitcher == "batch",
            "quad": self.quad,
        }
        return [key for key, is_on in keys.items() if is_on]

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.varying and self.backbone in FULLY_CONNECTED:
            raise ValueError(
                f"{self.varying[0]} varies the input's size, but the fully connected layers of "
                f"backbone={self.backbone} fit one size only; use a timm backbone such as resnet18"
            )
        if self.varying and self.cell_patches:
            raise ValueError(f"{self.varying[0]} varies the input's size; set cell_patches=null")
        if self.cache_features and (self.backbone in FULLY_CONNECTED or self.box_transform):
            raise ValueError("cache_features needs a timm backbone or DINOv2, and no box_transform")
        if self.cache_features and self.head == "fpn":
            raise ValueError("cache_features keeps one feature map, and head=fpn needs two")
        if self.copy_paste and self.box_transform:
            raise ValueError("copy_paste and box_transform can't be used together")
        if self.stitcher != "none" and self.resize == "shortest":
            raise ValueError("stitcher and resize=shortest both choose a batch's scale; use one")
        if self.teacher:
            self._teacher_agrees()
        return self

    def _teacher_agrees(self) -> None:
        if self.teacher not in TRANSFORMERS:
            raise ValueError(f"teacher must be {' or '.join(TRANSFORMERS)}; not {self.teacher!r}")
        if self.head != "fpn" or self.backbone in FULLY_CONNECTED or self.freeze_backbone:
            raise ValueError("teacher needs head=fpn, on a backbone that is not frozen")
        others = [key for key in ("copy_paste", "quad", "box_transform") if getattr(self, key)]
        others += ["stitcher"] * (self.stitcher != "none") + ["cache=none"] * (self.cache == "none")
        others += ["resize=shortest"] * (self.resize == "shortest")
        if others:
            raise ValueError(f"teacher and {others[0]} can't be used together")


def choose(key: str, name: str, table: Mapping[str, T]) -> T:
    """The entry of a table, such as the losses', that a key names."""
    if name not in table:
        raise InputError(f"{key} must be one of {', '.join(table)}; not {name!r}")
    return table[name]


def check_shape(backbone: str, image_size: int, stride: int) -> None:
    if backbone == "darknet":  # its cfg decides
        return
    if stride not in STRIDES:
        raise ValueError(f"stride must be 64, 32 or 16, not {stride}")
    if backbone in FULLY_CONNECTED and stride != 64:
        raise ValueError(
            f"the layers of backbone={backbone} have stride 64; for a finer grid raise image_size, "
            "or use a timm backbone such as resnet18"
        )
    if image_size % stride:
        near = max(1, round(image_size / stride)) * stride
        raise ValueError(f"image_size must be a multiple of the stride, {stride}; try {near}")
