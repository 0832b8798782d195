"""`YOLOv1`: any of the networks behind one constructor, and the activations that they end in."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from configs.schema import FULLY_CONNECTED, check_shape, choose
from models.backbones import Backbone, OwnBackbone
from models.heads import HEADS, PYRAMIDS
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
    The other arguments are recipe keys.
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
        blocks: Sequence[int] = (),
        cell_patches: int | None = None,
        activation: str | None = None,
        darknet_cfg: str | None = None,
    ) -> None:
        super().__init__()
        name = backbone if isinstance(backbone, str) else user_code.GIVEN_IN_PYTHON
        check_shape(name, image_size, stride)
        self.num_boxes = num_boxes
        self.settings: dict[str, Any] = {  # all that rebuilds this model, saved with its weights
            "num_classes": num_classes,
            "num_boxes": num_boxes,
            "backbone": name,
            "image_size": image_size,
            "stride": stride,
            "batch_norm": batch_norm,
            "width": width,
            "head": head,
            "head_width": head_width,
            "blocks": list(blocks),
            "cell_patches": cell_patches,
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
            features: Backbone | OwnBackbone
            if user_code.is_user_code(name):
                own = user_code.load("backbone", name) if isinstance(backbone, str) else backbone
                features = OwnBackbone(own, image_size, stride, head in PYRAMIDS)
            else:
                features = Backbone(
                    name, pretrained, image_size, stride, blocks, cell_patches, head in PYRAMIDS
                )
            make_head, per_cell = choose("head", head, HEADS), stride // features.reduction
            layers = make_head(features.channels, per_cell, head_width, num_boxes, depth)
            self.network = Network(features, *layers)

        needed = getattr(self.network.output, "activation", None)
        usual = "linear" if name in FULLY_CONNECTED else "sigmoid"
        self.activation = self.settings["activation"] = activation or needed or usual
        if needed not in (None, self.activation):
            raise InputError(
                f"head={head} needs a loss that takes {needed}, such as loss={needed}; "
                "head=convolutional takes any"
            )
        self._start_from_empty_cells(depth)

    def forward(self, images: Tensor) -> Tensor:
        return self.activate(self.network(images))

    def activate(self, raw: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation].apply(raw.float(), self.num_boxes)

    @torch.no_grad()
    def _start_from_empty_cells(self, depth: int) -> None:
        activation, output = choose("activation", self.activation, ACTIVATIONS), self.network.output
        output.weight *= activation.gain
        boxes = output.bias.view(-1, depth)[:, : 5 * self.num_boxes].unflatten(1, (-1, 5))
        for channel, value in enumerate(activation.start):
            if value is not None:
                boxes[..., channel] = value


class Network(nn.Module):
    """A backbone, a head and an output layer: [n, 3, H, W] → [n, H/stride, W/stride, depth]."""

    def __init__(self, backbone: Any, head: nn.Module, output: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head, self.output = backbone, head, output

    def forward(self, images: Tensor) -> Tensor:
        return self.output(self.head(self.backbone(images)))


class Activation(NamedTuple):
    """A function of the raw output and B, and the raw box that an untrained network starts from."""

    apply: Callable[[Tensor, int], Tensor]
    start: tuple[float | None, ...]  # five biases; None leaves one random
    gain: float = 1  # multiplies the last layer's random weights


def linear(raw: Tensor, num_boxes: int) -> Tensor:
    """The paper's: the outputs are the values."""
    return raw


def sigmoid(raw: Tensor, num_boxes: int) -> Tensor:
    """Sigmoids for the boxes, and a softmax for the classes."""
    boxes = raw[..., : 5 * num_boxes].unflatten(-1, (num_boxes, 5)).sigmoid()
    # Stretched to −0.5..1.5, so that a centre on a cell's border needs no infinite logit.
    boxes = torch.cat([2 * boxes[..., :2] - 0.5, boxes[..., 2:]], dim=-1)
    return torch.cat([boxes.flatten(-2), raw[..., 5 * num_boxes :].softmax(-1)], dim=-1)


def distances(raw: Tensor, num_boxes: int) -> Tensor:
    """A box is four distances, in cells, from its cell's middle: left, top, right and bottom.

    Any cell can then describe any box, so x and y may leave 0..1.
    """
    _, rows, cols, _ = raw.shape
    boxes = raw[..., : 5 * num_boxes].unflatten(-1, (num_boxes, 5))
    left, top, right, bottom, confidence = boxes.unbind(-1)
    x, y = 0.5 + (right - left) / 2, 0.5 + (bottom - top) / 2
    w, h = _within_the_image((left + right) / cols), _within_the_image((top + bottom) / rows)
    boxes = torch.stack([x, y, w.sqrt(), h.sqrt(), confidence.sigmoid()], dim=-1)
    return torch.cat([boxes.flatten(-2), raw[..., 5 * num_boxes :].softmax(-1)], dim=-1)


def _within_the_image(side: Tensor) -> Tensor:
    """Clamped, but with the gradient kept, so that a side that is out of range can come back."""
    return side.detach().clamp(1e-4, 1.0) + (side - side.detach())


# Most cells are empty: a network that starts out saying so skips a violent first step.
ACTIVATIONS = {
    "linear": Activation(linear, (0.5, 0.5, 0.5, 0.5, None), gain=0.1),
    "sigmoid": Activation(sigmoid, (None, None, None, None, -3.5)),
    "distances": Activation(distances, (1, 1, 1, 1, -3.5), gain=0.1),
}
