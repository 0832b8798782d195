"""`YOLOv1`: any of the networks behind one constructor."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from configs.conflicts import PLAIN_HEAD, shape_conflict
from configs.schema import FULLY_CONNECTED, choose
from models.backbones import Backbone, Context, OwnBackbone, Pyramid
from models.heads import HEADS
from models.heads.output import ACTIVATIONS, calibrated
from models.io.darknet_cfg import DarknetNetwork
from models.paper import PaperNetwork
from utils import user_code
from utils.messages import InputError


class YOLOv1(nn.Module):
    """Images [n, 3, H, W] in 0..1 → a grid [n, H/stride, W/stride, 5·B + C].

    `backbone` is "paper" (Figure 3) or "fast" (Fast YOLO), which are whole networks. Or it gets a
    `head`, and is a DINOv2 or a timm model's name, `pretrained` (True, False or a file); or
    your own module, or its `file.py:name`. `activation` is by default "linear" for the paper's
    networks, and else "sigmoid". The backbone "darknet" is built from the text `darknet_cfg`.
    `pretrained_context` is as `pretrained`, for the `context`. `calibration` is the slope and
    offset of Platt scaling. The other arguments are recipe keys.
    """

    def __init__(
        self,
        num_classes: int = 20,
        num_boxes: int = 2,
        backbone: str | nn.Module = "paper",
        *,
        pretrained: bool | str = True,
        image_size: int = 448,
        stride: int = 64,
        batch_norm: bool | None = None,
        width: float = 1.0,
        head: str = "convolutional",
        head_width: int = 256,
        context: str | None = None,
        context_stride: int = 16,
        pretrained_context: bool | str = True,
        blocks: Sequence[int] = (),
        cell_patches: int | None = None,
        activation: str | None = None,
        calibration: Sequence[float] | None = None,
        darknet_cfg: str | None = None,
    ) -> None:
        super().__init__()
        name = backbone if isinstance(backbone, str) else user_code.GIVEN_IN_PYTHON
        if conflict := shape_conflict(name, head, image_size, stride):
            raise InputError(conflict)
        self.num_boxes = num_boxes
        self.settings: dict[str, Any] = {  # all that rebuilds this model, saved with its weights
            "num_classes": num_classes,
            "num_boxes": num_boxes,
            "backbone": os.path.basename(name) if user_code.is_user_code(name) else name,  # no path
            "image_size": image_size,
            "stride": stride,
            "batch_norm": batch_norm,
            "width": width,
            "head": head,
            "head_width": head_width,
            "context": context,
            "context_stride": context_stride,
            "blocks": list(blocks),
            "cell_patches": cell_patches,
            "calibration": calibration,
            "darknet_cfg": darknet_cfg,
        }

        depth = 5 * num_boxes + num_classes
        self.network: Any  # has a .backbone, a .head and an .output layer
        if name in ("paper", "fast"):
            fast = name == "fast"
            batch_norm = fast if batch_norm is None else batch_norm
            self.network = PaperNetwork(fast, depth, image_size, batch_norm, width)
        elif name == "darknet":
            if darknet_cfg is None:
                raise InputError("backbone=darknet comes with --weights FILE.weights")
            self.network = DarknetNetwork(darknet_cfg, depth, image_size)
        else:
            features: Any
            if user_code.is_user_code(name):
                own = user_code.load("backbone", name) if isinstance(backbone, str) else backbone
                features = OwnBackbone(own, image_size, stride)
            elif head == "fpn":
                features = Pyramid(name, pretrained, image_size, stride)
            else:
                features = Backbone(name, pretrained, image_size, stride, blocks, cell_patches)
            channels, beside = features.channels, None
            if context and head == "fpn":
                beside = Context(context, pretrained_context, context_stride, blocks)
                channels = channels | {"context": beside.channels}
            make_head, per_cell = choose("head", head, HEADS), stride / features.reduction
            layers = make_head(channels, per_cell, head_width, num_boxes, depth)
            self.network = Network(features, *layers, context=beside)

        needed = getattr(self.network.output, "activation", None)
        usual = "linear" if name in FULLY_CONNECTED else "sigmoid"
        self.activation = self.settings["activation"] = activation or needed or usual
        if needed not in (None, self.activation):
            raise InputError(
                f"head={head} needs a loss that takes {needed}, such as loss={needed}; "
                f"for any other, set {PLAIN_HEAD}, or start from --config voc-paper"
            )
        self._start_from_empty_cells(depth)

    def forward(self, images: Tensor) -> Tensor:
        return self.activate(self.network(images))

    def activate(self, raw: Tensor) -> Tensor:
        grid = ACTIVATIONS[self.activation].apply(raw.float(), self.num_boxes)
        platt = self.settings["calibration"]
        return calibrated(grid, self.num_boxes, *platt) if platt else grid

    @torch.no_grad()
    def _start_from_empty_cells(self, depth: int) -> None:
        activation, output = choose("activation", self.activation, ACTIVATIONS), self.network.output
        output.weight *= activation.gain
        boxes = output.bias.view(-1, depth)[:, : 5 * self.num_boxes].unflatten(1, (-1, 5))
        for channel, value in enumerate(activation.start):
            if value is not None:
                boxes[..., channel] = value


class Network(nn.Module):
    """A backbone, a head and an output layer: [n, 3, H, W] → [n, H/stride, W/stride, depth].

    A `context` is a second backbone, always frozen, whose features the head gets too.
    """

    def __init__(
        self, backbone: Any, head: nn.Module, output: nn.Module, context: Context | None = None
    ) -> None:
        super().__init__()
        self.backbone, self.head, self.output, self.context = backbone, head, output, context

    def forward(self, images: Tensor) -> Tensor:
        return self.output(self.head(self.backbone_maps(images)))

    def backbone_maps(self, images: Tensor) -> Any:
        features = self.backbone(images)
        if self.context is None:
            return features
        context = self.context(images)
        return features | {"context": context.contiguous() if context.is_mps else context}
