"""Colour changes on batches [n, 3, H, W] in 0..1. Each amount is [n, 1, 1, 1]."""

import torch
from torch import Tensor

EPS = 1e-8


def scale_saturation_and_value(images: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    """Multiply HSV's S and V, each capped at 1, without leaving RGB.

    V is the largest channel, and S is proportional to each channel's distance below it.
    """
    largest, smallest = _extremes(images)
    saturation = saturation.minimum(largest / (largest - smallest + EPS))
    value = value.minimum(1 / largest.clamp(min=EPS))  # resampled black can be just below 0
    return torch.lerp(largest, images, saturation) * value


def shift_hue(images: Tensor, turns: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    largest, smallest = _extremes(images)
    chroma = largest - smallest
    lead = torch.where(largest == green, 2 * chroma + blue - red, 4 * chroma + red - green)
    hue = torch.where(largest == red, green - blue, lead) / (chroma + EPS) + 6 * turns  # in sixths
    sixths = torch.cat([hue + 5, hue + 3, hue + 1], dim=1) % 6
    return largest - chroma * sixths.minimum(4 - sixths).clamp(0, 1)


def scale_brightness_and_contrast(images: Tensor, brightness: Tensor, contrast: Tensor) -> Tensor:
    images = (images * brightness).clamp(0, 1)
    red, green, blue = images.mean((2, 3), keepdim=True).split(1, dim=1)
    grey = 0.299 * red + 0.587 * green + 0.114 * blue
    return torch.lerp(grey, images, contrast).clamp(0, 1)


def _extremes(images: Tensor) -> tuple[Tensor, Tensor]:
    red, green, blue = images.split(1, dim=1)  # several times faster than amax over 3 channels
    return red.maximum(green).maximum(blue), red.minimum(green).minimum(blue)
