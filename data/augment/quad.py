"""The quad loader: each four images of a batch become one of twice the side."""

import torch
from torch import Tensor
from torch.nn import functional as F

from data.augment.params import BatchRng, send
from data.augment.pipeline import Batch


def quad(batch: Batch, rng: BatchRng) -> Batch:
    """Half of the groups are laid out 2×2. The others show their first image, enlarged."""
    images, boxes, labels, known, classless = (
        part.unflatten(0, (-1, 4)) for part in batch if part is not None
    )
    drawn = rng._replace(each=len(batch.images) // rng.number).uniform("quad")[::4]
    joined = send(torch.from_numpy(drawn < 0.5), images.device)[:, None, None, None]

    enlarged = F.interpolate(images[:, 0], scale_factor=2, mode="bilinear")
    images = torch.where(joined, _two_by_two(images, 2), enlarged)
    images = images.contiguous(memory_format=torch.channels_last)
    enlarged = known[:, 0].repeat_interleave(2, 1).repeat_interleave(2, 2)
    known = torch.where(joined, _two_by_two(known, 1), enlarged)

    place = torch.arange(4, device=images.device)[:, None]
    corners = torch.stack([place % 2, place // 2] * 2, dim=-1)  # [4, 1, 4]
    boxes = torch.where(joined, (boxes + corners) / 2, boxes).flatten(1, 2)
    labels = (labels * (joined[..., 0] | (place == 0))).flatten(1)
    return Batch(images, boxes, labels, known=known, classless=classless.flatten(1))


def _two_by_two(fours: Tensor, down: int) -> Tensor:
    """[n, 4, ...] → [n, ...], twice as long in the dimension `down` and in the next."""
    return torch.cat([torch.cat(row.unbind(1), down + 1) for row in fours.split(2, dim=1)], down)
