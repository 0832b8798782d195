"""What the commands share: common flags, and turning a user's mistake into one line."""

import argparse
import math
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterable
from typing import NoReturn

from configs.recipes import load_recipe, parse_settings
from configs.schema import Recipe
from utils.messages import InputError

LABEL_FORMATS = ("voc", "yolo", "coco", "tfrecord")
KEY_FLAGS = ("data", "classes", "limit", "device", "seed")


class Parser(argparse.ArgumentParser):
    """The flags that several commands have, and errors as `InputError`."""

    program: str | None = None  # such as "yolov1 check"; by default, the script's name

    def __init__(self, description: str | None) -> None:
        super().__init__(self.program, description=description)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")

    def add_data(self, required: bool = True) -> None:
        self.add_argument(
            "--data",
            nargs="+",
            required=required,
            metavar="D",
            help="a dataset's folder or label file, or a VOC year such as VOC2012; "
            "several are joined",
        )
        self.add_argument("--classes", metavar="FILE", help="a class JSON: names to ids")

    def add_recipe(self) -> None:
        self.add_argument("--config", metavar="NAME|FILE", help="the recipe (default: default)")
        self.add_argument(
            "--set",
            action="extend",
            nargs="+",
            default=[],
            metavar="KEY=VALUE",
            help="change recipe keys; configs/default.yaml explains them all",
        )

    def add_weights(self) -> None:
        self.add_argument(
            "--weights",
            help="a weight file, a run folder or `voc` (default: the newest run's best, else voc)",
        )
        self.add_cfg()

    def add_cfg(self) -> None:
        self.add_argument("--cfg", metavar="FILE", help="of darknet weights, if not beside them")

    def add_device(self) -> None:
        self.add_argument("--device", help="cuda, cuda:1, mps or cpu (default: the best present)")

    def add_out(self, command: str) -> None:
        self.add_argument("--out", metavar="DIR", help=f"default: a new runs/{command}-N")

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print JSON on standard output")


def recipe_from(args: argparse.Namespace, keys: Collection[str] | None = None) -> Recipe:
    """The recipe that `--config`, `--set` and the flags that are recipe keys make.

    `keys` are those that the command uses. `--set` refuses any other, while a recipe file,
    which serves every command, may hold them all.
    """
    settings = parse_settings(args.set)
    flags = {key: getattr(args, key) for key in KEY_FLAGS if getattr(args, key, None) is not None}
    for key in settings:
        if key in flags:
            raise InputError(f"--set {key}: --{key} is given too; leave one of them out")
    if keys is not None:
        refuse_unused(settings, keys)
    return load_recipe(args.config, settings | flags)


def refuse_unused(given: Iterable[str], keys: Collection[str]) -> None:
    """A key that no recipe has is left to `load_recipe`, which guesses the one meant."""
    for key in given:
        if key in Recipe.model_fields and key not in keys:
            raise InputError(f"{key} has no effect here; the keys that do: {', '.join(keys)}")


def within(kind: type, low: float, high: float = math.inf) -> Callable[[str], float]:
    """An argparse type for a number from `low` to `high`."""

    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise argparse.ArgumentTypeError(f"must be {allowed}, not {text}")
        return kind(text)

    return number


def run(command: Callable[[], int], program: str | None = None) -> NoReturn:
    """Run a command and exit with its status; a user's mistake gives 2 and no traceback."""
    Parser.program = program
    warnings.filterwarnings("ignore", module="PIL")  # we report unusable images ourselves
    try:
        sys.exit(command())
    except BrokenPipeError:  # as in `predict.py --json | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except InputError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except KeyboardInterrupt:
        sys.exit(130)
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)
