"""What a detector found in one image."""

import io
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from utils.draw_box import draw_objs


@dataclass(eq=False)
class Result:
    boxes: Tensor  # [N, 4] x1, y1, x2, y2 in the upright image's pixels, best first
    labels: Tensor  # [N] class ids from 1
    scores: Tensor  # [N]
    names: list[str]  # [N] each detection's class
    image: np.ndarray = field(repr=False)  # uint8 [H, W, 3], upright
    grid: Tensor = field(repr=False)  # the network's output, [rows, cols, 5·B + C]

    def __len__(self) -> int:
        return len(self.names)

    def __str__(self) -> str:
        return ", ".join(f"{n} {name}" for name, n in Counter(self.names).items()) or "nothing"

    def draw(self) -> Image.Image:
        side = math.sqrt(self.image.shape[0] * self.image.shape[1])
        names = dict(zip(self.labels.tolist(), self.names, strict=True))
        line, font = max(2, round(side / 180)), max(11, round(side / 32))
        picture = Image.fromarray(self.image)
        return draw_objs(
            picture, self.boxes, self.labels, self.scores, names, 0, line, font_size=font
        )

    def crops(self) -> list[Image.Image]:
        """Each object's pixels, cut outwards to whole ones."""
        low, high = (
            self.boxes[:, :2].floor().int().tolist(),
            self.boxes[:, 2:].ceil().int().tolist(),
        )
        picture = Image.fromarray(self.image)
        return [picture.crop((*a, *b)) for a, b in zip(low, high, strict=True)]

    def to_dict(self) -> dict[str, Any]:
        found = zip(self.names, self.scores.tolist(), self.boxes.tolist(), strict=True)
        return {
            "width": self.image.shape[1],
            "height": self.image.shape[0],
            "detections": [
                {"label": name, "score": round(score, 5), "box": [round(v, 2) for v in box]}
                for name, score, box in found
            ],
        }

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.draw().save(buffer, "PNG")
        return buffer.getvalue()
