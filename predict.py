"""Find objects in images, folders, videos or a camera: python predict.py img.jpg"""

from utils.cli import LABEL_FORMATS, Parser, run, within
from utils.files import output_folder, shown
from utils.messages import say


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="a file, folder, glob or camera's number")
    parser.add_weights()
    add("--conf", type=within(float, 0, 1), default=0.25, help="the lowest score (default: 0.25)")
    add("--iou", type=within(float, 0, 1), default=0.5, help="for NMS (default: 0.5)")
    parser.add_device()
    parser.add_out("predict")
    add("--show", action="store_true", help="also open a window; q closes it")
    add("--explain", action="store_true", help="also draw the grid, all boxes and the class map")
    add("--save-labels", choices=LABEL_FORMATS, help="also save the detections as a dataset")
    parser.add_json()
    args = parser.parse_args(argv)

    from engine.device import describe
    from engine.predict.detector import Detector
    from engine.predict.prediction import Prediction, find_sources
    from utils.window import Window

    sources = find_sources(args.sources)
    detector = Detector.load(args.weights, args.device, conf=args.conf, iou=args.iou, cfg=args.cfg)
    say(f"weights: {shown(detector.path)}, device: {describe(detector.device)}")
    out = output_folder(args.out, "predict")
    prediction = Prediction(detector, out, Window(args.show), args.json, args.explain)
    failed = prediction.run(sources)
    if args.save_labels:
        prediction.save_labels(args.save_labels)
    return 2 if failed else 0


if __name__ == "__main__":
    run(main)
