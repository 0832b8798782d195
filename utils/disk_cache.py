"""Files in the user's cache folder. One that is missing, damaged or unwritable only costs time."""

import hashlib
import os
import shutil
import time
import zlib
from contextlib import suppress
from pathlib import Path

from utils.files import cache_folder, write_whole

RESERVE = 2e9  # bytes of the disk that the files leave free, for checkpoints
STARTED = time.time() - 2  # some file systems round times down


class DiskCache:
    """Keeps a subfolder under `limit` bytes by deleting the least recently used files.

    Those used since this process started stay, so a dataset over the limit keeps its first part.
    Otherwise each new file would push out one that the next run is about to need.
    """

    def __init__(self, name: str, limit: float) -> None:
        self.folder, self.limit = cache_folder() / name, limit
        self._newest_first: list[tuple[int, Path]] | None = None  # listed when needed

    def file(self, key: bytes) -> Path:
        """`key` is all that the content is made from."""
        return self.folder / f"{hashlib.sha256(key).hexdigest()[:24]}.bin"

    def read(self, file: Path) -> bytes | None:
        content = b""
        with suppress(OSError):
            content = file.read_bytes()
            os.utime(file)  # marks it as used
        return content[8:] if content[:8] == _checksum(memoryview(content)[8:]) else None

    def write(self, file: Path, content: bytes) -> None:
        content = _checksum(content) + content
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            if self._make_room(len(content)):
                write_whole(file, content)
                self._bytes += len(content)

    def _make_room(self, size: int) -> bool:
        if self._newest_first is None:
            found = [(path.stat(), path) for path in self.folder.rglob("*.*")]
            found.sort(key=lambda each: -each[0].st_mtime)
            self._newest_first = [(status.st_size, path) for status, path in found]
            self._bytes = sum(size for size, _ in self._newest_first)
        while size > min(self.limit - self._bytes, shutil.disk_usage(self.folder).free - RESERVE):
            if not self._newest_first:
                return False
            freed, path = self._newest_first.pop()
            with suppress(OSError):
                if path.stat().st_mtime < STARTED:
                    path.unlink()
                    self._bytes -= freed
        return True


def _checksum(content: bytes | memoryview) -> bytes:
    return b"%08x" % zlib.crc32(content)
