"""Find objects in photos, folders, videos, streams or a camera: python predict.py img.jpg"""

import argparse
import gc
import os
import re
import signal
import sys

from configs.schema import choose
from tools.cli import Parser, run, within
from utils.files import output_folder, shown
from utils.memory import garbage_collection_paused
from utils.messages import InputError, say
from utils.video.names import Addresses, may_hold_password

DETECTOR_FLAGS = (
    *("conf", "iou", "agnostic_nms", "classes", "size", "tile", "flip", "ignore"),
    *("track", "count_line", "zone", "point", "max_hidden", "fps"),
    *("csv", "counts", "precision", "cfg", "backbone"),
)


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    # These stop it as Ctrl-C does, but for a SIGHUP that `nohup` has set to be ignored.
    stops = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    stops = [stop for stop in stops if signal.getsignal(stop) != signal.SIG_IGN]
    before = {stop: signal.signal(stop, signal.default_int_handler) for stop in stops}
    try:
        return predict(arguments(argv))
    finally:
        for stop, handler in before.items():
            signal.signal(stop, handler)


def arguments(argv: list[str]) -> argparse.Namespace:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="a file, folder, glob, address or camera")
    parser.add_weights()
    purpose = "the lowest score, also by class: 0.3 person=0.5 (default: the weights' own)"
    add("--conf", type=threshold, action="append", metavar="[NAME=]SCORE", help=purpose)
    add("--iou", type=within(float, 0, 1), default=0.5, help="for NMS (default: 0.5)")
    add("--agnostic-nms", action="store_true", help="also suppress boxes of other classes")
    add("--classes", nargs="+", metavar="NAME", help="keep only these classes, by name or id")
    parser.add_size()
    add("--tile", type=int, metavar="PIXELS", help="also look at overlapping tiles of this side")
    add("--flip", action="store_true", help="also look at the mirror image")
    purpose = "drop detections in this rectangle or polygon; in pixels or per cent; repeatable"
    add("--ignore", action="append", metavar="X1,Y1,X2,Y2...", help=purpose)
    add("--track", action="store_true", help="give each object of a video a lasting id")
    purpose = "count what crosses it; in pixels or per cent: 50%%,0,50%%,100%%; repeatable"
    add("--count-line", action="append", metavar="X1,Y1,X2,Y2", help=purpose)
    purpose = "count what enters it, and for how long; repeatable"
    add("--zone", action="append", metavar="X1,Y1,X2,Y2,X3,Y3...", help=purpose)
    add("--point", metavar="centre|bottom", help="the point of a box that counts (default: centre)")
    purpose = "for how long a hidden object keeps its id and its stay (default: 4)"
    add("--max-hidden", type=float, metavar="SECONDS", help=purpose)
    add("--join", action="store_true", help="read the videos as the parts of one recording")
    add("--fps", type=float, help="frames a second of a folder of frames (default: seqinfo.ini's)")
    add("--every", type=within(int, 1), default=1, metavar="N", help="use each Nth frame")
    parser.add_device()
    add("--precision", default="auto", help="float32, bfloat16 or float16 (default: the fastest)")
    parser.add_out("predict")
    add("--show", action="store_true", help="also open a window; q closes it")
    add("--record", action="store_true", help="also save the video of a stream or a camera")
    add("--explain", action="store_true", help="also draw the grid, and write a page to explore")
    add("--data", nargs="+", metavar="D", help="for --explain: a dataset with the photos' labels")
    add("--save-labels", metavar="FORMAT", help="also save a dataset: voc, yolo, coco and more")
    add("--csv", metavar="FILE", help="also save a row for each detection, and one for each event")
    add("--counts", metavar="FILE", help="also save how many of each class each photo or frame has")
    parser.add_json()

    # A message may quote any argument, so the parser gets only the names of addresses.
    addresses = Addresses()
    args = parser.parse_args(one_conf_a_flag([named(word, addresses) for word in argv]))
    args.conf = args.conf and dict(args.conf)
    urls = {address.name: url for url, address in addresses.items()}
    for name in urls.keys() - args.sources:
        raise InputError(f"{name}: an address can only be a source; put it before the flags")
    args.sources = [urls.get(source, source) for source in args.sources]
    return args


