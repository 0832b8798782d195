"""Batch norm folded into the convolution before it, which gives the same output sooner."""

from itertools import pairwise

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval


def fold_batch_norm(model: nn.Module) -> None:
    """In place, for a model in eval mode, where a norm is known to take only that convolution."""
    for parent in list(model.modules()):
        is_resnet = type(parent).__module__ == "timm.models.resnet"
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            # timm's ResNets call conv1 then bn1, and so on; a feature extractor calls all in order.
            chained = is_resnet or isinstance(parent, nn.Sequential | nn.ModuleDict)
            if chained and type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
