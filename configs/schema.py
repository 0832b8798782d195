"""The type and range of every recipe key. `default.yaml` has their values and meanings."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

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
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


class LabelOptions(Section):
    classes: str | None
    format: str
    keep_classes: Names
    single_class: bool
    scale_boxes: bool
    unlabelled_as_background: bool


class SplitOptions(LabelOptions):
    data: Names
    download: bool
    train_split: str
    val_data: Names
    val_split: str
    hold_out: bool
    limit: AtLeastOne | None
    metric: Literal["voc07", "voc12"]


class NetworkOptions(Section):
    """The keys that weights carry with them."""

    backbone: str
    image_size: AtLeastOne
    stride: int
    num_boxes: AtLeastOne
    head_width: AtLeastOne
    width: Positive
    batch_norm: bool | None
    resize: Literal["stretch", "letterbox", "rectangle"]
    enlarge: bool


class OptimizerOptions(Section):
    loss: Literal["modern", "paper"]
    loss_scale: Positive
    epochs: AtLeastOne
    batch_size: AtLeastOne | Literal["auto"]
    accumulate: AtLeastOne
    optimizer: Literal["adamw", "sgd"]
    lr: Positive
    backbone_lr: Positive
    momentum: Annotated[float, Field(ge=0, lt=1)]
    weight_decay: Amount
    schedule: Literal["cosine", "paper"]
    warmup_steps: Count | Literal["auto"]
    clip_gradient: Amount
    ema: Annotated[float, Field(ge=0, lt=1)]
    freeze_backbone: bool
    cache_features: bool
    freeze_batch_norm: bool
    validate_every: AtLeastOne
    patience: Count


class AugmentOptions(Section):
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
    box_transform: str | None
    min_visible: Fraction
    min_size: Amount
    max_aspect: Annotated[float, Field(ge=1)]


class Recipe(AugmentOptions, OptimizerOptions, NetworkOptions, SplitOptions):
    pretrained: Annotated[bool | str, Field(union_mode="left_to_right")]
    weights: str | None
    cfg: str | None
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

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        check_shape(self.backbone, self.image_size, self.stride)
        varying = {
            "multi_scale": self.multi_scale > 0,
            "resize=rectangle": self.resize == "rectangle",
            "stitcher=batch": self.stitcher == "batch",
        }
        for key, is_on in varying.items():
            if is_on and self.backbone in FULLY_CONNECTED:
                raise ValueError(
                    f"{key} varies the input's size, but the fully connected layers of backbone="
                    f"{self.backbone} fit one size only; use a timm backbone such as resnet18"
                )
        if self.cache_features and (self.backbone in FULLY_CONNECTED or self.box_transform):
            raise ValueError("cache_features needs a timm backbone, and no box_transform")
        if self.resize == "stretch" and not self.enlarge:
            raise ValueError("enlarge=false needs resize=letterbox or resize=rectangle")
        return self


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
