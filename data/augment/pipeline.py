"""Augmentation of a whole batch, on the training device, with no loop and no wait for the host.

One homography moves an image's pixels and its boxes: mosaic, scale, shift, rotation and flips.
An image is made from one source image or from four, which lie in a 2×2 mosaic. Mosaic coordinates
count in sources, so a lone one spans 0..1 and four span 0..2. Output coordinates span 0..1.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from configs.schema import AugmentOptions
from data.augment.params import PRIME, AugmentParams
from data.resize import GREY
from utils.boxes import area, intersection, sides

OUTSIDE = 99.0  # a move that takes a source far off the mosaic
EPS = 1e-8
WHOLE = 0.999  # a box that keeps this share of itself has only been rounded, and not cut


class Sources(NamedTuple):
    """Resized images with their objects. In training, `...` is [n, L layers, k sources]."""

    images: Tensor  # [..., S, S, 3] uint8, or cached features [..., h, w, C]
    boxes: Tensor  # [..., N, 4] in 0..1; whole, so a tile's or a crop's may reach past its window
    labels: Tensor  # [..., N], as a batch's
    windows: Tensor  # [..., 4] where the image lies in its source; all 0 if it could not be read
    known: Tensor  # [..., C] bool: the classes that are labelled in the image


class Batch(NamedTuple):
    """What one step learns from."""

    images: Tensor  # [n, 3, H, W] in 0..1; with `cache_features`, the backbone's output for them
    boxes: Tensor  # [n, N, 4] in 0..1
    labels: Tensor  # [n, N]: 0 is padding, and −k is an ignored region that holds class k
    teacher: Tensor | None = None  # [n, C, H/16, W/16] its features, for distillation
    known: Tensor | None = None  # [n, rows, cols, C] bool: the classes labelled there; None is all
    classless: Tensor | None = None  # [n, N] bool: the objects whose class is not to be taught

    def split(self, parts: int) -> list["Batch"]:
        pieces: list[Any] = [[None] * parts if t is None else t.tensor_split(parts) for t in self]
        return list(map(Batch, *pieces))


def augment(
    sources: Sources,
    params: AugmentParams,
    options: AugmentOptions,
    shape: tuple[int, int],
    stride: int,
    reduction: int = 1,
) -> Batch:
    """`shape` is the output's height and width; cached features are `reduction` times smaller.

    The boxes come in random order. One that is cut too much to learn from is an ignored region.
    """
    n, layers, k = sources.labels.shape[:3]
    images, whole, labels, windows, known = (part.flatten(0, 1) for part in sources)
    are_pixels = images.dtype == torch.uint8

    offsets = mosaic_offsets(windows, params.is_mosaic)
    map_shape = shape[0] // reduction, shape[1] // reduction
    images = warp_images(images, offsets, params.inverse, params.is_mosaic, map_shape)
    if are_pixels:
        images = _recolour(images, params.colour, options)
    known = _known_by_cell(known, params, (shape[0] // stride, shape[1] // stride))
    shown = params.is_mosaic[:, None] | (torch.arange(k, device=labels.device) == 0)
    labels = (labels * shown[..., None]).view(n, layers, -1)
    classless = params.classless.view(n, layers, 1).expand_as(labels).flatten(1)
    if layers == 2:
        is_mixed = params.blend > 0
        images = torch.lerp(images[0::2], images[1::2], params.blend[:, None, None, None])
        labels = torch.stack([labels[:, 0], labels[:, 1] * is_mixed[:, None]], dim=1)
        known = known[0::2] & (known[1::2] | ~is_mixed[:, None, None, None])
    if options.cutout:
        images = images.masked_fill(_inside(params.hole, map_shape), are_pixels * GREY / 255)

    boxes = intersection(whole, windows[:, :, None]).clamp(0, 1)
    share = (area(boxes) / area(whole).clamp(min=1e-12)).view(n, -1)
    boxes, whole = (warp_boxes(b, offsets, params.matrix).view(n, -1, 4) for b in (boxes, whole))
    boxes, left = _visible_part(boxes, params.hole[:, None])
    share, labels = share * left, labels.flatten(1)
    is_kept = (share >= WHOLE * options.min_visible) & ~_is_sliver(boxes, whole, options, shape)
    labels = torch.where(is_kept, labels, -labels.abs()) * (share > 0)

    order = _shuffled(labels, params.shuffle, layers * k)
    boxes, labels = boxes.take_along_dim(order[..., None], 1), labels.gather(1, order)
    return Batch(images, boxes, labels, known=known, classless=classless.gather(1, order))


def _known_by_cell(known: Tensor, params: AugmentParams, grid: tuple[int, int]) -> Tensor:
    """Each source's classes [n, k, C] → those of the source under each cell, [n, rows, cols, C]."""
    # If a flip may turn one class into another, one unknown class may pass for any.
    known = known & (known.all(-1, keepdim=True) | ~params.classless[:, None, None])
    known = torch.where(params.is_mosaic[:, None, None], known, known[:, :1])
    by_cell = _by_source(known.float(), _origins(params.inverse, grid, known.shape[1]))
    return by_cell.permute(0, 2, 3, 1) > 0


