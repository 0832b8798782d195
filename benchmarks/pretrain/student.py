"""The network as it is pretrained: at strides 16 and 8 at once, with outputs for each dataset."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.pretrain.photos import COMPONENTS, View
from models.assignment import task_aligned
from models.giou_loss import DistanceLoss
from models.heads.fpn import Distances
from models.heads.output import distances
from models.yolo import YOLOv1

BOXES = 2
SIDES = torch.arange(5 * BOXES) % 5 < 4  # which of the boxes' outputs are distances
LARGE = 12.0  # activations beyond this are penalised, so that int8 can hold them
WEIGHTS = {"backbone": 100, "head": 25, "large": 200}  # beside an image's detection loss


class Student(nn.Module):
    """`fine` is the network of stride 8, and `coarse` the output layer of stride 16.

    Each dataset has its own confidences and classes, so that what one set does not label is not
    taught as background to another. All share the distances. The first set is VOC.
    """

    def __init__(self, fine: YOLOv1, coarse: Any, classes: list[int]) -> None:
        super().__init__()
        self.backbone, self.head = fine.network.backbone, fine.network.head
        self.outputs: Any = nn.ModuleList(
            nn.ModuleList([copy.deepcopy(first), *(_like(first, n) for n in classes[1:])])
            for first in (coarse, fine.network.output)
        )
        widths = *(self.backbone.channels[level] for level in (16, 32)), coarse.weight.shape[1]
        self.adapters = nn.ModuleList(nn.Conv2d(width, COMPONENTS, 1) for width in widths)
        self.loss = DistanceLoss(BOXES)

    def features(self, images: Tensor, teacher: Tensor) -> tuple[list[Tensor], Tensor]:
        """The head's features at strides 16 and 8, and the terms of `WEIGHTS`."""
        net, head, maps, large = self.backbone.model, self.head, [], []
        images = (images.permute(0, 3, 1, 2) / 255 - self.backbone.mean) / self.backbone.std
        x = net.act1(net.bn1(net.conv_stem(images)))
        for stage in net.blocks:
            for block in stage:
                x = block(x)
                if 64 <= x.shape[1] <= 128:  # the residual streams
                    large.append((x.abs() - LARGE).relu().float().mean())
            maps.append(x)
        _, eighth, sixteenth, _, last = maps
        coarse = head.lateral(sixteenth) + F.interpolate(head.coarse(last), scale_factor=2)
        coarse = head.fine(coarse)
        fine = F.interpolate(head.narrow(coarse), scale_factor=2, mode="bilinear")
        fine = head.finest(head.detail(eighth) + fine)

        deep = F.interpolate(self.adapters[1](last), scale_factor=2, mode="bilinear")
        guesses = self.adapters[0](sixteenth) + deep, self.adapters[2](coarse)
        terms = [1 - F.cosine_similarity(guess.float(), teacher).mean() for guess in guesses]
        return [coarse.float(), fine.float()], torch.stack([*terms, torch.stack(large).sum()])

    def detection_loss(self, level: int, dataset: int, features: Tensor, views: View) -> Tensor:
        """Summed over `views`, which are of one dataset. Level 0 has stride 16, and 1 stride 8."""
        first, own = self.outputs[level][0], self.outputs[level][dataset]
        shared, weights = F.pad(SIDES, (0, len(own.bias) - len(SIDES))), {}
        for name, weight in own.named_parameters():
            weights[name] = weight.index_put((shared,), getattr(first, name)[: len(SIDES)][SIDES])
        raw = torch.func.functional_call(own, weights, features)
        with torch.no_grad():
            target, weight = task_aligned(
                distances(raw, BOXES), views.boxes, views.labels, BOXES, 10, soft=level == 1
            )
            ignored = views.ignored if level else views.ignored[:, ::2, ::2]
            weight = weight * ~(ignored & (target[..., 4] == 0))
        crowding = ((views.labels > 0).sum() / len(raw) / 4).clamp(min=1).sqrt()  # or it dominates
        return (sum(self.loss.cells(raw, target).values()) * weight).sum() / crowding


def _like(output: Any, classes: int) -> Distances:
    """An output layer for other classes, which starts from the boxes of `output`."""
    new = Distances(output.in_channels, 5 * BOXES + classes, BOXES)
    for ours, theirs in zip(new.parameters(), output.parameters(), strict=True):
        ours.data *= 0.1
        ours.data[: 5 * BOXES] = theirs.data[: 5 * BOXES]
    return new
