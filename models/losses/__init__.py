"""The losses by their names in a recipe. The paper's is `models/loss.py`."""

from models.loss import GridLoss, YoloLoss
from models.losses.modern import DistanceLoss, ModernLoss

LOSSES: dict[str, type[GridLoss]] = {
    "paper": YoloLoss,
    "modern": ModernLoss,
    "distances": DistanceLoss,
}
