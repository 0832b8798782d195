"""Score weights or result files against labels: python evaluate.py --data VOC2007 --split test"""

import json
from pathlib import Path

from configs.keys import METRICS, evaluate_keys
from tools.cli import KEY_FLAGS, Parser, changes_from, run
from utils.files import output_folder, refuse_if_taken
from utils.messages import say


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    parser.add_data()
    add("--split", help="default: the run's own validation images, else val; `all` is every split")
    add("--limit", type=int, metavar="N", help="score a stable sample of N images")
    parser.add_weights()
    add(
        "--detections",
        type=Path,
        metavar="DIR|FILE",
        help="score result files instead: predict.py's --csv or --json, comp4_det_*.txt, "
        "<image>.txt or COCO's JSON",
    )
    purpose = "photos with none of the classes and no labels, in which to count false alarms"
    add("--background", nargs="+", metavar="FOLDER", help=purpose)
    add("--metric", choices=METRICS, help="default: voc07")
    add("--conf", type=float, help="for precision and recall (default: the weights' own)")
    add("--flip", action="store_true", help="also detect in the mirror image, and merge the two")
    parser.add_size()
    parser.add_recipe()
    parser.add_device()
    parser.add_out("evaluate")
    parser.add_json()
    args = parser.parse_args(argv)
    key_flags = *KEY_FLAGS, "background", "cfg", "metric"
    keys = changes_from(args, evaluate_keys(bool(args.detections)), key_flags)
    if args.out:
        refuse_if_taken(Path(args.out))

    from engine.evaluate.from_files import save_results
    from engine.evaluate.report import write_report
    from engine.evaluate.scoring import evaluate

    flags = ("weights", "split", "detections", "config", "backbone", "conf", "flip", "size")
    scores = evaluate(**{flag: getattr(args, flag) for flag in flags}, **keys)
    if args.json:
        print(json.dumps(scores.to_dict()), flush=True)
    say(scores.table())
    out = output_folder(args.out, "evaluate")
    if not args.detections:
        save_results(scores.detections, scores.scored, out)
    write_report(scores, out)
    return 0


if __name__ == "__main__":
    run(main)
