"""Fetching pretrained weights, and failing within seconds where there is no network."""

import hashlib
import os

import huggingface_hub as hub

from utils.files import cache_folder
from utils.messages import InputError, say

FILE = "model.safetensors"


def fetch(repository: str) -> str:
    """The path of a model hub repository's weights, which are downloaded once."""
    by_hand = cache_folder() / f"{repository.replace('/', '--')}.safetensors"
    cached = str(by_hand) if by_hand.is_file() else hub.try_to_load_from_cache(repository, FILE)
    if isinstance(cached, str):
        return cached
    timeout = float(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 5)  # the hub's own setting
    try:
        # One short request first: the download itself would retry for most of a minute.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, FILE), timeout=timeout)
        say(f"downloading {repository}")
        return hub.hf_hub_download(repository, FILE)
    except Exception as error:  # each HTTP library under the hub's client has its own errors
        raise InputError(
            f"could not download {repository} from the model hub ({type(error).__name__}).\n"
            f"Get its {FILE} on another machine and save it as {by_hand}, "
            "or train with --set pretrained=FILE"
        ) from error


def checksum(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
