"""Score weights or result files against labels: python evaluate.py --data VOC2007 --split test"""

import json
from pathlib import Path

from configs.recipes import parse_settings
from utils.cli import Parser, run
from utils.files import output_folder
from utils.messages import say


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    parser.add_data()
    add("--split", help="default: val; `all` is every split")
    add("--limit", type=int, metavar="N", help="score a stable sample of N images")
    parser.add_weights()
    add("--detections", type=Path, metavar="DIR", help="score comp4_det_*.txt files instead")
    add("--metric", choices=["voc07", "voc12", "coco"], help="default: voc07")
    parser.add_recipe()
    parser.add_device()
    parser.add_out("evaluate")
    parser.add_json()
    args = parser.parse_args(argv)
    if args.weights and args.detections:
        parser.error("give --weights or --detections, not both")
    flags = {key: getattr(args, key) for key in ("classes", "limit", "device", "cfg", "metric")}
    keys = parse_settings(args.set) | {key: value for key, value in flags.items() if value}

    from engine.evaluate.scoring import evaluate

    scores = evaluate(
        args.weights, args.data, args.split, detections=args.detections, config=args.config, **keys
    )
    if args.json:
        print(json.dumps({"metric": scores.metric, "map": scores.map, "ap": scores.ap}), flush=True)
    say(scores.table())
    out = output_folder(args.out, "evaluate")
    scores.save(out, results=not args.detections)
    say(f"report: {out / 'report.html'}")
    return 0


if __name__ == "__main__":
    run(main)