def _recolour(images: Tensor, amounts: Tensor, options: AugmentOptions) -> Tensor:
    hue, saturation, exposure, brightness, contrast = amounts[..., None, None].split(1, dim=1)
    if options.hue:
        images = shift_hue(images, hue)
    if options.saturation or options.exposure:
        images = scale_saturation_and_value(images, saturation, exposure)
    if options.brightness or options.contrast:
        images = scale_brightness_and_contrast(images, brightness, contrast)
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


def _is_sliver(
    boxes: Tensor, whole: Tensor, options: AugmentOptions, shape: tuple[int, int]
) -> Tensor:
    """Whether a cut has left a box too narrow. One that was labelled so narrow is no sliver."""
    width, height = sides(torch.stack([boxes, whole])).unbind(-1)
    width, height = width * shape[1], height * shape[0]
    (short, uncut), (long, _) = width.minimum(height), width.maximum(height)
    is_narrow = (short < options.min_size) | (long > short * options.max_aspect)
    return is_narrow & (short < WHOLE * uncut)


def _shuffled(labels: Tensor, seeds: Tensor, sources: int) -> Tensor:
    """A random order [n, sources·N] of the objects, which does not depend on the padding."""
    slots = torch.arange(labels.shape[1], device=labels.device)
    per_source = labels.shape[1] // sources
    identity = slots % per_source * 8 + slots // per_source + 1
    keys = (seeds[:, :1] * identity + seeds[:, 1:]) % PRIME
    return (keys * keys % PRIME).argsort(dim=1, stable=True)


def warp_images(
    sources: Tensor, offsets: Tensor, inverse: Tensor, is_mosaic: Tensor, shape: tuple[int, int]
) -> Tensor:
    """Sources [n, k, S, S, C] → [n, C, H, W], with uint8 pixels brought to 0..1.

    `inverse` [n, 3, 3] maps the output to the mosaic. Only the first source shows where `is_mosaic`
    [n] is false. `offsets` [n, k, 2] is from `mosaic_offsets`.
    """
    k = sources.shape[1]
    points = _origins(inverse, shape, k)
    if k == 4:
        hidden = ~is_mosaic[:, None] & (torch.arange(k, device=sources.device) > 0)
        points -= _by_source(offsets.masked_fill(hidden[..., None], OUTSIDE), points)
    sample = _sample_pixels if sources.dtype == torch.uint8 else _sample_features
    return sample(sources, points.permute(0, 2, 3, 1))


def _origins(inverse: Tensor, shape: tuple[int, int], k: int) -> Tensor:
    """[n, 2, H, W]: where each pixel or cell comes from, in −1..1 across the `k` sources."""
    ys, xs = ((torch.arange(length, device=inverse.device) + 0.5) / length for length in shape)
    scale = 1 if k == 4 else 2
    inverse = torch.cat([scale * inverse[:, :2] - inverse[:, 2:], inverse[:, 2:]], dim=1)
    columns = inverse[:, :, None, None]  # [n, 3, 1, 1, 3]
    points = (columns[..., 0] * xs + columns[..., 2]) + columns[..., 1] * ys[:, None]
    return points[:, :2] / points[:, 2:]


def _by_source(values: Tensor, points: Tensor) -> Tensor:
    """Each source's values [n, k, C] → [n, C, H, W], those of the source nearest to each point."""
    side = 2 if values.shape[1] == 4 else 1
    table, points = values.mT.unflatten(2, (side, side)), points.clamp(-0.5, 0.5)
    return F.grid_sample(table, points.permute(0, 2, 3, 1), "nearest", align_corners=False)


