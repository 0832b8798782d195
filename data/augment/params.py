"""The random choices for one batch: a few numbers an image, drawn on the host."""

import math
import zlib
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from configs.schema import AugmentOptions


class BatchRng(NamedTuple):
    """The random numbers of a run of places in one epoch."""

    seed: int
    epoch: int
    start: int  # the first image's place
    number: int  # of places
    each: int = 1  # images a place, where a loader makes several out of one

    def uniform(self, purpose: str, *shape: int) -> np.ndarray:
        """[images, *shape] in 0..1. Each `purpose` is a stream of its own."""
        stream = np.random.PCG64([self.seed, self.epoch, zlib.crc32(purpose.encode())])
        stream.advance(self.start * self.each * math.prod(shape))
        return np.random.Generator(stream).random((self.number * self.each, *shape))

    def within(self, limit: float, purpose: str, *shape: int) -> np.ndarray:
        """[images, *shape] in −limit..limit."""
        return limit * (2 * self.uniform(purpose, *shape) - 1)

    def integers(self, below: int, purpose: str, *shape: int) -> np.ndarray:
        return (self.uniform(purpose, *shape) * below).astype(np.int64)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to `device`; to CUDA without waiting for the work that is queued there."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


PRIME = 2**31 - 1


class AugmentParams(NamedTuple):
    """For n images of L layers each: one layer, or two with mixup."""

    matrix: Tensor  # [n·L, 3, 3] mosaic → output
    inverse: Tensor  # [n·L, 3, 3]
    is_mosaic: Tensor  # [n·L] bool: all four sources show, not the first alone
    classless: Tensor  # [n·L] bool: flipped, where a flip may change an object's class
    colour: Tensor  # [n·L, 5] hue shift; saturation, exposure, brightness and contrast factors
    blend: Tensor  # [n] the second layer's share
    hole: Tensor  # [n, 4] the cutout, in 0..1
    shuffle: Tensor  # [n, 2] integers that order the objects


class View(NamedTuple):
    """What all images of a batch share."""

    shape: tuple[int, int]  # the output's height and width
    source_pixels: float | np.ndarray  # a source's side before any random scaling; or [n, 1, 1]
    mosaic: float = 0  # its probability
    off_centre: float = 0.3  # how far from the middle its four sources may meet, in sources


def draw_mosaics(rng: BatchRng, layers: int, probability: float) -> np.ndarray:
    return rng.uniform("mosaic", layers) < probability


def is_mixed(rng: BatchRng, probability: float) -> np.ndarray:
    return rng.uniform("mixup") < probability


def draw_params(
    options: AugmentOptions, rng: BatchRng, view: View, device: torch.device
) -> AugmentParams:
    layers = 2 if options.mixup else 1
    is_mosaic = draw_mosaics(rng, layers, view.mosaic)
    flipped = rng.uniform("flip", layers, 2) < [options.flip, options.flip_vertical]
    matrix = _matrix(options, rng, view, is_mosaic, flipped).reshape(-1, 3, 3)

    gains = [options.saturation, options.exposure, options.brightness, options.contrast]
    colour = rng.within(1, "colour", layers, 5) * [options.hue, *gains]
    colour[..., 1:] = np.exp(colour[..., 1:])

    blend = (0.5 + rng.within(0.1, "blend")) * is_mixed(rng, options.mixup)

    centre, size = rng.uniform("hole", 2, 2).transpose(1, 0, 2)
    size = (0.1 + 0.4 * size) * (rng.uniform("cutout", 1) < options.cutout)
    hole = np.hstack([centre - size / 2, centre + size / 2])

    classless = flipped.any(-1).ravel() & (not options.flip_classes)
    parts = [matrix, np.linalg.inv(matrix), is_mosaic.ravel(), classless, colour.reshape(-1, 5)]
    parts += [blend, hole, rng.integers(PRIME, "shuffle", 2)]
    tensors = (torch.tensor(p, dtype=torch.float32 if p.dtype == float else None) for p in parts)
    return AugmentParams(*(send(tensor, device) for tensor in tensors))


def _matrix(
    options: AugmentOptions, rng: BatchRng, view: View, is_mosaic: np.ndarray, flipped: np.ndarray
) -> np.ndarray:
    """[n, L, 3, 3], as a product of simple steps that reads from the bottom up."""
    layers = is_mosaic.shape[1]

    def within(limit: float, purpose: str, width: int = 1) -> np.ndarray:
        return rng.within(limit, purpose, layers, width)

    def step(values: np.ndarray, *places: tuple[int, int]) -> np.ndarray:
        """The identity, with `values` [n, L, len(places)] written at those rows and columns."""
        matrix = np.tile(np.eye(3), (*is_mosaic.shape, 1, 1))
        rows, columns = zip(*places, strict=True)
        matrix[..., rows, columns] = values
        return matrix

    def move(by: np.ndarray) -> np.ndarray:
        return step(by, (0, 2), (1, 2))

    def stretch(by: np.ndarray) -> np.ndarray:
        return step(by, (0, 0), (1, 1))

    middle = 1 + within(view.off_centre, "middle", 2)  # near where four sources meet
    middle = np.where(is_mosaic[..., None], middle, 0.5)
    zoom = np.exp(within(options.scale, "scale") + within(options.aspect, "aspect") * [0.5, -0.5])
    angle = np.radians(within(options.rotate, "rotate"))
    turn = np.concatenate([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], axis=-1)
    return (
        move(0.5 + within(options.shift, "shift", 2))
        @ stretch(view.source_pixels / np.array(view.shape[::-1]))
        @ step(np.tan(np.radians(within(options.shear, "shear", 2))), (0, 1), (1, 0))
        @ step(turn, (0, 0), (0, 1), (1, 0), (1, 1))
        @ stretch(np.where(flipped, -zoom, zoom))
        @ step(within(options.perspective, "perspective", 2), (2, 0), (2, 1))
        @ move(-middle)
    )
