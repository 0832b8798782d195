"""A photo's bytes without what a camera says about the place, the time and the photographer.

Pillow would encode a JPEG's pixels again, and libraries for EXIF leave XMP, IPTC and the pictures
that phones append. So the parts that are needed to show the photo are copied, and no others.
"""

import re
import struct
import zlib

from PIL import ExifTags, Image

JPEG, PNG = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"
# In coded data, 0xFF is followed by 0 or a restart marker. Anything else starts a segment.
MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
END, SCAN, COMMENT = 0xD9, 0xDA, 0xFE
# The application segments that say how to take the colours.
KEPT_SEGMENTS = {0xE0: b"JFIF\0", 0xE2: b"ICC_PROFILE\0", 0xEE: b"Adobe"}
KEPT_CHUNKS = b"IHDR PLTE IDAT IEND tRNS iCCP sRGB gAMA cHRM cICP sBIT".split()


def without_metadata(content: bytes, orientation: int = 1) -> bytes:
    """A JPEG or PNG with only its orientation and colour profile. Empty for any other file."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    turn = exif.tobytes() if orientation > 1 else b""
    if content.startswith(JPEG):
        return _jpeg(content, turn)
    return _png(content, turn.removeprefix(b"Exif\0\0")) if content.startswith(PNG) else b""


def _jpeg(content: bytes, exif: bytes) -> bytes:
    parts, at = [JPEG], 2
    while (marker := MARKER.search(content, at)) and (kind := marker[0][1]) != END:
        at = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
        if kind == SCAN:
            at = after.start() if (after := MARKER.search(content, at)) else len(content)
        segment = content[marker.start() : at]
        is_metadata = 0xE0 <= kind <= 0xEF or kind == COMMENT
        if not is_metadata or (
            kind in KEPT_SEGMENTS and segment.startswith(KEPT_SEGMENTS[kind], 4)
        ):
            parts.append(segment)
    if exif:
        after_jfif = 1 + content.startswith(b"JFIF\0", 6)
        parts.insert(after_jfif, b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif)
    return b"".join([*parts, marker[0] if marker else b""])


def _png(content: bytes, exif: bytes) -> bytes:
    parts, at = [PNG], len(PNG)
    while at < len(content):
        end = at + 12 + int.from_bytes(content[at : at + 4])
        if (kind := content[at + 4 : at + 8]) in KEPT_CHUNKS:
            parts.append(content[at:end])
        at = len(content) if kind == b"IEND" else end
    if exif:
        chunk = b"eXIf" + exif
        parts.insert(2, struct.pack(">I", len(exif)) + chunk + struct.pack(">I", zlib.crc32(chunk)))
    return b"".join(parts)
