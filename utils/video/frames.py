"""What every kind of video gives. This needs no PyAV, which is slow to import."""

from collections.abc import Iterator
from fractions import Fraction
from numbers import Real
from typing import NamedTuple, Protocol

import numpy as np

USUAL_RATE = Fraction(30)  # frames a second, for a video that states none
RATES = "0.001 to 1000 frames a second"


def is_rate(value: object) -> bool:
    return isinstance(value, Real) and 0.001 <= float(value) <= 1000


class Frame(NamedTuple):
    """One picture of a video."""

    pixels: np.ndarray  # uint8 [H, W, 3], upright
    time: float  # seconds from the start
    duration: float
    number: int = 0  # from 0; frames that were skipped count too


class Video(Protocol):
    """A file, a stream or a camera."""

    name: str  # for messages: it has no password
    is_live: bool
    rate: Fraction  # frames that it gives a second, on average
    length: int | None  # frames, as far as that is known

    def __iter__(self) -> Iterator[Frame]: ...

    def close(self) -> None: ...
