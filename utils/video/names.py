"""Telling videos by their names, and showing an address without its secrets."""

import re
from dataclasses import dataclass, field

SUFFIXES = {".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".3gp"}
SUFFIXES |= {".mts", ".m2ts", ".flv", ".asf", ".ogv", ".vob", ".mxf", ".dav"}
SUFFIXES |= {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}  # with no container
SCHEMES = ("rtsp", "rtsps", "http", "https")
ADDRESS = re.compile(r"([a-zA-Z][a-zA-Z0-9+]+)://(.*)", re.DOTALL)

SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+]+://|(?i:rtsp|http)[sS]?(:/*|/+)")  # also mistyped
HOST = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d+)?")


@dataclass(frozen=True)
class Address:
    """Where a stream or a file on a server is. As text, it is only its `name`."""

    url: str = field(repr=False)
    name: str

    def __str__(self) -> str:
        return self.name


class Addresses(dict[str, Address]):
    """By their URLs. Those that would have one name are numbered: `rtsp://camera (2)`."""

    def __missing__(self, url: str) -> Address:
        name = without_password(url)
        number = 1 + sum(without_password(other) == name for other in self)
        self[url] = Address(url, f"{name} ({number})" if number > 1 else name)
        return self[url]


def may_hold_password(text: str) -> bool:
    """Whether `text` is an address, or looks like a mistyped one."""
    return bool(SCHEME.match(text) or re.search(r"://|:[^\\/].*@|\?.*=", text, re.DOTALL))


def without_password(address: str) -> str:
    """The scheme, the host and the port.

    Cameras take passwords and tokens before the host, anywhere in the path and in the query, so
    the name is built from what is known to be safe.
    """
    scheme = match[0] if (match := SCHEME.match(address)) else ""
    authority, *rest = re.split(r"(?=[/?#])", address[len(scheme) :], maxsplit=1)
    host, path = authority.rpartition("@")[2], "".join(rest)
    # In `me:12/34@camera`, what looks like a host and a path is a user and a password.
    if not HOST.fullmatch(host) or (":" in authority and "@" in path):
        return f"{scheme}***"
    return scheme + host
