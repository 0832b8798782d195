"""Fetching pretrained weights, and failing within seconds where there is no network."""

import hashlib
import os

import huggingface_hub as hub

from utils.files import cache_folder
from utils.messages import InputError, say

FILE = "model.safetensors"
# The commits whose weights the bundled models were trained on.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
}


def fetch(repository: str) -> str:
    """The path of a model hub repository's weights, which are downloaded once."""
    by_hand = cache_folder() / f"{repository.replace('/', '--')}.safetensors"
    if by_hand.is_file():
        return str(by_hand)
    pinned = REVISIONS.get(repository, "main")
    for revision in dict.fromkeys([pinned, "main"]):  # a mirror may serve only `main`
        try:
            return _download(repository, revision)
        except Exception as error:  # each HTTP library under the hub's client has its own errors
            failure = error
    raise InputError(
        f"could not download {repository} from the model hub ({type(failure).__name__}).\n"
        f"Get the {FILE} of its revision {pinned} on another machine and save it as {by_hand}, "
        "or train with --set pretrained=FILE. --weights voc-tiny needs no download."
    ) from failure


def _download(repository: str, revision: str) -> str:
    if isinstance(cached := hub.try_to_load_from_cache(repository, FILE, revision=revision), str):
        return cached
    timeout = float(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 5)  # the hub's own setting
    # One short request first: the download itself would retry for most of a minute.
    hub.get_hf_file_metadata(hub.hf_hub_url(repository, FILE, revision=revision), timeout=timeout)
    say(f"downloading {repository}")
    return hub.hf_hub_download(repository, FILE, revision=revision)


def checksum(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
