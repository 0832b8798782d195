"""Train a detector: python train.py --data VOC2012"""

from tools.cli import Parser, changes_from, run


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    parser.add_data(required=False)
    add = parser.add_argument
    add("--download", action="store_true", default=None, help="fetch VOC2007 or VOC2012")
    add("--train-split", metavar="SPLIT", help="default: train")
    add("--val-data", nargs="+", metavar="D", help="validate on these datasets instead")
    add("--val-split", metavar="SPLIT", help="default: val, or else a 10%% hold-out")
    add("--background", nargs="+", metavar="FOLDER", help="photos that show none of the classes")
    add("--limit", type=int, metavar="N", help="use at most N training and N validation images")
    parser.add_recipe()
    add("--epochs", metavar="N")
    add("--batch-size", metavar="N", help="images a step, over all processes (default: auto)")
    add("--lr", type=float, help="the peak learning rate")
    add("--weights", help="start from a file, a run or a bundled model (default: voc-tiny)")
    parser.add_cfg()
    parser.add_device()
    add("--workers", metavar="N", help="threads or processes that decode images (default: auto)")
    add("--seed", type=int)
    parser.add_out("train")
    add("--resume", nargs="?", const=True, metavar="DIR", help="go on with a run (default: newest)")
    args = parser.parse_args(argv)
    keys = changes_from(args, None, vars(args).keys() - {"set"})

    from engine.train.train import train  # only now, so that --help does not wait for torch

    train(**keys)
    return 0


if __name__ == "__main__":
    run(main)
