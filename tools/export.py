"""Export weights for a phone, a server or a browser, and check the file against PyTorch."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tools.cli import Parser, within
from utils.files import PathLike, refuse_if_taken, scratch_folder, shown, written_aside
from utils.messages import InputError, flag, import_extra, say, shell_quote

MAX_DROP = 0.5  # points of mAP
# What each kind of file needs, so that a missing package is named before the slow steps.
PACKAGES = {
    ".onnx": ["onnx", "onnxscript"],
    ".xml": ["onnx", "onnxscript"],
    ".tflite": ["litert_torch"],
}


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    parser.add_weights()
    add(
        "--out",
        help="FILE.onnx, FILE.tflite for LiteRT, FILE.xml for OpenVINO, or the DIR of --python or "
        "--web (default: model.onnx, detector or web)",
    )
    add("--python", action="store_true", help="write a folder with a detect.py that needs no torch")
    add("--web", action="store_true", help="write a folder with a page that detects in a browser")
    add("--nms", action="store_true", help="add an output with the detections after NMS")
    add("--conf", type=within(float, 0, 1), help="the file's threshold (default: the weights' own)")
    add("--iou", type=within(float, 0, 1), help="for --nms, --python or --web (default: 0.5)")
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
    python: bool = False,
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
    """Write `out`, an .onnx, .tflite or OpenVINO .xml file; or with `python` or `web`, a folder.

    The keywords are `yolov1 export`'s flags. A file that differs from PyTorch, or loses more than
    `max_drop` on `data`, is not kept.
    """
    if python and web:
        raise InputError(f"give {flag('python')} or {flag('web')}, not both")
    folder = "python" if python else "web" if web else None
    if out is None:
        out = "detector" if python else "web" if web else "model.onnx"
    _check_out(out := Path(out), folder)
    file = out / "model.onnx" if folder else out
    scoring = _given(split=split, limit=limit, classes=classes)
    if str(weights).endswith(tuple(PACKAGES)):
        raise InputError(f"{weights} is already exported")
    if not data and (unusable := [*scoring, *_given(max_drop=max_drop)]):
        raise InputError(f"{flag(unusable[0])} needs {flag('data')}")
    if nms and out.suffix == ".tflite":
        raise InputError(f"{flag('nms')} is for .onnx and .xml files; an app does its own NMS")
    if isinstance(conf, dict):
        raise InputError("an export holds one conf; give a class its own when you predict")
    if iou is not None and not (nms or folder):
        say("warning: iou has no effect without nms, which puts NMS into the file")
    if nms and folder:
        say(f"warning: nms has no effect with {folder}, whose script does NMS for any threshold")
        nms = False

    # Only now, since torch takes seconds to load.
    from engine.evaluate.scoring import evaluate
    from engine.export.checked import calibration_samples, check_map, is_transformer, write_checked
    from engine.export.script import write_script
    from engine.predict.detector import Detector
    from engine.web.site import say_how_to_serve, write_site

    own = _given(cfg=cfg, backbone=backbone)
    settings = _given(conf=conf, iou=iou, size=size)
    detector = Detector.load(weights, "cpu", precision="float32", **settings, **own)
    say(f"weights: {shown(detector.path)}")
    calibrates = int8 and (out.suffix == ".xml" or not is_transformer(detector))
    if calibrates and not data:
        raise InputError(
            f"{flag('int8')} needs {flag('data')} here, to see the range of the network's values"
        )
    for package in PACKAGES[file.suffix]:
        import_extra(package, f"exporting to {file.suffix}")
    samples: list[Any] | None = [] if int8 else None
    if data:
        say("scoring PyTorch")
        score: Any = partial(evaluate, data=data, device="cpu", **scoring)
        reference = score(detector.path, precision="float32", **own, **_given(size=size))
        if reference.map is None:
            raise InputError(f"{flag('data')}: the images that were scored have no objects")
        if calibrates:
            samples = calibration_samples(reference.scored.images, detector.resize)

    with written_aside(file.parent) as aside, scratch_folder(file.parent) as scratch:
        made, largest = write_checked(detector, scratch, file.suffix, nms, samples)
        if data:
            say("scoring the export")
            check_map(score(made).map, reference.map, MAX_DROP if max_drop is None else max_drop)
        for part in sorted(made.parent.glob(f"{made.stem}.*")):  # OpenVINO's are two
            part.rename(aside / file.with_suffix(part.suffix).name)
        if python:
            write_script(aside, detector)
        if web:
            write_site(aside, detector)
    say(f"{file}: {'before int8, it ' * int8}differs from PyTorch by {largest:.1e} at most")
    if int8 and not data:
        say("note: what int8 costs in accuracy was not checked; --data D does that")
    if out.suffix == ".tflite" and detector.resize.varies:
        say("note: its input is always square; the padding moves boxes and scores a little")
    if python:
        say("to use the folder, here or on another machine, run")
        say("  pip install numpy pillow onnxruntime")
        say(f"  python {shell_quote(out / 'detect.py')} photo.jpg")
    if web:
        say_how_to_serve(out)
    return out


def _check_out(out: Path, folder: str | None) -> None:
    """`folder` is the flag that asks for one."""
    if folder and out.suffix in PACKAGES:
        raise InputError(f"{flag('out', out)}: {flag(folder)} writes a folder, not one file")
    if not folder and (out.suffix not in PACKAGES or out.is_dir()):
        raise InputError(
            f"{flag('out')} must be a file that ends in .onnx, in .tflite for LiteRT, or in .xml "
            f"for OpenVINO; {flag('python')} or {flag('web')} writes a folder"
        )
    for path in [out, out.with_suffix(".bin")] if out.suffix == ".xml" else [out]:
        refuse_if_taken(path)


def _given(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}
