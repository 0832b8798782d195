"""A stand-in for a trained network, whose every answer can be worked out by hand."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import torch

from data.grid import score_boxes
from data.resize import Resize
from engine.backends.base import Outputs
from engine.predict import detector as module
from models.io.description import Description

CLASSES = ["red", "green"]
SIDE = 112


def scene(*squares, size=(224, 112)):
    """A square is x, y, side; then optionally its channel, and its brightness or score."""
    image = np.zeros((size[1], size[0], 3), np.uint8)
    for x, y, side, *rest in squares:
        channel, score = (*rest, *(0, 1)[len(rest) :])
        image[max(0, y) : max(0, y + side), max(0, x) : max(0, x + side), channel] = 255 * score
    return image


def outputs_of(grids):
    """As a backend gives them, for grids with one box a cell."""
    return Outputs(*(part.numpy() for part in score_boxes(torch.from_numpy(grids), 1)), grids)


class SquareFinder:
    """Writes each red or green patch of at least 3 pixels a side into its cell of a 7×7 grid."""

    batch_size = 8

    def __call__(self, pixels):
        grids = np.zeros((len(pixels), 7, 7, 7), np.float32)
        for grid, image in zip(grids, pixels, strict=True):
            for channel in (0, 1):
                mask = (image[..., channel] > 20).astype(np.uint8)
                for x, y, w, h, _ in cv2.connectedComponentsWithStats(mask)[2][1:]:
                    if min(w, h) >= 3:
                        (col, dx), (row, dy) = divmod(x + w / 2, 16), divmod(y + h / 2, 16)
                        score = image[y + h // 2, x + w // 2, channel] / 255
                        box = dx / 16, dy / 16, (w / SIDE) ** 0.5, (h / SIDE) ** 0.5
                        grid[int(row), int(col)] = *box, score, channel == 0, channel == 1
        return outputs_of(grids)


def described(classes):
    return Description(classes, {"num_boxes": 1}, {"size": SIDE, "stride": 16})


def find_squares(**settings):
    return module.Detector(SquareFinder(), described(CLASSES), Resize(SIDE, 16), Path(), **settings)


def use_squares(monkeypatch, classes=CLASSES):
    """Any weights now open as a `SquareFinder`."""
    monkeypatch.setattr(module, "open_backend", lambda *_: (SquareFinder(), described(classes)))


def write_clip(path, frames, rate=12, times=None, sound=None, **options):
    """`times` are in milliseconds. `sound` is a codec and the seconds of a 440 Hz tone."""
    with av.open(str(path), "w", options=options) as file:
        video = file.add_stream("h264", rate, {"preset": "ultrafast", "crf": "8", "g": "12"})
        video.codec_context.height, video.codec_context.width, _ = frames[0].shape
        if times:
            video.time_base = video.codec_context.time_base = Fraction(1, 1000)
        if sound:
            audio = file.add_stream(sound[0], 16_000, layout="mono")
            tone = np.sin(np.arange(16_000 * sound[1]) * 2 * np.pi * 440 / 16_000) / 2
            samples = av.AudioFrame.from_ndarray(tone[None].astype(np.float32), "fltp", "mono")
            samples.sample_rate, samples.pts = 16_000, 0
            file.mux(audio.encode(samples) + audio.encode(None))
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = times[number] if times else number
            file.mux(video.encode(frame))
        file.mux(video.encode(None))
    return Path(path)
