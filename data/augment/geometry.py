"""One homography moves an image's pixels and its boxes: mosaic, scale, shift, rotation and flips.

An image is made from one tile or from four, which lie in a 2×2 sheet. Sheet coordinates count in
tiles, so a lone tile spans 0..1 and a sheet of four 0..2. Output coordinates span 0..1.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from data.resize import GREY

OUTSIDE = -9.0


def warp_images(
    tiles: Tensor, pulls: Tensor, inverse: Tensor, whole_sheet: Tensor, shape: tuple[int, int]
) -> Tensor:
    """Tiles [n, k, S, S, C] → [n, C, H, W], with uint8 pixels brought to 0..1.

    `inverse` [n, 3, 3] maps the output to the sheet. Only the first tile shows where `whole_sheet`
    [n] is false. `pulls` [n, k, 2] is from `pull_together`.
    """
    n, k = tiles.shape[:2]
    ys, xs = ((torch.arange(length, device=tiles.device) + 0.5) / length for length in shape)
    columns = inverse[:, :, None, None]  # [n, 3, 1, 1, 3]
    x, y, w = ((columns[..., 0] * xs + columns[..., 2]) + columns[..., 1] * ys[:, None]).unbind(1)
    points = torch.stack([x / w, y / w], dim=-1)  # [n, H, W, 2]: where each pixel comes from
    if k == 4:
        tile = ((points[..., 0] >= 1) + 2 * (points[..., 1] >= 1)).flatten(1)
        points = points - pulls.gather(1, tile[..., None].expand(-1, -1, 2)).view_as(points)
        hidden = (tile > 0) & ~whole_sheet[:, None]
        points = points.masked_fill(hidden.view(n, *shape, 1), OUTSIDE)
    return (_sample_pixels if tiles.dtype == torch.uint8 else _sample_features)(tiles, points)


def pull_together(windows: Tensor, whole_sheet: Tensor) -> Tensor:
    """How far to move each tile, [n, k, 2], so that letterboxed images meet in the middle."""
    if windows.shape[1] == 1:
        return torch.zeros_like(windows[..., :2])
    is_second = _corners(4, windows.device) > 0
    return (
        torch.where(is_second, -windows[..., :2], 1 - windows[..., 2:]) * whole_sheet[:, None, None]
    )


def warp_boxes(boxes: Tensor, pulls: Tensor, matrix: Tensor) -> Tensor:
    """Boxes [n, k, N, 4] in 0..1 of their tiles → the envelopes of their corners, [n, k·N, 4]."""
    boxes = boxes + (_corners(pulls.shape[1], pulls.device) + pulls).repeat(1, 1, 2)[:, :, None]
    x1, y1, x2, y2 = boxes.flatten(1, 2).unbind(-1)
    xs, ys = torch.stack([x1, x2, x1, x2], -1), torch.stack([y1, y1, y2, y2], -1)  # [n, k·N, 4]
    columns = matrix[:, :, None, None]  # written out, as a matmul may run at low precision
    x, y, w = (
        columns[..., 0] * xs[:, None] + columns[..., 1] * ys[:, None] + columns[..., 2]
    ).unbind(1)
    x, y = x / w, y / w
    return torch.stack([x.amin(-1), y.amin(-1), x.amax(-1), y.amax(-1)], dim=-1)


def _corners(k: int, device: torch.device) -> Tensor:
    """[k, 2] the top left of each tile in the sheet."""
    tile = torch.arange(k, device=device)
    return torch.stack([tile % 2, tile // 2], dim=-1)


def _sample_pixels(tiles: Tensor, points: Tensor) -> Tensor:
    """Bilinear samples at `points` [n, H, W, 2] of the sheet, with grey around it."""
    n, k, size, _, channels = tiles.shape
    side = 2 if k == 4 else 1
    sheet = tiles.view(n, side, side, size, size, channels).permute(0, 5, 1, 3, 2, 4)
    sheet = sheet.to(torch.float32, memory_format=torch.contiguous_format).sub_(GREY)
    sheet = sheet.view(n, channels, side * size, side * size)
    return F.grid_sample(sheet, points * (2 / side) - 1, align_corners=False).add_(GREY).div_(255)


def _sample_features(tiles: Tensor, points: Tensor) -> Tensor:
    """The same for cached features, with 0 around them.

    With hundreds of channels, a weighted sum of four whole rows is far faster than `grid_sample`.
    """
    n, k, size, _, channels = tiles.shape
    side = 2 if k == 4 else 1
    at = (points * size - 0.5)[..., None, :]
    neighbours = at.floor() + _corners(4, tiles.device)  # [n, H, W, 4, 2]
    inside = (neighbours >= 0) & (neighbours < side * size)
    weights = ((1 - (neighbours - at).abs()) * inside).prod(-1)
    x, y = (neighbours * inside).long().unbind(-1)
    tile = k * torch.arange(n, device=tiles.device).view(n, 1, 1, 1) + y // size * 2 + x // size
    rows = (tile * size + y % size) * size + x % size
    table, rows, weights = tiles.reshape(-1, channels), rows.view(-1, 4), weights.view(-1, 4)
    if tiles.is_mps:  # which has no embedding_bag in torch 2.9
        sums = (F.embedding(rows, table) * weights[..., None]).sum(1)
    else:
        weights = weights.to(table.dtype)
        sums = F.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")
    return sums.view(*points.shape[:3], channels).permute(0, 3, 1, 2).float()
