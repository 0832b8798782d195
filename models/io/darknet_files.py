"""Darknet's `.weights` files: a header, then every layer's numbers as bare float32."""

import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from configs.recipes import voc_classes
from models.io.darknet_cfg import Local, Section, build_layers, parse_cfg
from models.yolo import YOLOv1
from utils.files import PathLike, read_text
from utils.messages import InputError, first_line


@dataclass
class Classifier:
    """The convolutions of a darknet classifier, which can start the paper's network."""

    path: Path
    blocks: list[Any]  # each a convolution, a batch norm or nothing, and an activation
    centred: bool = False  # a [crop] gave them 2·x − 1

    @torch.no_grad()
    def copy_into(self, model: YOLOv1) -> int:
        """Copy the leading convolutions that fit, and return their number."""
        layers = model.network.backbone.children()
        own: list[Any] = [layer for layer in layers if isinstance(layer, nn.Sequential)]
        copied = 0
        for target, source in zip(own, self.blocks, strict=False):
            (conv, norm, _), (own_conv, own_norm, *_) = source.eval(), target
            if getattr(own_conv, "weight", torch.empty(0)).shape != conv.weight.shape:
                break
            has_norm = isinstance(own_norm, nn.BatchNorm2d)
            if isinstance(norm, nn.BatchNorm2d) and not has_norm:
                conv = fuse_conv_bn_eval(conv, norm)
            weight, shift = conv.weight, 0 if conv.bias is None else conv.bias
            if not (copied or self.centred):  # ours takes 2·x − 1 where darknet takes x
                weight, shift = weight / 2, shift + weight.sum((1, 2, 3)) / 2
            own_conv.weight.copy_(weight)
            if has_norm:
                own_norm.load_state_dict(norm.state_dict(), strict=False)
                own_norm.running_mean -= shift
            else:
                own_conv.bias.zero_().add_(shift)
            copied += 1
        if not copied:
            raise InputError(f"{self.path}: its layers are not those of backbone=paper or fast")
        return copied


Tensors = tuple[dict[str, Tensor], list[str], dict[str, Any]]  # and their classes and settings


def read_darknet(path: Path, cfg: PathLike | None = None) -> Tensors | Classifier:
    cfg = Path(cfg or path.with_suffix(".cfg"))
    if not cfg.is_file():
        raise InputError(f"{path}: needs its network's .cfg: put it at {cfg}, or give --cfg FILE")
    text = read_text(cfg)
    try:
        sections = parse_cfg(text)
        if sections[-1].kind == "detection":
            return _detector(path, cfg, text, sections)
        return _classifier(path, cfg, sections)
    except InputError:
        raise
    except (ValueError, ArithmeticError, RuntimeError, IndexError) as error:
        raise InputError(f"{cfg}: {first_line(error)}") from error


def grid_order(side: int, num_boxes: int, num_classes: int) -> Tensor:
    """Where each value of the grid lies in darknet's output: classes, confidences, then boxes."""
    cells = side**2
    sizes = [cells * num_classes, cells * num_boxes, cells * num_boxes * 4]
    classes, confidences, boxes = torch.arange(sum(sizes)).split(sizes)
    boxes = torch.cat([boxes.view(cells, num_boxes, 4), confidences.view(cells, num_boxes, 1)], 2)
    return torch.cat([boxes.flatten(1), classes.view(cells, num_classes)], dim=1).flatten()


def stored_tensors(network: nn.Module) -> Iterator[Tensor]:
    """A network's tensors in the order of the file."""
    for module, after in itertools.pairwise([*network.modules(), None]):
        if isinstance(module, nn.Conv2d) and isinstance(after, nn.BatchNorm2d):
            yield from (after.bias, after.weight, after.running_mean, after.running_var)  # type: ignore[misc]
            yield module.weight
        elif isinstance(module, nn.Conv2d | nn.Linear | Local):
            yield from (module.bias, module.weight)  # type: ignore[misc]