def named(word: str, addresses: Addresses) -> str:
    flag, sign, value = word.partition("=") if word.startswith("--") else ("", "", word)
    is_address = may_hold_password(value) and not os.path.exists(value)
    return flag + sign + addresses[value].name if is_address else word


def one_conf_a_flag(words: list[str]) -> list[str]:
    """Repeat `--conf` for each of its values, so that a source may still follow them."""
    result: list[str] = []
    for word in words:
        follows = result[-2:-1] == ["--conf"] or "".join(result[-1:]).startswith("--conf=")
        is_value = re.fullmatch(r"[^-].*=[-\d.,]*|\d*\.\d+", word) and not os.path.exists(word)
        result += ["--conf", word] if follows and is_value else [word]
    return result


def threshold(text: str) -> tuple[str, float]:
    name, _, score = text.rpartition("=")
    try:
        return name or "*", float(score)
    except ValueError:
        raise argparse.ArgumentTypeError(f"should be like 0.3 or person=0.5, not {text}") from None


def predict(args: argparse.Namespace) -> int:
    from engine.explain.page import PageWriter
    from engine.predict.detector import FOR_VIDEO, Detector
    from engine.predict.prediction import Prediction
    from engine.predict.sources import find_recording, find_sources, is_photo
    from engine.predict.writers import OutputFolder
    from models.io.find import runs_best
    from utils.window import Window

    tracking = [flag for flag in ("count_line", "zone", "track") if getattr(args, flag)]
    as_frames = bool(tracking) or args.fps is not None
    sources = [find_recording(args.sources)] if args.join else find_sources(args.sources, as_frames)
    only_photos = all(map(is_photo, sources))
    if tracking and only_photos:
        raise InputError(
            f"--{tracking[0].replace('_', '-')} needs a video, a folder of frames, a stream or "
            "a camera, and there are only photos"
        )
    if args.every > 1 and only_photos:
        say("warning: --every has no effect on photos; with --fps, a folder of them is a video")
    if args.fps and only_photos:
        say("warning: --fps has no effect on single photos; give the folder of frames")
    has_pages = args.explain and any(map(is_photo, sources))
    if args.data and not has_pages:
        say("warning: --data has no effect; it is for the pages that --explain writes of photos")

    if args.save_labels is not None:  # checked now, before --csv is opened
        from data.formats.recognise import WRITERS
        from engine.predict.prelabels import Prelabels

        choose("--save-labels", args.save_labels, WRITERS)

    bundled = FOR_VIDEO if not only_photos else "voc-paper" if args.explain else "voc"
    weights = next(iter(runs_best()), bundled) if args.weights is None else args.weights
    keywords = {flag: getattr(args, flag) for flag in DETECTOR_FLAGS}
    with garbage_collection_paused():  # importing torch makes many objects, and no garbage
        detector = Detector.load(weights, args.device, **keywords)
        gc.freeze()
    conf = detector.thresholds.text(detector.classes)
    say(f"weights: {shown(detector.path)}, device: {detector.backend}, conf: {conf}")
    pages = PageWriter(detector, args.data) if has_pages else None
    out = OutputFolder(output_folder(args.out, "predict"))
    prelabels = (
        Prelabels(args.save_labels, detector.classes, out.path) if args.save_labels else None
    )
    window = Window(args.show)
    prediction = Prediction(
        detector,
        out,
        window,
        args.json,
        args.explain,
        prelabels,
        args.every,
        args.record,
        args.show,
        pages,
    )
    return 2 if prediction.run(sources) else 0


if __name__ == "__main__":
    run(main)
