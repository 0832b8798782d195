"""The readers' view of the disk. It remembers what they looked at, which keys the label cache."""

import csv
import io
import os
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from lxml import etree

from utils.files import decode_text, read_json, read_text
from utils.memory import cores
from utils.messages import InputError, progress

MAX_LABEL_BYTES = 16 * 2**20
LINK_DEPTH = 6  # deeper than this, a folder that several links lead to is read only once
# Archive debris, and VOC's masks, which have the names of its photos.
SKIPPED = {"__MACOSX", "__pycache__", "SegmentationClass", "SegmentationObject"}

PEEK = 2**16  # bytes that are enough to tell a file's format
JSON_TOKEN = re.compile(r'"([^"\\]*(?:\\.[^"\\]*)*)"?\s*(:?)|[\[\]{}]')
PARSER = etree.XMLParser(
    resolve_entities=False,
    no_network=True,
    remove_comments=True,
    remove_pis=True,
    remove_blank_text=True,
)

Stamp = tuple[int, int, int]


class Listing(NamedTuple):
    """The names in one folder."""

    files: dict[str, None]  # sorted, and quick to search
    folders: list[str]


class Files:
    """Paths are plain absolute strings here: pathlib would double the time that reading takes."""

    def __init__(self) -> None:
        self.stamps: dict[str, Stamp] = {}  # each file that was read
        self.digests: dict[str, int] = {}  # each folder that was listed
        self._listings: dict[str, Listing] = {}
        self._walks: dict[str, dict[str, list[str]]] = {}

    def listing(self, folder: str) -> Listing:
        if folder not in self._listings:
            self.digests[folder] = digest(folder)
            try:
                entries = [entry for entry in os.scandir(folder) if entry.name[0] != "."]
            except (OSError, ValueError):
                entries = []
            folders = {entry.name for entry in entries if _is_folder(entry)}
            names = sorted(entry.name for entry in entries if entry.name not in folders)
            self._listings[folder] = Listing(dict.fromkeys(names), sorted(folders - SKIPPED))
        return self._listings[folder]

    def is_file(self, path: str) -> bool:
        folder, name = os.path.split(path)
        return name in self.listing(folder).files

    def is_folder(self, path: str) -> bool:
        return any(self.listing(path))

    def below(self, root: str, *suffixes: str) -> list[str]:
        """The files at or under `root` that have one of the lower-case `suffixes`, sorted."""
        by_suffix = self.by_suffix(root)
        return sorted(path for suffix in suffixes for path in by_suffix.get(suffix, []))

    def by_suffix(self, root: str) -> dict[str, list[str]]:
        if root not in self._walks:
            self._walks[root] = self._walk(root)
        return self._walks[root]

    def note(self, path: str) -> None:
        """Record that the result depends on this file's content."""
        self.stamps[path] = stamp(path)

    def read(self, path: str, first: int | None = None) -> bytes:
        """A label file of up to 16 MiB, or the `first` bytes of a file of any size."""
        self.note(path)
        if first is None and self.stamps[path][0] > MAX_LABEL_BYTES:
            raise InputError("is over the limit of 16 MiB for one label file", path)
        try:
            with open(path, "rb", buffering=0) as file:
                return file.read(first or -1)
        except OSError as error:
            raise InputError(str(error.strerror), path) from error

    def lines(self, path: str) -> list[tuple[int, str]]:
        """A text file's lines that are not blank, stripped, each with its number."""
        text = decode_text(self.read(path), path)
        if "\0" in text:
            raise InputError("is not UTF-8 text; save it as UTF-8", path)
        return [(n, line.strip()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]

    def peek(self, path: str, first: int = PEEK) -> str:
        """The start of a text file. What can't be decoded is for its reader to report."""
        return self.read(path, first).decode("utf-8-sig", errors="replace")

    def json(self, path: str) -> Any:
        self.note(path)
        return read_json(path)

    def json_keys(self, path: str) -> Iterator[str]:
        """The top-level keys near a JSON file's start; for a list, `[]key` of its entries."""
        opened = ""
        for token in JSON_TOKEN.finditer(self.peek(path)):
            if token[1] is None:
                opened = opened + token[0] if token[0] in "[{" else opened[:-1]
            elif token[2] and opened in ("{", "[{"):
                yield token[1] if opened == "{" else f"[]{token[1]}"

    def table(self, path: str, delimiter: str = ",") -> Iterator[tuple[int, list[str]]]:
        """A CSV file's rows that are not blank, with stripped cells, each with its line number."""
        self.note(path)
        text = io.StringIO(read_text(path), newline="")
        rows = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        try:
            for row in rows:
                if any(cells := [cell.strip() for cell in row]):
                    yield rows.line_num, cells
        except csv.Error as error:
            raise InputError(f"line {rows.line_num}: is not CSV: {error}", path) from error

    def _walk(self, root: str) -> dict[str, list[str]]:
        if os.path.isfile(root):
            return {os.path.splitext(root)[1].lower(): [root]}
        by_suffix: dict[str, list[str]] = {}
        queue: deque[tuple[str, tuple[str, ...]]] = deque([(root, ())])
        seen: set[str] = set()
        while queue:
            folder, above = queue.popleft()
            real = os.path.realpath(folder)  # to notice a link that leads back up
            names, folders = self.listing(folder)
            if real in (seen if len(above) > LINK_DEPTH else above) or (
                above and _is_our_output(folder)
            ):
                continue
            seen.add(real)
            prefix = os.path.join(folder, "")
            for name in names:
                by_suffix.setdefault(name[name.rfind(".") :].lower(), []).append(prefix + name)
            queue.extend((prefix + name, (*above, real)) for name in folders)
        return by_suffix


def read_xml(files: Files, path: str) -> etree._Element:
    try:
        return etree.fromstring(files.read(path), PARSER)
    except etree.XMLSyntaxError as error:
        reason = " ".join(error.msg.split())
        raise InputError(f"is not valid XML ({reason}); fix it, saved as UTF-8", path) from error


def stamp(path: str) -> Stamp:
    """Changes when the file does. `ctime` catches an edit that restores the modification time."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return -1, 0, 0
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def digest(folder: str) -> int:
    """Changes when a name in the folder comes or goes."""
    try:
        return zlib.crc32(os.fsencode("/".join(os.listdir(folder))))
    except (OSError, ValueError):
        return -1


def in_threads(read: Callable[[Any], Any], files: Sequence[Any], title: str) -> list[Any]:
    """What `read` gives for each file. Reading, hashing and decoding release the GIL."""
    pool = ThreadPoolExecutor(min(16, cores()))
    try:
        return list(progress(pool.map(read, files), title, total=len(files)))
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl+C does not wait for the rest


def parent(path: str) -> str:
    return path.rpartition(os.sep)[0]


def stem(path: str) -> str:
    name = path[path.rfind(os.sep) + 1 :]
    return name.rpartition(".")[0] or name


def _is_our_output(folder: str) -> bool:
    """`runs/predict-1` and its like hold pictures that have the names of the photos."""
    return re.search(r"[\\/]runs[\\/][a-z_]+-\d+$", folder) is not None


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that loops
        return False
