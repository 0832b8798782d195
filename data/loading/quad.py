"""The quad loader: each four images of a batch become one of twice the side."""

import torch
from torch import Tensor
from torch.nn import functional as F

from data.augment.params import BatchRng
from data.loading.image_cache import send
from data.loading.loader import Batch


def quad(batch: Batch, rng: BatchRng) -> Batch:
    """Half of the groups are laid out 2×2. The others show their first image, enlarged."""
    images, boxes, labels = (_in_fours(part) for part in (batch.images, batch.boxes, batch.labels))
    drawn = rng._replace(each=len(batch.images) // rng.number).uniform("quad")[::4]
    joined = send(torch.from_numpy(drawn < 0.5), images.device)[:, None, None, None]

    mosaics = torch.cat([torch.cat(row.unbind(1), -1) for row in images.split(2, dim=1)], -2)
    enlarged = F.interpolate(images[:, 0], scale_factor=2, mode="bilinear")
    images = torch.where(joined, mosaics, enlarged).contiguous(memory_format=torch.channels_last)

    place = torch.arange(4, device=images.device)[:, None]
    corners = torch.stack([place % 2, place // 2] * 2, dim=-1)  # [4, 1, 4]
    boxes = torch.where(joined, (boxes + corners) / 2, boxes).flatten(1, 2)
    labels = (labels * (joined[..., 0] | (place == 0))).flatten(1)
    return Batch(images, boxes, labels)


def _in_fours(tensor: Tensor) -> Tensor:
    return tensor.unflatten(0, (-1, 4))
