"""Reading text, and writing files so that a crash or an odd name loses nothing."""

import hashlib
import itertools
import json
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs
import yaml

from utils.messages import InputError

PathLike = str | os.PathLike[str]
RUNS = Path("runs")
YAML_LIMIT = 2_000_000
UNFINISHED = re.compile(r"\.partial-\w{8}")  # the name of a `scratch_folder`

# Control letters, line ends, bytes that are not UTF-8, and a % that would be taken for an escape.
NOT_ON_A_LINE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]|%(?=[0-9a-fA-F]{2})")
# Also what a path acts on, what Windows trims from a name's end, and its names for devices.
UNSAFE = re.compile(
    NOT_ON_A_LINE.pattern + r'|[<>:"/\\|?*]|[. ]\Z|\A(?=(?i:con|prn|aux|nul|com\d|lpt\d)(\.|\Z)).'
)


def decode_text(raw: bytes, path: PathLike) -> str:
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError("is not UTF-8 text; save it as UTF-8", path) from error


def read_text(path: PathLike) -> str:
    try:
        return decode_text(Path(path).read_bytes(), path)
    except OSError as error:
        raise InputError(str(error.strerror), path) from error


def read_json(path: PathLike) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not valid UTF-8 JSON: {error}", path) from error


def read_yaml(path: PathLike, loader: Any = yaml.SafeLoader) -> Any:
    return parse_yaml(read_text(path), path, loader)


def parse_yaml(text: str, where: PathLike, loader: Any = yaml.SafeLoader) -> Any:
    try:
        if len(text) <= YAML_LIMIT and _expanded_size(yaml.compose(text, loader), {}) <= YAML_LIMIT:
            return yaml.load(text, loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = " ".join(str(error).replace('in "<unicode string>", ', "").split())
        raise InputError(f"is not valid UTF-8 YAML: {reason}", where) from error
    raise InputError(
        f"{where}: is over the limit of {YAML_LIMIT:,} characters of YAML, "
        "counting each alias as what it stands for"
    )


def _expanded_size(node: yaml.Node | None, known: dict[yaml.Node, int]) -> int:
    """An alias is the node that it names, so a few lines can stand for billions of values."""
    if not isinstance(node, yaml.CollectionNode):
        return 1 + len(node.value) if node else 0
    if node not in known:
        is_mapping = isinstance(node, yaml.MappingNode)
        children = itertools.chain.from_iterable(node.value) if is_mapping else node.value
        known[node] = 1 + sum(_expanded_size(child, known) for child in children)
    return known[node]


def write_whole(path: Path, content: bytes | memoryview | str) -> None:
    """Write under a temporary name and rename, so `path` is always the old file or the new."""
    partial = path.with_name(f".{path.name[:32]}.{secrets.token_hex(6)}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        replace_file(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def replace_file(source: Path, target: Path) -> None:
    """Rename, with patience: Windows refuses while a virus scanner holds either file open."""
    for seconds in (0.05, 0.1, 0.2, 0.4, 0.8):
        try:
            return os.replace(source, target)
        except PermissionError:
            time.sleep(seconds)
    os.replace(source, target)


def refuse_if_taken(out: Path) -> None:
    """The rule for an `--out`: it is new, or a folder with nothing in it but our own leftovers."""
    if out.is_dir() and all(map(UNFINISHED.fullmatch, os.listdir(out))):
        return
    if os.path.lexists(out):
        fault = "is not empty" if out.is_dir() else "exists"
        raise InputError(f"{out}: {fault}, and nothing is overwritten; give --out a new name")


@contextmanager
def scratch_folder(inside: Path) -> Iterator[Path]:
    """A hidden folder that is deleted at the end, or by the next run if this one is killed."""
    from filelock import FileLock  # slow to import

    inside.mkdir(parents=True, exist_ok=True)
    for lock in inside.glob(".partial-*/yolov1.lock"):
        with suppress(OSError):  # a command that still runs holds its lock
            with FileLock(lock, timeout=0):
                pass
            shutil.rmtree(lock.parent)
    with (
        tempfile.TemporaryDirectory(prefix=".partial-", dir=inside) as hidden,
        FileLock(Path(hidden, "yolov1.lock")),
    ):
        (scratch := Path(hidden, "files")).mkdir()
        yield scratch


@contextmanager
def written_aside(folder: Path) -> Iterator[Path]:
    """What is written into the folder that this gives moves to `folder` once it is all there."""
    with scratch_folder(folder) as aside:
        yield aside
        names = sorted(os.listdir(aside))
        for name in names:
            refuse_if_taken(folder / name)
        for name in names:
            replace_file(aside / name, folder / name)


def output_folder(out: PathLike | None, command: str) -> Path:
    """Create and return `out`, or else a new `runs/<command>-<number>`."""
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)
        return Path(out)
    RUNS.mkdir(exist_ok=True)
    number = 1
    while True:
        try:
            (RUNS / f"{command}-{number}").mkdir()
            return RUNS / f"{command}-{number}"
        except FileExistsError:
            number += 1


def cache_folder() -> Path:
    return Path(os.environ.get("YOLOV1_CACHE") or platformdirs.user_cache_dir("yolov1"))


def shown(path: PathLike) -> str:
    """A path for a message: relative if it lies under the working folder."""
    return os.fspath(path).removeprefix(os.path.join(os.getcwd(), ""))


def natural_order(name: str) -> list[int | str]:
    """A key that sorts 2.jpg before 10.jpg."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def safe_name(text: str, most: int = 200) -> str:
    """`text` as one part of a path, in at most `most` bytes, which leaves room for a suffix.

    What a file system would act on is percent-encoded, and `unquote` undoes that. A longer name
    ends in a digest of the whole, so that different names stay different.
    """
    name = percent_encode(text, UNSAFE)
    raw = name.encode()
    if len(raw) <= most:
        return name
    start = raw[: most - 9].decode(errors="ignore")  # drops a letter that was cut in two
    return f"{start}~{hashlib.sha256(raw).hexdigest()[:8]}"


def percent_encode(text: str, pattern: re.Pattern[str] = NOT_ON_A_LINE) -> str:
    """`text` with the letters that `pattern` finds as %XX; by default, so that it fits a line."""

    def encode(match: re.Match[str]) -> str:
        is_raw_byte = "\udc80" <= match[0] <= "\udcff"  # of a file name that is not UTF-8
        raw = match[0].encode(errors="surrogateescape" if is_raw_byte else "surrogatepass")
        return "".join(f"%{byte:02X}" for byte in raw)

    return pattern.sub(encode, text)


def unused_name(stem: str, taken: set[str]) -> str:
    """`stem`, or `stem-2`, `stem-3`, … if taken, ignoring case. Adds the result to `taken`."""
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name