def mosaic_offsets(windows: Tensor, is_mosaic: Tensor) -> Tensor:
    """How far to move each source, [n, k, 2], so that letterboxed images meet in the middle."""
    if windows.shape[1] == 1:
        return torch.zeros_like(windows[..., :2])
    is_second = _corners(4, windows.device) > 0
    offsets = torch.where(is_second, -windows[..., :2], 1 - windows[..., 2:])
    return offsets * is_mosaic[:, None, None]


def warp_boxes(boxes: Tensor, offsets: Tensor, matrix: Tensor) -> Tensor:
    """Boxes [n, k, N, 4] in 0..1 of their sources → the envelopes of their corners, [n, k·N, 4]."""
    moves = _corners(offsets.shape[1], offsets.device) + offsets
    x1, y1, x2, y2 = (boxes + moves.repeat(1, 1, 2)[:, :, None]).flatten(1, 2).unbind(-1)
    xs, ys = torch.stack([x1, x2, x1, x2], -1), torch.stack([y1, y1, y2, y2], -1)  # [n, k·N, 4]
    columns = matrix[:, :, None, None]  # written out, as a matmul may run at low precision
    points = columns[..., 0] * xs[:, None] + columns[..., 1] * ys[:, None] + columns[..., 2]
    x, y = (points[:, :2] / points[:, 2:]).unbind(1)
    return torch.stack([x.amin(-1), y.amin(-1), x.amax(-1), y.amax(-1)], dim=-1)


def _corners(k: int, device: torch.device) -> Tensor:
    """[k, 2] the top left of each source in the mosaic."""
    source = torch.arange(k, device=device)
    return torch.stack([source % 2, source // 2], dim=-1)


def _sample_pixels(sources: Tensor, points: Tensor) -> Tensor:
    """Bilinear samples at `points` [n, H, W, 2] of the mosaic, with grey around it."""
    n, k, size, _, channels = sources.shape
    side = 2 if k == 4 else 1
    mosaic = sources.view(n, side, side, size, size, channels).transpose(2, 3)
    mosaic = mosaic.to(torch.float32, memory_format=torch.contiguous_format).sub_(GREY)
    mosaic = mosaic.view(n, side * size, side * size, channels).permute(0, 3, 1, 2)
    return F.grid_sample(mosaic, points, align_corners=False).add_(GREY).div_(255)


def _sample_features(sources: Tensor, points: Tensor) -> Tensor:
    """The same for cached features, with 0 around them.

    With hundreds of channels, a weighted sum of four whole rows is far faster than `grid_sample`.
    """
    n, k, size, _, channels = sources.shape
    side = 2 if k == 4 else 1
    at = ((points + 1) * (side * size / 2) - 0.5)[..., None, :]
    neighbours = at.floor() + _corners(4, sources.device)  # [n, H, W, 4, 2]
    inside = (neighbours >= 0) & (neighbours < side * size)
    weights = ((1 - (neighbours - at).abs()) * inside).prod(-1)
    x, y = (neighbours * inside).long().unbind(-1)
    source = k * torch.arange(n, device=sources.device).view(n, 1, 1, 1) + y // size * 2 + x // size
    rows = (source * size + y % size) * size + x % size
    table, rows, weights = sources.reshape(-1, channels), rows.flatten(0, 2), weights.flatten(0, 2)
    if sources.is_mps:  # which has no embedding_bag in torch 2.9
        sums = (F.embedding(rows, table) * weights[..., None]).sum(1)
    else:
        weights = weights.to(table.dtype)
        sums = F.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")
    return sums.view(*points.shape[:3], channels).permute(0, 3, 1, 2).float()


def scale_saturation_and_value(images: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    """Multiply HSV's S and V, each capped at 1, without leaving RGB.

    V is the largest channel, and S is proportional to each channel's distance below it.
    """
    largest, smallest = _extremes(images)
    largest = largest.clamp_(min=EPS)  # resampled black can be just below 0
    saturation = (largest / (largest - smallest).add_(EPS)).clamp_(max=saturation)
    return torch.lerp(largest, images, saturation).mul_(largest.reciprocal().clamp_(max=value))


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
