"""Find objects in photos with the model.onnx beside this file, which `yolov1 export` wrote.

    pip install numpy pillow onnxruntime
    python detect.py photo.jpg    # prints a line of JSON for each photo

In a program, `detect(source)` takes a path, bytes, an open file or a uint8 RGB array.
"""

import argparse
import io
import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read as ONNX Runtime starts

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

IOU = 0.5  # NMS drops a box that overlaps a better one of its class by more than this
GREY = 114  # the padding
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")

HERE = Path(__file__).parent
OPTIONS = onnxruntime.SessionOptions()
OPTIONS.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") or 0)  # 0 is every core
SESSION = onnxruntime.InferenceSession(HERE / "model.onnx", OPTIONS, ["CPUExecutionProvider"])
MODEL = {
    key: text if key in ("format", "resize") else json.loads(text)
    for key, text in SESSION.get_modelmeta().custom_metadata_map.items()
}
TILES = runpy.run_path(str(HERE / "tiles.py")) if MODEL["tile"] else None


def detect(source: Any, conf: float = MODEL["conf"]) -> dict[str, Any]:
    """The upright photo's size, and its objects that score over `conf`, the best first.

    A box is x1, y1, x2, y2 in pixels. What is no image raises an OSError or a ValueError.
    """
    photo = read(source)
    rows = TILES["on_tiles"](look, photo, MODEL["tile"], conf) if TILES else look(photo, conf)
    detections = [
        {
            "label": MODEL["classes"][int(label)],
            "score": round(score, 5),
            "box": [round(value, 2) for value in box],
        }
        for *box, score, label in nms(rows[rows[:, 4] > conf]).tolist()
    ]
    return {"width": photo.shape[1], "height": photo.shape[0], "detections": detections}


def read(source: Any) -> np.ndarray:
    """uint8 [H, W, 3]: upright, and on white where it was transparent."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.shape[2:] != (3,) or not source.size:
            raise ValueError("an array must be uint8 [H, W, 3], in RGB")
        return source
    file = io.BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else source
    try:
        with Image.open(file, formats=FORMATS) as stored:
            image = ImageOps.exif_transpose(stored)
    except Image.UnidentifiedImageError as error:
        raise ValueError(f"is damaged, or is none of {', '.join(FORMATS)}") from error
    except (Image.DecompressionBombError, SyntaxError) as error:  # too large, or a damaged PNG
        raise ValueError(error) from error
    if image.mode[0] in "IF":  # Pillow would clip it to white
        raise ValueError("has over 8 bits of grey; scale it to a uint8 array first")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def look(photo: np.ndarray, conf: float) -> np.ndarray:
    """Rows [N, 6] of x1, y1, x2, y2 in the photo's pixels, the score and the class from 0."""
    size = np.array(photo.shape[1::-1])  # width and height
    scaled, canvas = fit(size)
    x, y = corner = (canvas - scaled) // 2
    pixels = np.full((canvas[1], canvas[0], 3), GREY, np.float32)
    pixels[y : y + scaled[1], x : x + scaled[0]] = resize(photo, *scaled)

    images = np.ascontiguousarray(pixels.transpose(2, 0, 1)[None] / 255)
    (boxes,), (scores,) = SESSION.run(["boxes", "scores"], {"images": images})
    rows = np.column_stack([boxes, scores.max(axis=1), scores.argmax(axis=1)])
    rows = nms(rows[rows[:, 4] > conf])

    points = ((rows[:, :4].reshape(-1, 2, 2) * canvas - corner) * size / scaled).clip(0, size)
    rows[:, :4] = points.reshape(-1, 4)
    return rows[(points[:, 1] > points[:, 0]).all(axis=1)]  # not wholly in the padding


def fit(size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A photo's width and height → the same once resized, and those of the padded input."""
    side = MODEL["image_size"]
    if MODEL["resize"] == "stretch":
        return np.array([side, side]), np.array([side, side])
    scale = min(side / size.max(), (MODEL["shortest"] or np.inf) / size.min())
    scale = scale if MODEL["enlarge"] else min(scale, 1)
    scaled = np.maximum(1, np.round(size * scale)).astype(int)
    step = side if MODEL["resize"] == "letterbox" else MODEL["multiple"] or MODEL["stride"]
    return scaled, -(-scaled // step) * step


def resize(photo: np.ndarray, width: int, height: int) -> np.ndarray:
    """To OpenCV's pixels, as in training. Pillow's filters would move scores, and lose boxes."""
    if photo.shape[0] * photo.shape[1] > 4 * width * height:  # bilinear sampling would skip pixels
        return _averaged(_averaged(photo, height).swapaxes(0, 1), width).swapaxes(0, 1).round()
    (top, bottom, down), (left, right, across) = map(_taps, photo.shape[:2], (height, width))
    pixels, across = photo.reshape(-1, 3), across[:, None]
    total = np.full((height, width, 3), 2, np.int32)
    for rows, weights in ((top, 2048 - down), (bottom, down)):  # in OpenCV's fixed point
        a, b = (pixels.take(rows[:, None] * photo.shape[1] + x, axis=0) for x in (left, right))
        total += ((a * (2048 - across) + b * across) >> 4) * weights[:, None, None] >> 16
    return total >> 2


def _taps(old: int, new: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two old pixels beside each new one, and the second's weight in 2048ths."""
    centres = ((np.arange(new) + 0.5) * (old / new) - 0.5).astype(np.float32)
    first = np.floor(centres).astype(int)
    weights = np.round(2048 * (centres - first)).astype(np.int32)
    return first.clip(0, old - 1), (first + 1).clip(0, old - 1), weights


def _averaged(rows: np.ndarray, new: int) -> np.ndarray:
    """`new` rows, each the mean of the old ones that it covers."""
    scale = len(rows) / new
    starts, total = np.arange(new) * scale, np.zeros((new, *rows.shape[1:]), np.float32)
    for step in range(int(scale) + 2):
        row = starts.astype(int) + step
        share = (np.minimum(row + 1, starts + scale) - np.maximum(row, starts)).clip(0) / scale
        total += rows[row.clip(max=len(rows) - 1)] * share.astype(np.float32)[:, None, None]
    return total


def nms(rows: np.ndarray) -> np.ndarray:
    """Non-maximum suppression within each class. The best come first."""
    rows, kept = rows[np.argsort(-rows[:, 4], kind="stable")], []
    while len(rows):
        best, rows = rows[0], rows[1:]
        kept.append(best)
        sides = np.minimum(best[2:4], rows[:, 2:4]) - np.maximum(best[:2], rows[:, :2])
        shared = sides.clip(0).prod(axis=1)
        union = (best[2:4] - best[:2]).prod() + (rows[:, 2:4] - rows[:, :2]).prod(axis=1) - shared
        rows = rows[(shared <= IOU * union) | (rows[:, 5] != best[5])]
    return np.reshape(kept, (-1, 6))


def main() -> int:
    parser = argparse.ArgumentParser(description="Print the objects in each photo as JSON.")
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--conf", type=float, default=MODEL["conf"], help="default: %(default)s")
    args, status = parser.parse_args(), 0
    if not 0 <= args.conf <= 1:
        parser.error("--conf must be from 0 to 1")
    for path in args.photos:
        try:
            print(json.dumps({"image": path} | detect(path, args.conf)))
        except (OSError, ValueError) as error:
            print(f"error: {path}: {error}", file=sys.stderr)
            status = 2
    return status


if __name__ == "__main__":
    sys.exit(main())
