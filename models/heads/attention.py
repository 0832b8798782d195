"""A head whose features find the rest of their object by attention, and measure how far it reaches.

It works on up to 2×2 points a cell, each of which predicts boxes, and folds those into the cell's.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from utils.messages import InputError

HEADS = 4


def attention(
    channels: int, per_cell: float, width: int, num_boxes: int, depth: int
) -> tuple[nn.Module, nn.Module]:
    if per_cell < 1:
        raise InputError("head=attention needs a feature for each cell; set stride=32 or more")
    points = min(2, int(per_cell))  # along a cell's side
    head = nn.Sequential(
        Stem(channels, width, int(per_cell) // points),
        Attention(width, points),
        Local(width),
        Attention(width, points),
        Local(width),
        nn.LayerNorm(width),
    )
    return head, Fold(width, depth, num_boxes, points)


class Stem(nn.Module):
    """[n, C, H, W] → [n, H/group, W/group, width]. Each group of features lies side by side."""

    def __init__(self, channels: int, width: int, group: int) -> None:
        super().__init__()
        self.group = group
        self.narrow = nn.Linear(channels, -(-width // group))
        self.join = nn.Linear(self.narrow.out_features * group**2, width) if group > 1 else None

    def forward(self, features: Tensor) -> Tensor:
        features = self.narrow(features.permute(0, 2, 3, 1))
        return self.join(in_groups(features, self.group).flatten(3)) if self.join else features


class Attention(nn.Module):
    """Self-attention that also says where the attended points lie: their mean and their spread.

    A point that attends to its own object thereby gets that object's centre and size.
    """

    def __init__(self, width: int, points: int) -> None:
        super().__init__()
        self.points, inner = points, HEADS * -(-width // HEADS)
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * inner)
        self.out = nn.Linear(inner + 4 * HEADS, width)

    def forward(self, features: Tensor) -> Tensor:
        _, rows, cols, _ = features.shape
        heads = self.qkv(self.norm(features)).flatten(1, 2).unflatten(-1, (3, HEADS, -1))
        query, key, value = heads.permute(2, 0, 3, 1, 4).unbind(0)  # [n, heads, points, size]
        weights = (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1)

        with torch.autocast(features.device.type, enabled=False):  # a variance needs the digits
            place = centred_places(rows, cols, features.device) / self.points  # in cells
            powers = torch.cat([place, place**2, torch.ones_like(place)], dim=-1)
            first, second, total = (weights.float() @ powers).split(2, dim=-1)
            mean = first / total
            spread = ((second / total - mean**2).clamp(min=0) + 0.05).sqrt()
        found = torch.cat([(weights @ value).float(), mean - place, spread], dim=-1)
        return features + self.out(found.transpose(1, 2).flatten(2)).unflatten(1, (rows, cols))


class Local(nn.Module):
    """A 3×3 convolution and a linear layer, added to the features [n, H, W, width]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.convolution = nn.Conv2d(width, width, 3, padding=1)
        self.out = nn.Linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        mixed = self.convolution(self.norm(features).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return features + self.out(F.gelu(mixed))


class Fold(nn.Linear):
    """Each point's boxes and classes, averaged over its cell, the most confident counting most."""

    activation = "distances"  # only these can be moved from a point to its cell's middle

    def __init__(self, width: int, depth: int, num_boxes: int, points: int) -> None:
        super().__init__(width, depth)
        self.num_boxes, self.points = num_boxes, points

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):  # as in the other heads
            raw = in_groups(super().forward(features.float()), self.points)  # [n, 7, 7, 4, 30]
        boxes = raw[..., : 5 * self.num_boxes].unflatten(-1, (self.num_boxes, 5))
        offset = centred_places(self.points, self.points, raw.device)[:, None] / self.points
        # On MPS, softplus is wrong for a tensor that is not contiguous (pytorch#131736).
        sides = F.softplus(boxes[..., :4].contiguous()) + torch.cat([-offset, offset], dim=-1)
        shares = boxes[..., 4:].softmax(dim=3)
        boxes = (shares * torch.cat([sides, boxes[..., 4:]], dim=-1)).sum(3)
        classes = (shares.mean(4) * raw[..., 5 * self.num_boxes :]).sum(3)
        return torch.cat([boxes.flatten(3), classes], dim=-1)


def in_groups(features: Tensor, side: int) -> Tensor:
    """[n, H, W, C] → [n, H/side, W/side, side², C]."""
    return features.unflatten(2, (-1, side)).unflatten(1, (-1, side)).transpose(2, 3).flatten(3, 4)


def centred_places(rows: int, cols: int, device: torch.device) -> Tensor:
    """[rows · cols, 2] each point's x and y, counted from the middle."""
    ys, xs = (torch.arange(length, device=device) - (length - 1) / 2 for length in (rows, cols))
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1).flatten(0, 1)
