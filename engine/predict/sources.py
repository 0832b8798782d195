"""What the names on `predict.py`'s command line stand for."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from data.reading.files import Files
from utils import images
from utils.files import shown
from utils.messages import InputError
from utils.video.names import ADDRESS, SCHEMES, SUFFIXES, without_password

Source = Path | str | int  # a file, a stream's address or a camera's number
KNOWN = {*images.SUFFIXES, *SUFFIXES}


def find_sources(names: Sequence[str]) -> list[Source]:
    """Files, the images and videos under folders, what globs match, streams and cameras."""
    sources: list[Source] = []
    for name in names:
        found = _find(name)
        if not found and len(names) == 1:
            fault = "holds no images or videos" if os.path.isdir(name) else "no such file or folder"
            raise InputError(f"{name}: {fault}")
        sources += found or [Path(name)]  # which fails in its turn, after which the rest are done
    return list(dict.fromkeys(sources))


def is_photo(source: Source) -> bool:
    # TypeScript shares .ts with MPEG, so such a file is a video only when it is named.
    return isinstance(source, Path) and source.suffix.lower() not in {*SUFFIXES, ".ts"}


def _find(name: str) -> list[Source]:
    if address := ADDRESS.fullmatch(name):
        scheme, public = address[1].lower(), without_password(name)
        if scheme not in SCHEMES:
            raise InputError(
                f"{public}: a stream's address starts with rtsp://, http:// or https://"
            )
        if os.path.splitext(public)[1].lower() in images.SUFFIXES:
            raise InputError(f"{public}: is a photo, not a stream; download it first")
        return [f"{scheme}://{address[2]}"]
    if os.path.isdir(name):
        return [Path(shown(path)) for path in Files().below(os.path.abspath(name), *KNOWN)]
    if os.path.exists(name):
        return [Path(name)]
    if name.isdecimal():
        return [int(name)]
    # Windows' shells leave globs to the program.
    matches = map(Path, sorted(glob.glob(os.path.expanduser(name), recursive=True)))
    return [path for path in matches if path.suffix.lower() in KNOWN]
