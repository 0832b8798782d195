"""Random numbers that depend only on the seed, the epoch and an image's place in the epoch.

Nothing is carried from one draw to the next, so a resumed run repeats an unbroken one, and two
processes see between them what one would.
"""

import math
import zlib
from typing import NamedTuple

import numpy as np


class BatchRng(NamedTuple):
    """The random numbers of a run of places in one epoch."""

    seed: int
    epoch: int
    start: int  # the first image's place
    number: int  # of places
    each: int = 1  # images a place, where a loader makes several out of one

    def uniform(self, purpose: str, *shape: int) -> np.ndarray:
        """[images, *shape] in 0..1. Each `purpose` is a stream of its own."""
        stream = np.random.PCG64([self.seed, self.epoch, zlib.crc32(purpose.encode())])
        stream.advance(self.start * self.each * math.prod(shape))
        return np.random.Generator(stream).random((self.number * self.each, *shape))

    def within(self, limit: float, purpose: str, *shape: int) -> np.ndarray:
        """[images, *shape] in −limit..limit."""
        return limit * (2 * self.uniform(purpose, *shape) - 1)

    def integers(self, below: int, purpose: str, *shape: int) -> np.ndarray:
        return (self.uniform(purpose, *shape) * below).astype(np.int64)
