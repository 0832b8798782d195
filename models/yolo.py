"""`YOLOv1`: any of the networks, behind one constructor."""

from typing import Any

import torch
from torch import Tensor, nn

from configs.schema import FULLY_CONNECTED, check_shape
from models.io.darknet_cfg import DarknetNetwork
from models.modern_loss import activate
from models.paper import PaperNetwork
from utils.messages import InputError


class YOLOv1(nn.Module):
    """Images [n, 3, H, W] in 0..1 → a grid [n, H/stride, W/stride, 5·B + C].

    `backbone` is "paper" (Figure 3), "fast" (Fast YOLO) or a timm model's name. A timm backbone
    is `pretrained` (True, False or a file) and gets a convolutional head. `activation` is
    "linear", as in the paper and by default for its networks, or "sigmoid". The backbone
    "darknet" is built from the text `darknet_cfg`. The other arguments are recipe keys.
    """

    def __init__(
        self,
        num_classes: int = 20,
        num_boxes: int = 2,
        backbone: str = "paper",
        *,
        pretrained: bool | str = True,
        image_size: int = 448,
        stride: int = 64,
        batch_norm: bool | None = None,
        width: float = 1.0,
        head_width: int = 256,
        activation: str | None = None,
        darknet_cfg: str | None = None,
    ) -> None:
        super().__init__()
        check_shape(backbone, image_size, stride)
        self.activation = activation or ("linear" if backbone in FULLY_CONNECTED else "sigmoid")
        if self.activation not in ("linear", "sigmoid"):
            raise ValueError(f"activation must be 'linear' or 'sigmoid', not {activation!r}")
        self.num_boxes = num_boxes
        self.settings: dict[str, Any] = {  # all that rebuilds this model, saved with its weights
            "num_classes": num_classes,
            "num_boxes": num_boxes,
            "backbone": backbone,
            "image_size": image_size,
            "stride": stride,
            "batch_norm": batch_norm,
            "width": width,
            "head_width": head_width,
            "activation": self.activation,
            "darknet_cfg": darknet_cfg,
        }

        depth = 5 * num_boxes + num_classes
        self.network: Any  # has a .backbone, a .head and an .output layer
        if backbone == "darknet":
            if darknet_cfg is None:
                raise InputError("backbone=darknet comes with --weights FILE.weights")
            self.network = DarknetNetwork(darknet_cfg, depth, image_size)
        elif backbone in FULLY_CONNECTED:
            fast = backbone == "fast"
            batch_norm = fast if batch_norm is None else batch_norm
            self.network = PaperNetwork(fast, depth, image_size, batch_norm, width)
        else:
            # Imported here because timm takes half a second to load.
            from models.backbone import Backbone
            from models.convolutional import ConvolutionalNetwork

            features = Backbone(backbone, pretrained, image_size, stride)
            self.network = ConvolutionalNetwork(features, depth, stride, head_width)
        self._start_from_empty_cells(depth)

    def forward(self, images: Tensor) -> Tensor:
        return self.activate(self.network(images))

    def activate(self, raw: Tensor) -> Tensor:
        return (
            activate(raw.float(), self.num_boxes) if self.activation == "sigmoid" else raw.float()
        )

    @torch.no_grad()
    def _start_from_empty_cells(self, depth: int) -> None:
        """Most cells are empty: a network that starts out saying so skips a violent first step."""
        output = self.network.output
        boxes = output.bias.view(-1, depth)[:, : 5 * self.num_boxes].unflatten(1, (-1, 5))
        if self.activation == "sigmoid":
            boxes[..., 4] = -3.5
        else:
            output.weight *= 0.1
            boxes[..., :4] = 0.5
