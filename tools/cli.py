"""What the commands share: common flags, and turning a user's mistake into one line."""

import argparse
import math
import os
import sys
import warnings
from collections.abc import Callable, Collection
from typing import Any, NoReturn

from configs.keys import only_used
from configs.recipes import parse_settings
from models.io.find import BUNDLED
from utils.memory import is_out_of_memory, reuse_freed_memory
from utils.messages import InputError, first_line, in_command

KEY_FLAGS = ("data", "classes", "limit", "device", "seed")
# GNU's OpenMP counts spins, 300,000 by default; Intel's and LLVM's count milliseconds, 200.
SHORT_SPIN = {"GOMP_SPINCOUNT": "10000", "KMP_BLOCKTIME": "1"}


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
        self.add_argument("--config", metavar="NAME|FILE", help="a recipe, such as voc or paper")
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
            help=f"a weight file, a run folder, or one of the bundled {', '.join(BUNDLED)} "
            "(default: the newest run's best, else voc; for video voc-tiny, and for --explain "
            "voc-paper)",
        )
        self.add_argument(
            "--backbone",
            metavar="FILE.py:NAME",
            help="of weights trained on your own backbone; it is never imported unless named here",
        )
        self.add_cfg()

    def add_cfg(self) -> None:
        self.add_argument("--cfg", metavar="FILE", help="of darknet weights, if not beside them")

    def add_size(self) -> None:
        purpose = "the input's longest side, for weights that take any (default: their own)"
        self.add_argument("--size", type=int, metavar="PIXELS", help=purpose)

    def add_device(self) -> None:
        self.add_argument("--device", help="cuda, cuda:1, mps or cpu (default: the best present)")

    def add_out(self, command: str) -> None:
        self.add_argument("--out", metavar="DIR", help=f"default: a new runs/{command}-N")

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print JSON on standard output")


def changes_from(
    args: argparse.Namespace, keys: Collection[str] | None, flag_keys: Collection[str] = KEY_FLAGS
) -> dict[str, Any]:
    """The keys that `--set` and the flags named `flag_keys` give.

    `keys` are those that the command uses. `--set` warns of any other, while a recipe file,
    which serves every command, may hold them all.
    """
    settings = parse_settings(args.set)
    flags = {key: getattr(args, key) for key in flag_keys if getattr(args, key, None) is not None}
    for key in settings:
        if key in flags:
            flag = "--" + key.replace("_", "-")
            raise InputError(f"--set {key}: {flag} is given too; leave one of them out")
    if keys is not None:
        settings = only_used(settings, keys)
    return settings | flags


def within(kind: type, low: float, high: float = math.inf) -> Callable[[str], float]:
    """An argparse type for a number from `low` to `high`."""

    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise argparse.ArgumentTypeError(f"must be {allowed}, not {text}")
        return kind(text)

    return number


def share_the_cores() -> None:
    """Shorten the time that torch's idle threads spin. OpenMP reads this when torch is imported.

    By default they spin for milliseconds after each operator, on cores that the thread they wait
    for needs whenever other programs are busy too. Not spinning at all is slow on idle cores.
    """
    if not any(name in os.environ for name in ("OMP_WAIT_POLICY", *SHORT_SPIN)):
        os.environ.update(SHORT_SPIN)


def run(command: Callable[[], int], program: str | None = None) -> NoReturn:
    """Run a command and exit with its status; a user's mistake gives 2 and no traceback."""
    Parser.program = program
    in_command.set()
    share_the_cores()
    reuse_freed_memory()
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
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        message = "torch is not installed; without it, only an exported file predicts"
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        message = (
            f"out of memory ({first_line(error):.80}); close other programs, "
            "or try a smaller batch, smaller images or another --device"
        )
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        in_command.clear()
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)
