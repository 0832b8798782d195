"""What the user is told: errors they can fix, notes and progress, all on standard error."""

import difflib
import importlib
import os
import re
import shlex
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from types import ModuleType
from typing import Any

from tqdm import tqdm

NEAR = 0.7  # difflib's similarity: "plane" is near "aeroplane", and "cap" is not near "cat"
MOST_CHOICES = 100  # that a message lists

in_command = threading.Event()  # set while a command runs, not in a user's own Python program


class InputError(ValueError):
    """A mistake in the user's files or flags. The message names the cause and the cure.

    With a `file`, it reads "file: reason", and a caller that lists files has the two apart.
    """

    def __init__(self, reason: str = "", file: object = None) -> None:
        super().__init__(reason if file is None else f"{file}: {reason}")
        self.reason, self.file = reason, file


def flag(name: str, value: object = None) -> str:
    """For a message: `--count-line 1` in a command, and `count_line=1` in a Python program."""
    word, joint = ("--" + name.replace("_", "-"), " ") if in_command.is_set() else (name, "=")
    return word if value is None else f"{word}{joint}{value}"


def is_main_process() -> bool:
    """False in all but the first of torchrun's processes."""
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    if is_main_process():
        with tqdm.external_write_mode() if sys.stderr.isatty() else nullcontext():
            print(message, file=sys.stderr, flush=True)


def progress(items: Iterable[Any] | None, title: str, **options: Any) -> tqdm:
    """A progress bar on a terminal; in a log file, a line twice a minute."""
    options |= {"leave": False, "disable": not is_main_process()}
    if sys.stderr.isatty():
        return tqdm(items, title, dynamic_ncols=True, **options)
    return _LoggedProgress(
        items, title, mininterval=30, maxinterval=60, delay=30, ncols=0, **options
    )


class _LoggedProgress(tqdm):
    """Prints whole lines, since a log file can't redraw one."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=sys.stderr, flush=True)


def first_few(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + ", …" * (len(names) > most)


def suggestion(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """The end of a message about an unknown name: the one that is near, or else all the choices.

    `otherwise` stands in for a list that would be too long to help.
    """
    names = {choice.casefold(): choice for choice in known}
    near = difflib.get_close_matches(name.casefold(), names, n=1, cutoff=NEAR)
    # Two swapped letters take a short word further than that.
    near = near or [choice for choice in names if sorted(choice) == sorted(name.casefold())]
    if near:
        return f"did you mean {names[near[0]]!r}?"
    return otherwise or f"the choices are {first_few(list(names.values()), MOST_CHOICES)}"


def count(number: int, noun: str) -> str:
    """`count(1, "box")` is "1 box" and `count(1200, "box")` is "1,200 boxes"."""
    plural = "es" if noun.endswith(("s", "x")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def aligned(rows: Iterable[Sequence[object]], least: int = 6) -> str:
    """A table as text: names on the left, and the other columns flush right, `least` wide."""
    cells = [[*map(str, row)] for row in rows]
    first, *widths = (max(least, *map(len, column)) for column in zip(*cells, strict=True))
    lines = ("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells)
    return "\n".join(map(str.rstrip, lines))


def shell_quote(word: object) -> str:
    """One word of a command to be pasted. Windows' cmd knows only double quotes."""
    if sys.platform != "win32":
        return shlex.quote(str(word))
    return str(word) if re.fullmatch(r"[\w+=:./\\-]+", str(word)) else f'"{word}"'


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def import_extra(module: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise InputError(f"{purpose} needs another package: pip install {package}") from error
