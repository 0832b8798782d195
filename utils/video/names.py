"""Telling videos by their names, and showing an address without its password."""

import re

SUFFIXES = {".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".3gp"}
SUFFIXES |= {".mts", ".m2ts", ".flv"}
SCHEMES = ("rtsp", "rtsps", "http", "https")
ADDRESS = re.compile(r"([a-zA-Z][a-zA-Z0-9+]+)://(.*)", re.DOTALL)
SECRET_VALUE = re.compile(r"(?i)(pass\w*|pwd?|token|key|secret|auth\w*)=[^&]*")


def without_password(address: str) -> str:
    """Also without the user and the query, and with a password in the path starred out."""
    scheme, _, rest = address.partition("://")
    # A password may hold any of @ / ? #, so what comes before the last @ goes, whatever it is.
    _, _, rest = SECRET_VALUE.sub(r"\1=***", rest).rpartition("@")
    if "@" in address and re.search(r"\A[^/]*:(?!\d+(/|\Z))", rest):
        rest = "***"  # the password itself looked like `key=…`, and took the @ with it
    return f"{scheme}://{rest.partition('?')[0]}"
