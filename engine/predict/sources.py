"""What a source stands for, and reading its photos or frames in order."""

import glob
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from data.formats.common.files import Files
from engine.predict.result import Origin
from utils import images
from utils.files import PathLike, natural_order, shown
from utils.messages import InputError, count, first_few, flag, say
from utils.prefetch import one_ahead
from utils.video.frames import USUAL_RATE, Video
from utils.video.joined import Joined
from utils.video.names import ADDRESS, SCHEMES, SUFFIXES, Address, Addresses, may_hold_password
from utils.video.pictures import FrameFolder, stated_rate


@dataclass(frozen=True)
class Frames:
    """A folder's images, taken as one video."""

    folder: Path
    paths: tuple[Path, ...]

    def __str__(self) -> str:
        return str(self.folder)


@dataclass(frozen=True)
class Recording:
    """Videos that are read as one, in this order."""

    parts: tuple[Path | Frames, ...]

    def __str__(self) -> str:
        return f"{self.parts[0]} and {len(self.parts) - 1} more"


class Reading(NamedTuple):
    """How sources become videos."""

    every: int
    as_frames: bool  # a folder of images is a video
    fps: float | None  # of images, which have no times
    needs_times: bool  # counts depend on them, so a folder's rate is not guessed


Source = Path | Frames | Recording | Address | int  # an int is a camera's number
Prepare = Callable[[Any, Origin], Any]  # what is done to each image, if possible one image ahead
Clip = Generator[Any, None, None]  # its results; an `InputError` for what could not be read
KNOWN = {*images.SUFFIXES, *SUFFIXES}
VIDEOS = {*SUFFIXES, ".ts"}  # TypeScript shares .ts with MPEG, so it is a video only when named
HOW_AN_ADDRESS_STARTS = "a stream's address starts with rtsp://, http:// or https://"


def find_sources(names: Sequence[PathLike], as_frames: bool = False) -> list[Source]:
    """Files, the images and videos under folders, what globs match, streams and cameras.

    With `as_frames`, each folder that holds images and no videos is one video.
    """
    sources: list[Source] = []
    addresses = Addresses()
    for name in names:
        found = _find(name, as_frames, addresses)
        if not found and len(names) == 1:
            fault = "holds no images or videos" if os.path.isdir(name) else "no such file or folder"
            raise InputError(fault, name)
        sources += found or [Path(name)]  # which fails in its turn, after which the rest are done
    return list(dict.fromkeys(sources))


def find_recording(names: Sequence[PathLike]) -> Source:
    """For `--join`: the videos in the order given, a folder's or a glob's in natural order."""

    def order(source: Source) -> list[int | str]:
        return natural_order(str(source))

    parts: list[Path | Frames] = []
    for name in names:
        for source in sorted(find_sources([name], as_frames=True), key=order):
            if is_photo(source) or not isinstance(source, Path | Frames):
                raise InputError(
                    f"{flag('join')} takes only video files and folders of frames", source
                )
            parts.append(source)
    if len(parts) == 1:
        say(f"warning: {flag('join')} has no effect, as there is only one video")
        return parts[0]
    if parts != sorted(parts, key=order):  # as when a shell puts 10.mp4 before 2.mp4
        given = first_few(list(map(str, parts)))
        say(f"warning: the videos are joined as given, not in the order of their names: {given}")
    return Recording(tuple(parts))


def is_encoded(source: Any) -> bool:
    """Whether it is an image file's bytes, or such a file, open."""
    is_file = hasattr(source, "read") and not isinstance(source, cv2.VideoCapture)
    return is_file or isinstance(source, bytes | bytearray | memoryview)


def is_photo(source: Any) -> bool:
    is_image_file = isinstance(source, Path) and source.suffix.lower() not in VIDEOS
    return is_image_file and not images.is_animated(source)


def needs_stream(name: PathLike) -> bool:
    """Whether it is a video, an address, a folder or a glob."""
    is_glob = not os.path.exists(name) and any(sign in str(name) for sign in "*?")
    is_video = Path(name).suffix.lower() in VIDEOS
    is_address = not os.path.exists(name) and may_hold_password(str(name))
    return is_glob or is_address or is_video or os.path.isdir(name)


def open_source(source: Source, reading: Reading) -> Video:
    if isinstance(source, Recording):
        parts = [partial(open_source, part, reading._replace(every=1)) for part in source.parts]
        return Joined(str(source), parts, reading.every)
    if isinstance(source, Frames):
        fps = reading.fps or stated_rate(source.folder)
        if not fps and reading.needs_times:
            cure = f"how many of them make a second, as in {flag('fps', 25)}"
            raise InputError(f"counting needs the times of these frames; say {cure}", source)
        fps = fps or float(USUAL_RATE)
        if not reading.fps:
            say(f"note: {source}: its images are taken as a video of {fps:g} frames a second")
        return FrameFolder(source.folder, source.paths, fps, reading.every)
    from utils.video.live import open_video  # PyAV is slow to import

    video = open_video(source, reading.every)
    if reading.fps:
        say(f"warning: {flag('fps')} has no effect on {video.name}; it is for a folder of frames")
    return video


