"""A dataset in a zip or tar is read from a copy in the cache folder."""

import hashlib
import lzma
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from filelock import FileLock

from data.formats.common.files import Files, stamp
from data.formats.common.records import SPLIT
from utils.files import cache_folder, shown
from utils.messages import InputError, first_line, say

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
LIMIT = 20e9  # bytes for all the copies together, unless those in use need more
BLOCK = 4096  # what even an empty member takes on the disk
FAULTS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)

# A run reads photos until it ends, so until then it holds a lock in each copy that it opened.
_in_use: dict[Path, Any] = {}


class Member(NamedTuple):
    """A file or a link in an archive."""

    name: str
    size: int
    open: Callable[[], IO[bytes] | None]
    link: str = ""  # its target, from the top of the archive


def unpacked(path: str) -> str:
    """For a zip or tar, its copy in the cache; else `path`."""
    if not (path.lower().endswith(SUFFIXES) and Path(path).is_file()):
        return path
    source, version = (
        hashlib.sha256(ascii(key).encode()).hexdigest()[:8] for key in (path, stamp(path))
    )
    copy = cache_folder().absolute() / "archives" / f"{source}-{version}"
    copy.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(copy.parent / "lock"):
        if not (copy / "used").exists():
            try:
                _unpack(path, copy)
            except BaseException:
                shutil.rmtree(copy, ignore_errors=True)
                raise
        (copy / "used").touch()
        if copy not in _in_use:
            _in_use[copy] = FileLock(copy / f"{os.getpid()}.lock").acquire()
    say(f"{shown(path)}: is read from a copy in the cache")
    names, inner = Files().listing(folder := str(copy / "files"))
    is_wrapped = not names and len(inner) == 1 and not SPLIT.fullmatch(inner[0].lower())
    return os.path.join(folder, inner[0]) if is_wrapped else folder


def _unpack(path: str, copy: Path) -> None:
    """Nothing is written or deleted before the whole archive is known to fit."""
    sizes = {other: _size(other) for other in copy.parent.iterdir() if other.is_dir()}
    idle = sorted(filter(_is_idle, sizes), key=lambda other: stamp(str(other / "used"))[1])
    free = shutil.disk_usage(copy.parent).free
    room, needed, members = free + sum(sizes[other] for other in idle), 0, []
    try:
        with ExitStack() as stack:
            for member in (_zipped if path.lower().endswith(".zip") else _tarred)(path, stack):
                members.append(member)
                if (needed := needed + member.size + BLOCK) > room:
                    raise InputError(
                        f"{shown(path)}: unpacks to more than the {room / 1e6:,.0f} MB that the "
                        "cache's disk has free; make room, or set YOLOV1_CACHE to another folder"
                    )
            excess = needed - min(free, LIMIT - sum(sizes.values()))
            outdated = [other for other in idle if other.name[:8] == copy.name[:8]]
            for other in dict.fromkeys(outdated + idle):
                if excess > 0 or other in outdated or not (other / "used").exists():
                    (other / "used").unlink(missing_ok=True)  # first, in case this is stopped
                    shutil.rmtree(other, ignore_errors=True)
                    excess -= sizes[other]
            _write(members, copy / "files")
    except InputError:
        raise
    except (*FAULTS, RuntimeError, OSError, ValueError) as error:  # such as for a password
        raise InputError(f"can't be unpacked ({first_line(error)})", shown(path)) from error


def _size(copy: Path) -> int:
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(copy) for name in names)
    return sum(os.lstat(path).st_size + BLOCK for path in paths)


def _is_idle(copy: Path) -> bool:
    try:
        for lock in copy.glob("*.lock"):
            with FileLock(lock, timeout=0):
                pass
    except OSError:
        return False
    return True


def _zipped(path: str, stack: ExitStack) -> Iterator[Member]:
    archive = stack.enter_context(zipfile.ZipFile(path))
    for member in archive.infolist():
        name = member.filename
        if not member.flag_bits & 0x800:  # macOS writes UTF-8 without the flag that says so
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        if not name.endswith(("/", "\\")):
            yield Member(name, member.file_size, partial(archive.open, member))


def _tarred(path: str, stack: ExitStack) -> Iterator[Member]:
    archive: Any = stack.enter_context(tarfile.TarFile.open(path))
    for member in archive:
        start = os.path.dirname(member.name) if member.issym() else ""
        link = member.linkname and os.path.normpath(os.path.join(start, member.linkname))
        if link.partition(os.sep)[0] == ".." or link.startswith(os.sep):
            raise tarfile.TarError(f"{member.name} is a link to outside the archive")
        # tar stores a file that it is given twice as a link to itself.
        if member.isfile() or link not in ("", os.path.normpath(member.name)):
            yield Member(member.name, member.size, partial(archive.extractfile, member), link)
    # tarfile takes a header that is cut or damaged for the end, which is blocks of zeros.
    is_whole = archive.fileobj.tell() - archive.offset == tarfile.BLOCKSIZE
    if not is_whole or archive.fileobj.read(2**20).strip(b"\0"):
        raise tarfile.TarError("it is cut short or damaged")


def _write(members: list[Member], folder: Path) -> None:
    """In place of `extractall`, which keeps backslashes, and has no filter before Python 3.11.4."""

    def inside(name: str) -> Path:
        parts = (os.path.splitdrive(part)[1] for part in re.split(r"[/\\]", name))
        return folder.joinpath(*(part for part in parts if part != ".."))

    folder.mkdir(parents=True)
    for member in sorted(members, key=lambda member: member.link != ""):
        (target := inside(member.name)).parent.mkdir(parents=True, exist_ok=True)
        if member.link:  # on Windows, only hard links need no special rights
            (os.link if inside(member.link).is_file() else os.symlink)(inside(member.link), target)
        elif content := member.open():
            with content, target.open("wb") as file:
                shutil.copyfileobj(content, file)
