"""The later YOLOs' loss: GIoU for boxes, and cross-entropy. The paper's is `models/loss.py`."""

from torch import Tensor
from torch.nn import functional as F

from models.heads.output import ACTIVATIONS
from models.loss import GridLoss, first_maximum, in_image_units
from utils.boxes import cxcywh_to_xyxy, giou, iou


class GIoULoss(GridLoss):
    """Takes logits: the network's output before its activation."""

    names = ("box", "object", "class")
    activation = "sigmoid"
    box_weight = 3

    def cells(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        _, confidence_logits, class_logits = self.split(output)
        box, _, _ = self.split(ACTIVATIONS[self.activation].apply(output.float(), self.num_boxes))
        true_box, occupied, true_classes = self.split(target)

        predicted = cxcywh_to_xyxy(in_image_units(box[..., :2], box[..., 2:] ** 2))
        truth = cxcywh_to_xyxy(in_image_units(true_box[..., :2], true_box[..., 2:]))
        fit = giou(predicted, truth)  # [n, rows, cols, B]
        responsible = occupied * first_maximum(fit.detach().masked_fill(occupied == 0, -2))
        true_confidence = responsible * iou(predicted.detach(), truth)

        return {
            "box": self.box_weight * (responsible * (1 - fit)).sum(-1),
            "object": F.binary_cross_entropy_with_logits(
                confidence_logits, true_confidence, reduction="none"
            ).sum(-1),
            "class": -(true_classes * class_logits.log_softmax(-1)).sum(-1),
        }

    def empty_weights(self, output: Tensor, known: Tensor) -> Tensor:
        """The known classes' share of each cell's score: the rest may be an unlabelled object.

        It has no gradient, or a cell could escape its penalty by naming an unknown class.
        """
        _, _, classes = self.split(output.detach())
        return (classes * known).sum(-1) / classes.sum(-1)


class DistanceLoss(GIoULoss):
    """The same, for boxes that are given as distances to their sides."""

    activation = "distances"
    box_weight = 6