def read_clips(source: Any, reading: Reading, prepare: Prepare) -> Iterator[tuple[bool, Clip]]:
    """Each video and each run of photos, and whether it is a video."""
    for kind, group in groupby(_members(source, reading.as_frames), _kind):
        if kind == "photos":
            photos = (_photo(path, prepare) for path in group)
            # A caller's generator is drawn only on their own thread, when they ask.
            yield False, photos if isinstance(source, Iterator) else one_ahead(photos)
        elif kind == "images":
            frames = islice(enumerate(group), 0, None, reading.every)
            rate = reading.fps or float(USUAL_RATE)
            step = reading.every / rate
            yield True, (prepare(image, Origin(None, n, n / rate, step)) for n, image in frames)
        else:
            yield from ((True, _video(video, reading, prepare)) for video in group)


def _members(source: Any, as_frames: bool) -> Iterator[Any]:
    if isinstance(source, str | os.PathLike):
        yield from find_sources([source], as_frames)
    elif _kind(source) == "videos" or getattr(source, "ndim", 4) < 4:
        yield source
    elif isinstance(source, Iterable) and not is_encoded(source):
        addresses = Addresses()
        for member in source:
            if isinstance(member, str | os.PathLike):
                yield from _find(member, as_frames, addresses) or [Path(member)]
            else:
                yield member
    else:
        yield source


def _kind(source: Any) -> str:
    if is_photo(source):
        return "photos"
    is_open_video = hasattr(source, "is_live")
    return "videos" if isinstance(source, Source) or is_open_video else "images"


def _photo(path: Path, prepare: Prepare) -> Any:
    try:
        return prepare(path, Origin(str(path)))
    except InputError as error:
        return InputError(error.reason, path)
    except MemoryError:
        return InputError("is too large for the memory that is free", path)


def _video(source: Any, reading: Reading, prepare: Prepare) -> Clip:
    """A video that is given open stays open, and skips frames as it was told to then."""
    try:
        is_name = isinstance(source, Source)
        with closing(open_source(source, reading)) if is_name else nullcontext(source) as video:
            name = video.name.removeprefix("camera ") if video.is_live else video.name
            frames = (
                prepare(frame.pixels, Origin(name, frame.number, frame.time, frame.duration))
                for frame in video
            )
            # A live frame that was fetched ahead would be stale by the time it is used.
            yield from frames if video.is_live else one_ahead(frames)
    except InputError as error:
        yield error


def _find(name: PathLike, as_frames: bool, addresses: Addresses) -> list[Source]:
    if isinstance(name, str) and (address := ADDRESS.fullmatch(name)):
        scheme = address[1].lower()
        found = addresses[f"{scheme}://{address[2]}"]
        if scheme not in SCHEMES:
            raise InputError(HOW_AN_ADDRESS_STARTS, found)
        if os.path.splitext(re.split("[?#]", name)[0])[1].lower() in images.SUFFIXES:
            raise InputError("is a photo, not a stream; download it first", found)
        return [found]
    if os.path.isdir(name):
        by_suffix = Files().by_suffix(os.path.abspath(name))
        files = _known(name, [shown(path) for paths in by_suffix.values() for path in paths])
        return _as_frames(files) if as_frames else [*files]
    if os.path.exists(name):
        return [Path(name)]
    if isinstance(name, str) and name.isdecimal():
        return [int(name)]
    # Windows' shells leave globs to the program.
    matches = glob.glob(os.path.expanduser(name), recursive=True)
    if not matches and may_hold_password(str(name)):
        raise InputError(f"is no file, and {HOW_AN_ADDRESS_STARTS}", addresses[str(name)])
    return [*_known(name, [path for path in matches if not os.path.isdir(path)])]


def _as_frames(files: list[Path]) -> list[Source]:
    sources: list[Source] = []
    for folder, group in groupby(sorted(files, key=lambda p: p.parent), lambda p: p.parent):
        paths = tuple(group)
        is_video = len(paths) > 1 and all(map(is_photo, paths))
        sources += [Frames(folder, paths)] if is_video else paths
    return sources


def _known(name: PathLike, files: list[str]) -> list[Path]:
    """The images and videos among `files`. The others are counted."""
    paths = list(map(Path, sorted(files)))
    skipped = [path.suffix.lower() or path.name for path in paths]
    skipped = [suffix for suffix in skipped if suffix not in KNOWN]
    if 0 < len(skipped) < len(paths):
        kinds = first_few(sorted(set(skipped)))
        say(f"note: {name}: skipped {count(len(skipped), 'file')} of other kinds ({kinds})")
    return [path for path in paths if path.suffix.lower() in KNOWN]
