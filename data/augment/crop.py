"""Random crops: a step then costs the same however large the input is."""

import math

import numpy as np
import torch
from torch import Tensor

from data.augment.params import BatchRng, send
from data.augment.pipeline import Sources
from data.resize import Resize
from utils.boxes import intersection

ROOM = 1.2  # what is cut out is this much larger than the crop, for zooming out and shifting
ON_OBJECTS = 0.5  # the share of crops that are put near an object, as a photo may be mostly empty


class Crop:
    """Cuts a square of `size` from each source, which the augmentation makes one of `output`."""

    def __init__(self, resize: Resize, output: int) -> None:
        self.whole, self.unit, self.output = resize.size, resize.stride, output
        self.size = min(resize.size, math.ceil(ROOM * output / self.unit) * self.unit)

    def __call__(self, sources: Sources, rows: np.ndarray, rng: BatchRng) -> Sources:
        shape, share = sources.labels.shape[:3], self.size / self.whole
        images, boxes, labels, windows, known = (part.flatten(0, 2) for part in sources)
        numbers = rng.uniform("crop", shape[1], 4, 4)[:, :, : shape[2]].reshape(-1, 4)
        drawn = send(torch.tensor(numbers).float(), images.device)
        centres = _centres(intersection(boxes, windows[:, None]), labels, windows, share, drawn)
        # Inside the photo, or else around it.
        low, high = windows[:, :2], windows[:, 2:] - share
        corners = (centres - share / 2).clamp(low.minimum(high), low.maximum(high))
        units = (corners.clamp(0, 1 - share) * (self.whole // self.unit)).round().long()

        corners = (units * (self.unit / self.whole)).repeat(1, 2)
        boxes, windows = (boxes - corners[:, None]) / share, (windows - corners) / share
        parts = self._cut(images, units), boxes, labels, windows.clamp(0, 1), known
        return Sources(*(part.unflatten(0, shape) for part in parts))

    def _cut(self, images: Tensor, units: Tensor) -> Tensor:
        """[n, S, S, 3] → [n, s, s, 3], copied in runs of one unit's width."""
        n, device = len(images), images.device
        ys = units[:, 1:] * self.unit + torch.arange(self.size, device=device)
        xs = units[:, :1] + torch.arange(self.size // self.unit, device=device)
        ys = ys + self.whole * torch.arange(n, device=device)[:, None]
        runs = (self.whole // self.unit * ys[:, :, None] + xs[:, None]).flatten()
        return images.reshape(-1, 3 * self.unit).index_select(0, runs).view(n, self.size, -1, 3)


def _centres(boxes: Tensor, labels: Tensor, windows: Tensor, share: float, drawn: Tensor) -> Tensor:
    """[n, 2] in 0..1: anywhere in the photo, or near an object of one of its classes."""
    place, which, is_aimed = drawn[:, :2], drawn[:, 2:3], drawn[:, 3:] < ON_OBJECTS
    alike = (labels[:, :, None] == labels[:, None]).sum(2)  # so that each class has an equal chance
    seen = ((labels > 0) / alike).cumsum(1)
    chosen = (seen <= which * seen[:, -1:]).sum(1).clamp(max=labels.shape[1] - 1)
    box = boxes.take_along_dim(chosen[:, None, None], 1)[:, 0]
    near = (box[:, :2] + box[:, 2:]) / 2 + 0.7 * share * (place - 0.5)
    anywhere = torch.lerp(windows[:, :2], windows[:, 2:], place)
    return torch.where(is_aimed & (seen[:, -1:] > 0), near, anywhere)
