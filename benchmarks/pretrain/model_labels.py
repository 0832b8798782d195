"""Label photos with DETR's boxes of COCO's 80 classes, for pretraining.

    pip install 'transformers<5'
    python -m benchmarks.pretrain.model_labels FOLDER

Each JPEG gets a VOC XML file beside it, unless it has one. Unsure boxes are marked as difficult.
"""

import argparse
from pathlib import Path
from typing import Any

import cv2
import timm
import torch
from lxml.builder import E
from lxml.etree import tostring
from torch import Tensor
from torch.ao.quantization import get_default_qconfig_mapping, quantize_dynamic, quantize_fx
from torchvision.ops import batched_nms, box_convert
from torchvision.transforms.functional import normalize
from tqdm import tqdm

from data.formats.voc import CORNERS
from models.backbones import IMAGENET
from utils.images import read_image

SIZE = 576  # of the long side
UNSURE, SURE = 0.5, 0.85  # DETR's scores


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    photos = sorted(parser.parse_args().folder.glob("*.jpg"))
    if not photos:
        parser.error("the folder has no .jpg file")
    detr = quantized_detr([prepared(file)[0] for file in photos[:: -(-len(photos) // 12)]])
    for file in tqdm([p for p in photos if not p.with_suffix(".xml").exists()], mininterval=60):
        image, size = prepared(file)
        found = detr(image)
        scores, labels = found.logits[0].softmax(1)[:, :-1].max(1)  # the last is "no object"
        boxes = box_convert(found.pred_boxes[0], "cxcywh", "xyxy").clamp(0, 1) * size.repeat(2)
        objects = [
            voc_object(detr.config.id2label[int(labels[k])], boxes[k], bool(scores[k] < SURE))
            for k in batched_nms(boxes, scores, labels, 0.7)
            if scores[k] > UNSURE
        ]
        width, height = map(str, size.tolist())
        xml = E.annotation(
            E.filename(file.name), E.size(E.width(width), E.height(height)), *objects
        )
        file.with_suffix(".xml").write_bytes(tostring(xml))


def prepared(file: Path) -> tuple[Tensor, Tensor]:
    """DETR's input, and the photo's width and height."""
    pixels = read_image(file)
    size = torch.tensor(pixels.shape[1::-1])
    small = cv2.resize(pixels, (size * SIZE // size.max()).tolist(), interpolation=cv2.INTER_AREA)
    image = torch.from_numpy(small).permute(2, 0, 1)[None] / 255
    return normalize(image, **IMAGENET), size


def quantized_detr(examples: list[Tensor]) -> Any:
    """In int8 it is nearly three times as quick, and draws all but the same boxes."""
    from transformers import DetrForObjectDetection

    detr = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    backbone = detr.model.backbone.conv_encoder
    resnet = timm.create_model("resnet50", features_only=True, out_indices=[4]).eval()
    resnet.load_state_dict(backbone.model.state_dict())  # with batch norms that can be folded
    resnet = quantize_fx.prepare_fx(resnet, get_default_qconfig_mapping("x86"), (examples[0],))
    for image in examples:
        resnet(image)
    backbone.model = quantize_fx.convert_fx(resnet)
    quantize_dynamic(detr.model.encoder, {torch.nn.Linear}, inplace=True)
    return detr


def voc_object(name: str, box: Tensor, difficult: bool) -> Any:
    corners = (E(tag, f"{at:.1f}") for tag, at in zip(CORNERS, box, strict=True))
    return E.object(E.name(name), E.difficult(str(int(difficult))), E.bndbox(*corners))


if __name__ == "__main__":
    main()
