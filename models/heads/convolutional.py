"""Five or six convolutions in place of the fully connected layers, which fit any input size."""

from torch import Tensor, nn
from torch.nn import functional as F

from models.heads.output import Output
from models.paper import convolution


def convolutional(
    channels: int, per_cell: float, width: int, num_boxes: int, depth: int
) -> tuple[nn.Module, nn.Module]:
    halvings = 2 if per_cell >= 4 else 1 if per_cell >= 2 else 0
    rest = per_cell / 2**halvings  # what strides leave, as for a 4×4 grid on 14×14 features
    head = nn.Sequential(
        convolution(channels, width, 1),
        *([Resample(rest)] if rest != 1 else []),
        *([convolution(width, width, 3, stride=2)] if halvings == 2 else []),
        convolution(width, width, 3),
        convolution(width, width, 3, stride=2 if halvings else 1),
        convolution(width, width, 3),
        convolution(width, width, 3),
    )
    return head, Output(width, depth, 1)


class Resample(nn.Module):
    """Makes a map `factor` times smaller."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, features: Tensor) -> Tensor:
        size = [round(side / self.factor) for side in features.shape[2:]]
        return F.interpolate(features, size, mode="bilinear")
