"""The network as it is pretrained: at strides 16 and 8 at once, with outputs for each dataset."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.pretrain.photos import COMPONENTS, View
from models.assignment import task_aligned
from models.giou_loss import DistanceLoss
from models.heads.fpn import LARGEST
from models.heads.output import distances
from models.yolo import YOLOv1

UNUSED = -12.0  # the logit of the second box's confidence
LARGE = 10  # activations over this many times their mean are penalised: int8 can't hold them
WEIGHTS = {"backbone": 100, "head": 25, "large": 60}  # beside an image's detection loss
AS_COCO, AS_VOC = 0.5, 0.7  # the weights of an everyday photo's two losses


class Student(nn.Module):
    """`fine` is the network of stride 8, and `coarse` the output layer of stride 16."""

    def __init__(self, fine: YOLOv1, coarse: Any, classes: list[int], as_voc: Tensor) -> None:
        super().__init__()
        self.backbone, self.head = fine.network.backbone, fine.network.head
        levels = Level(coarse, classes, as_voc, 16), Level(fine.network.output, classes, as_voc, 8)
        self.levels: Any = nn.ModuleList(levels)
        widths = *(self.backbone.channels[level] for level in (16, 32)), coarse.weight.shape[1]
        self.adapters = nn.ModuleList(nn.Conv2d(width, COMPONENTS, 1) for width in widths)

    def forward(self, images: Tensor, teacher: Tensor) -> tuple[list[Tensor], Tensor]:
        """The head's features at strides 16 and 8, and the terms of `WEIGHTS`."""
        net, head, maps, large = self.backbone.model, self.head, [], []
        images = (images.permute(0, 3, 1, 2) / 255 - self.backbone.mean) / self.backbone.std
        x = net.act1(net.bn1(net.conv_stem(images)))
        for stage in net.blocks:
            for block in stage:
                x = block(x)
                if 64 <= x.shape[1] <= 128:  # the residual streams
                    sizes = x.abs().float()
                    large.append((sizes / sizes.detach().mean() - LARGE).relu().mean())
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


class Level(nn.Module):
    """The output layers of one stride, with one box a cell.

    Each dataset has its own confidence and classes, so that what one set does not label is not
    taught as background to another. All share the distances. The first set is VOC.
    The second teaches VOC's outputs too: `as_voc` has VOC's label for each of its own, or 0.
    """

    centre: Tensor

    def __init__(self, voc: Any, classes: list[int], as_voc: Tensor, stride: int) -> None:
        super().__init__()
        rows = torch.cat([voc.weight.flatten(1), voc.bias[:, None]], dim=1).detach()
        box = rows[:5] if rows[9, -1] == UNUSED else (rows[:5] + rows[5:10]) / 2
        others = (F.pad(box[4:], (0, 0, 0, n)) for n in classes[1:])
        self.distances = nn.Parameter(box[:4].clone())
        self.scores = nn.ParameterList([torch.cat([box[4:], rows[10:]]), *others])
        self.as_voc, self.stride, self.loss = as_voc, stride, DistanceLoss(1)
        self.register_buffer("centre", torch.zeros(voc.in_channels))

    def forward(self, features: Tensor, batch: dict[int, View]) -> Tensor:
        """Each dataset's loss, summed over its views."""
        features = features.permute(0, 2, 3, 1)
        if not self.centre.any():
            self._centre_on(features)
        parts = (features - self.centre).split([len(views.image) for views in batch.values()])
        losses = []
        for own, (dataset, views) in zip(parts, batch.items(), strict=True):
            loss = self._loss(own, dataset, views)
            if dataset == 1:
                as_voc = views._replace(labels=self.as_voc[views.labels])
                loss = AS_COCO * loss + AS_VOC * self._loss(own, 0, as_voc)
            losses.append(loss)
        return torch.stack(losses)

    @torch.no_grad()
    def _centre_on(self, features: Tensor) -> None:
        """ReLU's features are all positive, so a step of the weights would mostly act as a bias."""
        self.centre += features.mean((0, 1, 2))
        for rows in self.parameters():
            rows[:, -1] += rows[:, :-1] @ self.centre

    def _loss(self, features: Tensor, dataset: int, views: View) -> Tensor:
        rows = torch.cat([self.distances, self.scores[dataset]])
        raw = F.linear(features, rows[:, :-1], rows[:, -1])
        raw = torch.cat([raw[..., :4].clamp(max=LARGEST).exp(), raw[..., 4:]], dim=-1)
        with torch.no_grad():
            target, weight = task_aligned(
                distances(raw, 1), views.boxes, views.labels, 1, 10, soft=self.stride == 8
            )
            ignored = views.ignored[:, :: self.stride // 8, :: self.stride // 8]
            weight = weight * ~(ignored & (target[..., 4] == 0))
        crowding = ((views.labels > 0).sum() / len(raw) / 4).clamp(min=1).sqrt()  # or it dominates
        return (sum(self.loss.cells(raw, target).values()) * weight).sum() / crowding

    def of_voc(self) -> dict[str, Tensor]:
        """VOC's output layer, as a network of two boxes a cell has it. The second finds nothing."""
        confidence, classes = self.scores[0].detach().tensor_split([1])
        never = F.pad(0 * confidence[:, 1:], (0, 1), value=UNUSED)
        rows = torch.cat([self.distances, confidence, self.distances, never, classes]).detach()
        weight, bias = rows[:, :-1], rows[:, -1]
        return {"weight": weight[..., None, None].clone(), "bias": bias - weight @ self.centre}
