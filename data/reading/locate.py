"""Finding a dataset by path or by VOC year, and downloading VOC."""

import re
from http.client import HTTPException
from pathlib import Path

from utils.files import UNFINISHED, PathLike, replace_file
from utils.messages import InputError, first_line, say

DOWNLOADS = Path("datasets")
PARTS = {"VOC2007": ["2007", "2007-test"], "VOC2012": ["2012"]}  # torchvision's names for them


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
