"""The paper's networks: Figure 3, and Fast YOLO."""

from typing import Literal

import torch
from torch import Tensor, nn

from utils.messages import InputError

STRIDE = 64  # 448 pixels in, 7 cells out

Layers = list[tuple[int, int, int] | Literal["pool"]]  # a convolution is (size, filters, stride)

# fmt: off
FIGURE_3: Layers = [
    (7, 64, 2), "pool",                                                          # 112 × 112
    (3, 192, 1), "pool",                                                         # 56 × 56
    (1, 128, 1), (3, 256, 1), (1, 256, 1), (3, 512, 1), "pool",                  # 28 × 28
    *[(1, 256, 1), (3, 512, 1)] * 4, (1, 512, 1), (3, 1024, 1), "pool",          # 14 × 14
    *[(1, 512, 1), (3, 1024, 1)] * 2,   # the paper pretrains the 20 convolutions up to here
    (3, 1024, 1), (3, 1024, 2),                                                  # 7 × 7
    (3, 1024, 1), (3, 1024, 1),
]

# The paper lists no layers for Fast YOLO; these are darknet's yolov1-tiny.cfg.
FAST: Layers = [
    (3, 16, 1), "pool", (3, 32, 1), "pool", (3, 64, 1), "pool",
    (3, 128, 1), "pool", (3, 256, 1), "pool", (3, 512, 1), "pool",
    (3, 1024, 1), (3, 256, 1),
]
# fmt: on


def convolution(
    inputs: int, filters: int, size: int, stride: int = 1, batch_norm: bool = True
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, filters, size, stride, padding=size // 2, bias=not batch_norm),
        nn.BatchNorm2d(filters) if batch_norm else nn.Identity(),
        nn.LeakyReLU(0.1, inplace=True),  # equation 2
    )


class PaperNetwork(nn.Module):
    """Convolutions, then fully connected layers: [n, 3, H, W] → [n, H/64, W/64, depth]."""

    def __init__(
        self, fast: bool, depth: int, image_size: int, batch_norm: bool, width: float
    ) -> None:
        super().__init__()
        self.image_size = image_size
        self.shape = (image_size // STRIDE, image_size // STRIDE, depth)
        cells = self.shape[0] * self.shape[1]

        self.backbone = nn.Sequential()
        channels = 3
        for layer in FAST if fast else FIGURE_3:
            if layer == "pool":
                self.backbone.append(nn.MaxPool2d(2))
            else:
                size, filters, stride = layer
                filters = max(1, round(filters * width))
                self.backbone.append(convolution(channels, filters, size, stride, batch_norm))
                channels = filters

        self.head = nn.Sequential(nn.Flatten())
        features = channels * cells
        if not fast:
            hidden = max(1, round(4096 * width))
            self.head.extend([nn.Linear(features, hidden), nn.LeakyReLU(0.1), nn.Dropout(0.5)])
            features = hidden
        self.output = Output(features, cells * depth)

        # Under PyTorch's default, the signal fades away in 24 layers without batch norm.
        for module in [*self.backbone.modules(), *self.head]:
            if isinstance(module, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(module.weight, a=0.1)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def forward(self, images: Tensor) -> Tensor:
        refuse_other_sizes(images, self.image_size)
        features = self.backbone(2 * images - 1)  # [n, 1024, 7, 7]
        return self.output(self.head(features)).unflatten(1, self.shape)  # [n, 7, 7, 30]


class Output(nn.Linear):
    """The last layer stays in float32: bfloat16 would round a box's side to 2 pixels."""

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast("cpu" if features.is_meta else features.device.type, enabled=False):
            return super().forward(features.float())


def refuse_other_sizes(images: Tensor, size: int) -> None:
    if images.shape[2:] != (size, size):
        raise InputError(
            f"this network's fully connected layers fit {size}×{size} images only, "
            f"not {images.shape[3]}×{images.shape[2]}"
        )
