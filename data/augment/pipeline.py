"""Augmentation of a whole batch, on the training device, with no loop and no wait for the host."""

from typing import NamedTuple

import torch
from torch import Tensor

from configs.schema import AugmentOptions
from data.augment import colour
from data.augment.geometry import pull_together, warp_boxes, warp_images
from data.augment.params import PRIME, AugmentParams
from data.resize import GREY
from utils.boxes import area, intersection, sides


class Tiles(NamedTuple):
    """Fitted images with their objects. In training, `...` is [n, L layers, k tiles]."""

    images: Tensor  # [..., S, S, 3] uint8, or cached features [..., h, w, C]
    boxes: Tensor  # [..., N, 4] in 0..1
    labels: Tensor  # [..., N], padded with 0
    windows: Tensor  # [..., 4] where the image lies in its tile; all 0 if it could not be read


class Augmented(NamedTuple):
    """The images that the network sees, with the objects that are left in them."""

    images: Tensor  # [n, 3, H, W] in 0..1
    boxes: Tensor  # [n, L·k·N, 4] in 0..1, in random order
    labels: Tensor  # [n, L·k·N], 0 for padding and for dropped boxes


def augment(
    tiles: Tiles,
    params: AugmentParams,
    options: AugmentOptions,
    shape: tuple[int, int],
    reduction: int = 1,
) -> Augmented:
    """`shape` is the output's height and width; cached features are `reduction` times smaller."""
    n, layers, k = tiles.labels.shape[:3]
    images, boxes, labels, windows = (part.flatten(0, 1) for part in tiles)
    are_pixels = images.dtype == torch.uint8

    pulls = pull_together(windows, params.whole_sheet)
    map_shape = shape[0] // reduction, shape[1] // reduction
    images = warp_images(images, pulls, params.inverse, params.whole_sheet, map_shape)
    boxes = warp_boxes(boxes, pulls, params.matrix)
    shown = params.whole_sheet[:, None] | (torch.arange(k, device=labels.device) == 0)
    labels = labels * shown[..., None]
    if are_pixels:
        images = _recolour(images, params.colour, options)

    boxes, labels = boxes.reshape(n, -1, 4), labels.reshape(n, layers, -1)
    if layers == 2:
        images = torch.lerp(images[0::2], images[1::2], params.blend[:, None, None, None])
        labels = torch.stack([labels[:, 0], labels[:, 1] * (params.blend > 0)[:, None]], dim=1)
    if options.cutout:
        images = images.masked_fill(
            _inside(params.hole, map_shape), GREY / 255 if are_pixels else 0
        )

    visible, share = _visible_part(boxes, params.hole[:, None])
    labels = labels.flatten(1) * _worth_keeping(visible, share, options, shape)
    order = _shuffled(labels, params.shuffle, layers * k)
    return Augmented(images, visible.take_along_dim(order[..., None], 1), labels.gather(1, order))


def _recolour(images: Tensor, amounts: Tensor, options: AugmentOptions) -> Tensor:
    hue, saturation, exposure, brightness, contrast = amounts[..., None, None].split(1, dim=1)
    if options.hue:
        images = colour.shift_hue(images, hue)
    if options.saturation or options.exposure:
        images = colour.scale_saturation_and_value(images, saturation, exposure)
    if options.brightness or options.contrast:
        images = colour.scale_brightness_and_contrast(images, brightness, contrast)
    return images


def _inside(boxes: Tensor, shape: tuple[int, int]) -> Tensor:
    """[n, 4] → a mask [n, 1, H, W]."""
    ys, xs = ((torch.arange(length, device=boxes.device) + 0.5) / length for length in shape)
    x1, y1, x2, y2 = boxes[..., None, None].split(1, dim=1)
    return ((x1 < xs) & (xs < x2)) & ((y1 < ys[:, None]) & (ys[:, None] < y2))


def _visible_part(boxes: Tensor, hole: Tensor) -> tuple[Tensor, Tensor]:
    """Each box cut to the image and to what the hole leaves, and the share of it that shows."""
    inside = boxes.clamp(0, 1)
    share = (area(inside) - area(intersection(inside, hole))) / area(boxes).clamp(min=1e-12)

    # The hole moves a box's edge only where it covers that edge from end to end.
    low, high = inside[..., :2], inside[..., 2:]
    covers_low = (hole[..., :2] <= low) & (low < hole[..., 2:])
    covers_high = (hole[..., :2] < high) & (high <= hole[..., 2:])
    spans_other_axis = (covers_low & covers_high).flip(-1)
    low = torch.where(covers_low & spans_other_axis, hole[..., 2:], low)
    high = torch.where(covers_high & spans_other_axis, hole[..., :2], high)
    return torch.cat([low, high], dim=-1), share


def _worth_keeping(
    boxes: Tensor, share: Tensor, options: AugmentOptions, shape: tuple[int, int]
) -> Tensor:
    width, height = sides(boxes).unbind(-1)
    width, height = width * shape[1], height * shape[0]
    short, long = width.minimum(height), width.maximum(height)
    large_enough = (short > 0) & (short >= options.min_size)
    return (share >= options.min_visible) & large_enough & (long <= short * options.max_aspect)


def _shuffled(labels: Tensor, seeds: Tensor, tiles: int) -> Tensor:
    """A random order [n, tiles·N] of the objects, which does not depend on the padding."""
    slots = torch.arange(labels.shape[1], device=labels.device)
    per_tile = labels.shape[1] // tiles
    identity = slots % per_tile * 8 + slots // per_tile + 1
    keys = (seeds[:, :1] * identity + seeds[:, 1:]) % PRIME
    return (keys * keys % PRIME).argsort(dim=1, stable=True)
