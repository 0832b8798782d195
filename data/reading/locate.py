"""Finding a dataset by path or by VOC year, unpacking an archive, and downloading VOC."""

import hashlib
import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock

from data.formats.common.files import Files, stamp
from data.formats.common.records import SPLIT
from utils.files import UNFINISHED, PathLike, cache_folder, replace_file, shown
from utils.messages import InputError, first_line, say

DOWNLOADS = Path("datasets")
PARTS = {"VOC2007": ["2007", "2007-test"], "VOC2012": ["2012"]}  # torchvision's names for them
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
DAMAGED = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError)


def find_dataset(name: PathLike) -> Path:
    places = [Path(name).expanduser()]
    if re.fullmatch(r"VOC\d{4}", str(name)):
        homes = (Path(), Path("data"), DOWNLOADS)
        places = [home / kit / name for home in homes for kit in ("", "VOCdevkit")]
    for place in places:
        if any(map(UNFINISHED.fullmatch, place.parts)):
            raise InputError(
                f"--data {name}: is unfinished, as the command that wrote it was stopped"
            )
        if place.exists():
            return place
    if str(name) in PARTS:
        raise InputError(
            f"{name} is not in ., data/ or datasets/; "
            f"get it with: python train.py --data {name} --download"
        )
    raise InputError(f"--data {name}: no such file or folder")


def unpacked(path: str) -> str:
    """For a zip or tar, its copy in the cache; else `path`."""
    if not (path.lower().endswith(ARCHIVES) and Path(path).is_file()):
        return path
    key = hashlib.sha256(ascii(path).encode()).hexdigest()[:16]
    home = cache_folder().absolute() / "archives" / key
    folder = home / "-".join(map(str, stamp(path)[:2]))
    home.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{home}.lock"):
        if not folder.exists():
            shutil.rmtree(home, ignore_errors=True)  # of an earlier version, or a killed run
            (aside := home / "partial").mkdir(parents=True)
            try:
                _extract(path, aside)
                replace_file(aside, folder)
            except (*DAMAGED, RuntimeError) as error:  # the last is zipfile's for a password
                raise InputError(f"can't be unpacked ({first_line(error)})", shown(path)) from error
            finally:
                shutil.rmtree(aside, ignore_errors=True)
    say(f"{shown(path)}: is read from a copy in the cache")
    names, inner = Files().listing(str(folder))
    is_wrapped = not names and len(inner) == 1 and not SPLIT.fullmatch(inner[0].lower())
    return str(folder / inner[0] if is_wrapped else folder)


def _extract(path: str, folder: Path) -> None:
    def refuse_over(size: int) -> None:
        if size > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"{shown(path)}: unpacks to {size / 1e9:,.1f} GB, and the cache's disk has "
                f"{free / 1e9:,.1f} GB free; make room, or set YOLOV1_CACHE to another folder"
            )

    if path.lower().endswith(".zip"):
        with zipfile.ZipFile(path) as zipped:
            refuse_over(sum(member.file_size for member in zipped.infolist()))
            zipped.extractall(folder)  # which drops `..` and a leading slash from names
    else:
        with tarfile.open(path) as tarred:
            refuse_over(sum(member.size for member in tarred))
            tarred.extractall(folder, filter="data")  # which refuses what points outside


def download(name: str) -> None:
    """Fetch a VOC year into `datasets/VOCdevkit`, unless it is already at hand."""
    from torchvision.datasets import utils, voc

    try:
        find_dataset(name)
        return
    except InputError as error:
        if name not in PARTS:
            raise InputError(f"--download knows VOC2007 and VOC2012, not {name}") from error

    # Unpacked aside and then moved, so that a broken download never looks like a dataset.
    aside = DOWNLOADS / f".{name}.partial"
    archives = [voc.DATASET_YEAR_DICT[part] for part in PARTS[name]]
    for archive in archives:
        # torchvision up to 0.26 names the old host, which refuses downloads.
        url = archive["url"].replace("http://host.robots.", "https://thor.robots.")
        say(f"downloading {url}")
        try:
            utils.download_and_extract_archive(
                url, DOWNLOADS, aside, archive["filename"], archive["md5"]
            )
        except (OSError, RuntimeError, HTTPException) as error:
            wanted = " and ".join(archive["filename"] for archive in archives)
            raise InputError(
                f"{url}: {first_line(error)}\n"
                f"Get {wanted} from any mirror, put it in {DOWNLOADS}/ and run this again."
            ) from error
    (DOWNLOADS / "VOCdevkit").mkdir(exist_ok=True)
    replace_file(aside / "VOCdevkit" / name, DOWNLOADS / "VOCdevkit" / name)
    (aside / "VOCdevkit").rmdir()
    aside.rmdir()
