"""Export weights to ONNX, OpenVINO or a web page, and check the file against PyTorch."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from data.annotations import Annotations
from data.resize import Resize
from engine.backends import BACKENDS
from engine.backends.base import ExportedBackend, metadata_of
from engine.backends.pytorch import TorchBackend
from engine.backends.tracing import difference, save_onnx
from engine.evaluate.scoring import evaluate
from engine.predict.detector import Detector
from engine.web.site import MODEL, say_how_to_serve, write_site
from tools.cli import Parser, within
from utils.files import PathLike, refuse_if_taken, scratch_folder, shown, written_aside
from utils.images import read_image
from utils.messages import InputError, flag, progress, say

TOLERANCE = 1e-3  # between the file's float32 outputs and PyTorch's
MAX_DROP = 0.5  # points of mAP
SAMPLES = 64  # photos that show the quantiser the range of the network's values


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    parser.add_weights()
    add("--out", help="FILE.onnx, FILE.xml for OpenVINO, or --web's DIR (default: model.onnx, web)")
    add("--web", action="store_true", help="write a folder with a page that detects in a browser")
    add("--nms", action="store_true", help="add an output with the detections after NMS")
    add("--conf", type=within(float, 0, 1), help="the file's threshold (default: the weights' own)")
    add("--iou", type=within(float, 0, 1), help="for --nms or --web (default: 0.5)")
    add("--int8", action="store_true", help="make the backbone's numbers 8-bit integers")
    parser.add_size()
    parser.add_data(required=False)
    add("--split", help="of --data, on which both are scored (default: as evaluate.py)")
    add("--limit", type=within(int, 1), metavar="N", help="score a stable sample of N images")
    add("--max-drop", type=within(float, 0, 100), help=f"in points of mAP (default: {MAX_DROP})")
    export(**vars(parser.parse_args(argv)))
    return 0


def export(
    weights: PathLike | None = None,
    out: PathLike | None = None,
    *,
    web: bool = False,
    nms: bool = False,
    conf: float | None = None,
    iou: float | None = None,
    int8: bool = False,
    size: int | None = None,
    data: PathLike | Sequence[PathLike] | None = None,
    split: str | None = None,
    limit: int | None = None,
    classes: PathLike | None = None,
    max_drop: float | None = None,
    cfg: PathLike | None = None,
    backbone: Any = None,
) -> Path:
    """Write `out`, an .onnx or OpenVINO .xml file, or with `web` a folder.

    The keywords are `yolov1 export`'s flags. A file that differs from PyTorch, or loses more than
    `max_drop` on `data`, is not kept.
    """
    out = Path(("web" if web else MODEL) if out is None else out)
    _check_out(out, web)
    file, scoring = out / MODEL if web else out, _given(split=split, limit=limit, classes=classes)
    if str(weights).endswith(tuple(BACKENDS)):
        raise InputError(f"{weights} is already exported")
    if not data and (unusable := [*scoring, *_given(max_drop=max_drop)]):
        raise InputError(f"{flag(unusable[0])} needs {flag('data')}")
    if int8 and out.suffix == ".xml" and not data:
        raise InputError(
            f"{flag('int8')} needs {flag('data')} for OpenVINO, to see its values' range"
        )
    if isinstance(conf, dict):
        raise InputError("an export holds one conf; give a class its own when you predict")
    if iou is not None and not (nms or web):
        say("warning: iou has no effect without nms, which puts NMS into the file")
    if nms and web:
        say("warning: nms has no effect with web, whose detect.js does NMS for any threshold")
        nms = False

    own = _given(cfg=cfg, backbone=backbone)
    settings = _given(conf=conf, iou=iou, size=size)
    detector = Detector.load(weights, "cpu", precision="float32", **settings, **own)
    say(f"weights: {shown(detector.path)}")
    samples: list[np.ndarray] = []
    if data:
        say("scoring PyTorch")
        score: Any = partial(evaluate, data=data, device="cpu", **scoring)
        reference = score(detector.path, precision="float32", **own, **_given(size=size))
        if reference.map is None:
            raise InputError(f"{flag('data')}: the images that were scored have no objects")
        samples = _samples(reference.scored.images, detector.resize) if int8 else []

    with written_aside(file.parent) as aside, scratch_folder(file.parent) as scratch:
        made, largest = _write(detector, scratch, file.suffix, nms, samples if int8 else None)
        if data:
            say("scoring the export")
            _check_map(score(made).map, reference.map, MAX_DROP if max_drop is None else max_drop)
        for part in sorted(made.parent.glob(f"{made.stem}.*")):  # OpenVINO's are two
            part.rename(aside / file.with_suffix(part.suffix).name)
        if web:
            write_site(aside, detector)
    say(f"{file}: {'before int8, it ' * int8}differs from PyTorch by {largest:.1e} at most")
    if int8 and not data:
        say("note: what int8 costs in accuracy was not checked; --data D does that")
    if web:
        say_how_to_serve(out)
    return out


def _check_out(out: Path, web: bool) -> None:
    if web and out.suffix in BACKENDS:
        raise InputError(f"{flag('out', out)}: {flag('web')} writes a folder, not one file")
    if not web and (out.suffix not in BACKENDS or out.is_dir()):
        raise InputError(
            f"{flag('out')} must be a file that ends in .onnx, or in .xml for OpenVINO; "
            f"{flag('web')} writes a folder"
        )
    for path in [out, out.with_suffix(".bin")] if out.suffix == ".xml" else [out]:
        refuse_if_taken(path)


@contextmanager
def _step(title: str) -> Iterator[None]:
    """A line, and a running clock: the libraries tell nothing of how far they are."""
    say(title)
    done = threading.Event()

    def tick() -> None:
        with progress(None, "", bar_format="  {elapsed} so far", miniters=1) as clock:
            while not done.wait(1):
                clock.update()

    (thread := threading.Thread(target=tick, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _write(
    detector: Detector, folder: Path, suffix: str, nms: bool, samples: Sequence[np.ndarray] | None
) -> tuple[Path, float]:
    """The file, and its largest difference from PyTorch while it was float32."""
    assert isinstance(detector.backend, TorchBackend)
    model, kind = detector.backend.model, BACKENDS[suffix]
    asked = replace(detector.description, conf=detector.conf, input=detector.resize._asdict())
    metadata = metadata_of(asked)
    traced, made = folder / "traced.onnx", folder / f"float32{suffix}"
    with _step("tracing the network, which can take a minute"):
        save_onnx(model, detector.resize, metadata, traced)
    if nms:
        from engine.backends.onnx_graph import add_nms  # save_onnx has checked for its packages

        with _step("adding NMS, and checking it against Detector"):
            # With no threshold, since nothing in a test image would pass the real one.
            add_nms(traced, folder / "all.onnx", 0, detector.iou)
            kind.export(folder / "all.onnx", probe := folder / f"probe{suffix}", metadata, None)
            _check_nms(detector, kind(probe, "cpu", "float32"))
            add_nms(traced, traced, detector.conf, detector.iou)
    with _step("writing the file, and checking it against PyTorch"):
        kind.export(traced, made, metadata, None)
        largest = difference(model, kind(made, "cpu", "float32"))
    if not largest <= TOLERANCE:
        raise InputError(f"the export differs from PyTorch by {largest:.1e}; nothing saved")
    if samples is not None:
        made = made.with_stem("int8")
        with _step("quantising to int8"):
            kind.export(traced, made, metadata, samples)
    return made, largest


def _check_nms(detector: Detector, exported: ExportedBackend) -> None:
    """The file's `detections` must be those that `Detector` makes of its boxes and scores."""
    size = detector.resize.size
    pixels = np.random.default_rng(0).integers(0, 256, (size, size, 3), np.uint8)
    images = pixels.transpose(2, 0, 1)[None] / np.float32(255)
    ((theirs,),) = exported.compute(np.ascontiguousarray(images), ["detections"])
    plain = replace(detector, backend=exported, resize=Resize(size), conf=0, tile=None)
    boxes, labels, scores = plain(pixels)[: len(theirs)].numpy()
    ours = np.column_stack([boxes / size, scores, labels])
    ours = np.pad(ours, [(0, len(theirs) - len(ours)), (0, 0)])
    is_same = np.abs(ours[:, None] - theirs).max(axis=2) <= TOLERANCE
    # An IoU at the very limit may be rounded to either side.
    if max((~is_same.any(axis=axis)).sum() for axis in (0, 1)) > 2:
        raise InputError("--nms: the export's detections differ from Detector's; nothing saved")


def _samples(images: Annotations, resize: Resize) -> list[np.ndarray]:
    """Inputs [1, 3, H, W], from photos spread over the whole set."""
    rows, samples = np.flatnonzero(images.readable), []
    for row in rows[:: max(1, len(rows) // SAMPLES)][:SAMPLES]:
        try:
            pixels = resize.apply(read_image(images.image(row)))
        except InputError:  # scoring has named it
            continue
        samples.append(pixels.transpose(2, 0, 1)[None].astype(np.float32) / 255)
    return samples


def _check_map(reached: Any, expected: Any, allowed: float) -> None:
    figures = f"mAP is {100 * reached:.2f} exported and {100 * expected:.2f} in PyTorch"
    if 100 * (expected - reached) > allowed:
        raise InputError(
            f"{figures}, a drop of over {flag('max_drop', f'{allowed:g}')}; nothing saved"
        )
    say(figures)


def _given(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}
