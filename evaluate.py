"""Score weights or result files against labels: python evaluate.py --data VOC2007 --split test"""

import json
from pathlib import Path

from utils.cli import Parser, recipe_from, run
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
    add("--metric", choices=["voc07", "voc12", "coco"], default="voc07", help="default: voc07")
    parser.add_recipe()
    parser.add_device()
    parser.add_out("evaluate")
    parser.add_json()
    args = parser.parse_args(argv)
    if args.weights and args.detections:
        parser.error("give --weights or --detections, not both")
    recipe = recipe_from(args)

    from engine.evaluate.scoring import from_files, from_weights
    from utils.metrics import mean_ap

    if args.detections:
        evaluation = from_files(args.detections, args.split, recipe)
    else:
        evaluation = from_weights(args.weights, args.cfg, args.split, recipe)
    ap = evaluation.ap(args.metric)
    if args.json:
        by_name = dict(zip(evaluation.images.classes, ap, strict=True))
        print(json.dumps({"metric": args.metric, "map": mean_ap(ap), "ap": by_name}), flush=True)
    say(evaluation.table(args.metric, ap))
    out = output_folder(args.out, "evaluate")
    evaluation.save(out, args.metric, ap, results=not args.detections)
    say(f"report: {out / 'report.html'}")
    return 0


if __name__ == "__main__":
    run(main)
