"""Copy-paste (Ghiasi et al., 2021): objects of a batch mate, pasted where they were in it."""

import numpy as np
import torch
from torch import Tensor

from data.augment.params import BatchRng, send
from data.augment.pipeline import WHOLE, Sources
from data.loading.image_cache import ImageCache
from utils.boxes import area, intersection

MOST_HIDDEN = 0.3  # of any other object's box
MASK = 16  # the side of the bit mask that gives an object's outline inside its box


class CopyPaste:
    """Changes each image's first source, before the augmentation. The host makes the choices."""

    def __init__(self, cache: ImageCache, probability: float) -> None:
        self.labels, self.probability = cache.labels, probability
        masks = cache.dataset.annotations.masks
        self._masks = np.pad(masks, ((0, 1), (0, 0)))  # padding points to the last

    def __call__(self, sources: Sources, rows: np.ndarray, rng: BatchRng) -> Sources:
        mates = (np.arange(len(rows)) ^ 1).clip(max=len(rows) - 1)  # an odd one out has itself
        whole, labels, windows, known = self.labels[rows]
        boxes = intersection(whole, windows[:, None])
        drawn = torch.from_numpy(rng.uniform("copy-paste", labels.shape[1]) < self.probability)
        fits = area(intersection(boxes[mates], windows[:, None])) >= WHOLE * area(whole[mates])
        # A mate's pixels could bring along an unlabelled object of a class that is labelled here.
        is_safe = (known[mates] | ~known).all(1, keepdim=True)
        wanted = drawn & fits & is_safe & (labels[mates] > 0)
        pasted = _harmless(boxes[mates], wanted, boxes, labels > 0)

        objects = self.labels.objects_of(rows[mates])
        outlines = np.unpackbits(self._masks[objects], axis=-1)
        shapes = torch.from_numpy(outlines).unflatten(-1, (MASK, MASK)) * pasted[..., None, None]
        mask = _covered(boxes[mates], shapes, sources.images.shape[3])

        device = sources.images.device
        images, new_boxes = sources.images.clone(), torch.zeros_like(sources.boxes)
        new_labels = torch.zeros_like(sources.labels)
        donors = sources.images[send(torch.from_numpy(mates), device), 0, 0]
        images[:, 0, 0] = torch.where(send(mask, device)[..., None], donors, images[:, 0, 0])
        new_boxes[:, 0, 0] = send(boxes[mates], device)
        new_labels[:, 0, 0] = send(labels[mates] * pasted, device)
        boxes = torch.cat([sources.boxes, new_boxes], 3)
        labels = torch.cat([sources.labels, new_labels], 3)
        return sources._replace(images=images, boxes=boxes, labels=labels)


def _harmless(new: Tensor, wanted: Tensor, old: Tensor, present: Tensor) -> Tensor:
    """[n, N] those of the `wanted` boxes that, with all before them, hide little of any old one."""
    shares = area(intersection(new[:, :, None], old[:, None])) / area(old).clamp(min=1e-12)[:, None]
    shares = shares * present[:, None]  # [n, new, old]
    wanted = wanted & (shares <= MOST_HIDDEN).all(-1)
    hidden = (shares * wanted[..., None]).cumsum(1)
    return wanted & ((hidden <= MOST_HIDDEN) | (shares == 0)).all(-1)


def _covered(boxes: Tensor, shapes: Tensor, side: int) -> Tensor:
    """[n, side, side] the pixels that any of the shapes [n, N, 16, 16] covers within its box."""
    pixels = (torch.arange(side) + 0.5) / side
    low, size = boxes[..., :2, None], (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-9)[..., None]
    places = ((pixels - low) / size * MASK).floor()  # [n, N, 2, side] each pixel's place in a mask
    xs, ys = (places[..., None] == torch.arange(MASK)).float().unbind(2)  # [n, N, side, 16]
    return torch.einsum("noyi,noij,noxj->nyx", ys, shapes.float(), xs) > 0
