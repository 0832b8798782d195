"""A network as a darknet `.cfg` file describes it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.paper import Output, convolution, refuse_other_sizes

SHORT_NAMES = {"network": "net", "conv": "convolutional", "max": "maxpool", "conn": "connected"}
UNREAD_OPTIONS = {"groups": "1", "binary": "0", "xnor": "0", "flipped": "0", "dontload": "0"}
UNREAD_OPTIONS |= {"dontloadscales": "0", "numload": "0"}
Shape = tuple[int, ...]  # channels, height, width


class Section(NamedTuple):
    """One `[kind]` of a cfg, and the lines under it."""

    kind: str
    options: dict[str, str]

    def number(self, key: str, default: int) -> int:
        return int(self.options.get(key, default))


def parse_cfg(text: str) -> list[Section]:
    sections: list[Section] = []
    for line in text.splitlines():
        line = "".join(line.partition("#")[0].split())  # darknet drops all spaces, inner ones too
        if line.startswith("["):
            sections.append(Section(SHORT_NAMES.get(line.strip("[]"), line.strip("[]")), {}))
        elif sections and "=" in line and line[0] != ";":
            key, _, value = line.partition("=")
            sections[-1].options.setdefault(key, value)
    if len(sections) < 2 or sections[0].kind != "net":
        raise ValueError("it must start with [net], followed by its layers")
    return sections


class DarknetNetwork(nn.Module):
    """[n, 3, H, W] → [n, S, S, depth]. The last layer's rows are kept in the grid's order."""

    def __init__(self, cfg: str, depth: int, image_size: int) -> None:
        super().__init__()
        net, *hidden, last, detection = parse_cfg(cfg)
        if last.kind != "connected" or last.options.get("activation") != "linear":
            raise ValueError("[detection] must follow a linear [connected] layer")
        for key, needed, default in (("sqrt", 1, 0), ("softmax", 0, 0), ("coords", 4, 1)):
            if detection.number(key, default) != needed:
                raise ValueError(f"[detection] must have {key}={needed}")
        self.image_size = image_size
        self.shape = (detection.number("side", 7),) * 2 + (depth,)

        layers, shape = build_layers(hidden, (net.number("channels", 3), image_size, image_size))
        kinds = [section.kind for section in hidden]
        flat = next(
            (i for i, kind in enumerate(kinds) if kind in ("local", "connected")), len(kinds)
        )
        self.backbone = nn.Sequential(*layers[:flat])
        self.head = nn.Sequential(*layers[flat:], nn.Flatten())
        self.output = Output(math.prod(shape), math.prod(self.shape))

    def forward(self, images: Tensor) -> Tensor:
        refuse_other_sizes(images, self.image_size)
        return self.output(self.head(self.backbone(images))).unflatten(1, self.shape)


class Crop(nn.Module):
    """The middle of the image, as 2x − 1. Darknet's random crops are our augmentation's job."""

    def __init__(self, height: int, width: int, adjust: bool) -> None:
        super().__init__()
        self.height, self.width, self.adjust = height, width, adjust

    def forward(self, images: Tensor) -> Tensor:
        top, left = (images.shape[2] - self.height) // 2, (images.shape[3] - self.width) // 2
        middle = images[:, :, top : top + self.height, left : left + self.width]
        return 2 * middle - 1 if self.adjust else middle


class Local(nn.Module):
    """A convolution with filters of its own at every position."""

    def __init__(self, shape: Shape, filters: int, size: int, stride: int, pad: int) -> None:
        super().__init__()
        self.window = {"kernel_size": size, "stride": stride, "padding": pad}
        side = (shape[1] + 2 * pad - size) // stride + 1
        inputs = shape[0] * size**2
        self.bias = nn.Parameter(torch.zeros(filters, side, side))
        self.weight = nn.Parameter(torch.randn(side**2, filters, inputs) / math.sqrt(inputs))

    def forward(self, features: Tensor) -> Tensor:
        patches = F.unfold(features, **self.window).permute(2, 1, 0)  # [positions, inputs, n]
        outputs = (self.weight @ patches).permute(2, 1, 0)  # [n, filters, positions]
        return outputs.unflatten(2, self.bias.shape[1:]) + self.bias


def build_layers(sections: list[Section], shape: Shape) -> tuple[list[nn.Module], Shape]:
    layers = []
    for section in sections:
        layer, shape = _build(section, shape)
        layers.append(layer)
    return layers, shape


def _build(section: Section, shape: Shape) -> tuple[nn.Module, Shape]:
    kind, number = section.kind, section.number
    for key, plain in UNREAD_OPTIONS.items():
        if section.options.get(key, plain) != plain:
            raise ValueError(f"[{kind}] has the option {key}, which is not read")
    if kind == "dropout":
        return nn.Dropout(float(section.options.get("probability", 0.5))), shape
    if kind == "crop":
        height, width = number("crop_height", 1), number("crop_width", 1)
        if not (0 < height <= shape[1] and 0 < width <= shape[2]):
            raise ValueError("[crop] must lie within its input")
        return Crop(height, width, not number("noadjust", 0)), (shape[0], height, width)
    if kind == "connected" and not number("batch_normalize", 0):
        linear = nn.Linear(math.prod(shape), number("output", 1))
        return nn.Sequential(nn.Flatten(), linear, _activation(section)), (linear.out_features,)

    stride = number("stride", 1)
    size = number("size", stride if kind == "maxpool" else 1)

    def shaped(channels: int, padding: int) -> Shape:
        return channels, *((side + padding - size) // stride + 1 for side in shape[1:])

    if kind == "maxpool":  # darknet pads by size − 1, most of it to the right and below
        padding = number("padding", size - 1)
        before, after = padding // 2, padding - padding // 2
        pad = nn.ConstantPad2d((before, after) * 2, torch.finfo(torch.float16).min)
        return nn.Sequential(pad, nn.MaxPool2d(size, stride)), shaped(shape[0], padding)
    filters = number("filters", 1)
    if kind == "local":
        local = Local(shape, filters, size, stride, number("pad", 0))
        return nn.Sequential(local, _activation(section)), tuple(local.bias.shape)
    if kind == "convolutional":
        block = convolution(shape[0], filters, size, stride, bool(number("batch_normalize", 0)))
        padding = size // 2 if number("pad", 0) else number("padding", 0)
        block[0].padding, block[2] = (padding, padding), _activation(section)  # type: ignore[assignment]
        return block, shaped(filters, 2 * padding)
    with_norm = " with batch_normalize" if kind == "connected" else ""
    raise ValueError(f"[{kind}]{with_norm} is not one of YOLOv1's layers")


def _activation(section: Section) -> nn.Module:
    name = section.options.get("activation", "logistic")
    known = {"leaky": nn.LeakyReLU(0.1), "linear": nn.Identity(), "relu": nn.ReLU()}
    known["logistic"] = nn.Sigmoid()
    if name not in known:
        raise ValueError(f"activation={name} is not one of {', '.join(known)}")
    return known[name]