def _detector(path: Path, cfg: Path, text: str, sections: list[Section]) -> Tensors:
    net, *_, last, detection = sections
    size, side = net.number("width", 0), detection.number("side", 7)
    num_boxes, num_classes = detection.number("num", 1), detection.number("classes", 1)
    if size != net.number("height", 0) or size < side or size % side:
        raise ValueError("width and height must be equal, and a multiple of [detection]'s side")
    if last.number("output", 1) != side**2 * (5 * num_boxes + num_classes):
        raise ValueError("the last [connected] must have side² × (5 × num + classes) outputs")
    with torch.device("meta"):  # no memory is taken until the file's length has been checked
        model = YOLOv1(
            num_classes,
            num_boxes,
            "darknet",
            image_size=size,
            stride=size // side,
            darknet_cfg=text,
        )
    values, transposed = _read(path)
    _check_length(path, cfg, values, [sum(t.numel() for t in stored_tensors(model.network))])
    model.to_empty(device="cpu")
    for buffer in model.buffers():
        buffer.zero_()
    _fill(model.network, values, transposed)
    order = grid_order(side, num_boxes, num_classes)
    for parameter in model.network.output.parameters():
        parameter.data = parameter.data[order]
    return model.state_dict(), _names(path, cfg, num_classes), model.settings


def _classifier(path: Path, cfg: Path, sections: list[Section]) -> Classifier:
    known = ("convolutional", "maxpool", "dropout")
    has_crop = sections[1].kind == "crop"
    hidden = sections[1 + has_crop :]
    body = list(itertools.takewhile(lambda section: section.kind in known, hidden))
    rest = [section.kind for section in hidden[len(body) :]]
    if odd := set(rest) - {*known, "avgpool", "softmax", "cost", "connected"}:
        raise ValueError(f"[{min(odd)}] is not one of YOLOv1's layers")
    layers, _ = build_layers(body, (3, 224, 224))
    blocks = [b for b in layers if isinstance(b, nn.Sequential) and isinstance(b[0], nn.Conv2d)]
    values, _ = _read(path)
    # `darknet partial` cuts a file after any layer, as for extraction.conv.weights.
    ends = np.cumsum([sum(t.numel() for t in stored_tensors(block)) for block in blocks]).tolist()
    has_more = bool({"connected", "convolutional"} & set(rest))
    if not (has_more and len(values) > ends[-1]):
        _check_length(path, cfg, values, ends)
    blocks = [block for block, end in zip(blocks, ends, strict=True) if end <= len(values)]
    _fill(nn.Sequential(*blocks), values, transposed=False)
    return Classifier(path, blocks, has_crop and not sections[1].number("noadjust", 0))


def _read(path: Path) -> tuple[np.ndarray, bool]:
    """The numbers after the header, and whether connected layers are stored transposed."""
    with path.open("rb") as file:
        major, minor = struct.unpack("<2i", file.read(8).ljust(8, b"\0"))
    transposed = major > 1000 or minor > 1000
    # From version 0.2, the count of images seen takes 8 bytes, not 4.
    header = 20 if major * 10 + minor >= 2 and major < 1000 and minor < 1000 else 16
    if path.stat().st_size < header + 4:
        raise InputError(f"{path}: is cut short")
    return np.memmap(path, "<f4", "c", header, ((path.stat().st_size - header) // 4,)), transposed


def _check_length(path: Path, cfg: Path, values: np.ndarray, allowed: list[int]) -> None:
    if len(values) not in allowed:
        size = path.stat().st_size
        needed = size - size % 4 + 4 * (allowed[-1] - len(values))
        cause = "is cut short, or is" if size < needed else "is"
        raise InputError(
            f"{path}: has {size:,} bytes and {cfg} needs {needed:,}: it {cause} for another network"
        )


@torch.no_grad()
def _fill(network: nn.Module, values: np.ndarray, transposed: bool) -> None:
    start = 0
    for tensor in stored_tensors(network):
        stored = torch.from_numpy(values[start : start + tensor.numel()])
        flip = transposed and tensor.ndim == 2
        tensor.copy_(stored.view(tensor.shape[::-1]).T if flip else stored.view(tensor.shape))
        start += tensor.numel()


def _names(path: Path, cfg: Path, number: int) -> list[str]:
    own = [
        file.with_suffix(".names") for file in (path, cfg) if file.with_suffix(".names").is_file()
    ]
    for file in own or sorted(path.parent.glob("*.names")):
        names = [line.strip() for line in read_text(file).splitlines() if line.strip()]
        if len(names) == number:
            return names
        if own:
            raise InputError(f"{file}: has {len(names)} names, and {cfg} has {number} classes")
    return list(voc_classes()) if number == 20 else [str(k) for k in range(number)]
