"""Box arithmetic. A box is `x1, y1, x2, y2` in the last dimension unless a name says otherwise.

Unlike torchvision's, these compare boxes pair by pair and broadcast over any leading shape.
"""

import torch
from torch import Tensor

EPS = 1e-12


def cxcywh_to_xyxy(boxes: Tensor) -> Tensor:
    centre, size = boxes[..., :2], boxes[..., 2:]
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def sides(boxes: Tensor) -> Tensor:
    """[..., 4] → [..., 2] width and height, 0 for a box turned inside out."""
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=0)


def area(boxes: Tensor) -> Tensor:
    width, height = sides(boxes).unbind(-1)
    return width * height


def intersection(a: Tensor, b: Tensor) -> Tensor:
    """The box that `a` and `b` share; it has no area if they are apart."""
    return torch.cat([a[..., :2].maximum(b[..., :2]), a[..., 2:].minimum(b[..., 2:])], dim=-1)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union: [..., 4], [..., 4] → [...]."""
    # Side by side, which is several times faster than `intersection` where the two broadcast.
    (a1, a2, a3, a4), (b1, b2, b3, b4) = a.unbind(-1), b.unbind(-1)
    width, height = a3.minimum(b3) - a1.maximum(b1), a4.minimum(b4) - a2.maximum(b2)
    shared = width.clamp(min=0) * height.clamp(min=0)
    return shared / (area(a) + area(b) - shared).clamp(min=EPS)


def giou(a: Tensor, b: Tensor) -> Tensor:
    """Generalised IoU (Rezatofighi et al., 2019), which keeps falling as boxes move apart."""
    hull = torch.cat([a[..., :2].minimum(b[..., :2]), a[..., 2:].maximum(b[..., 2:])], dim=-1)
    union = area(a) + area(b) - area(intersection(a, b))
    return iou(a, b) - (area(hull) - union) / area(hull).clamp(min=EPS)
