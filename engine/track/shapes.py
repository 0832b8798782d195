"""The corners of lines and zones, as users give them: in pixels, or in per cent of the frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from utils.messages import InputError, flag

Shapes = str | Sequence[Any] | np.ndarray | None  # one line's or zone's numbers, or a list of them
FORMS = {
    "count_line": "four numbers of pixels or per cent, like 320,0,320,480 or 50%,0,50%,100%",
    "zone": "three or more corners in pixels or per cent, like 0,0,50%,0,50%,100%",
    "ignore": "a rectangle's two corners or a polygon's, in pixels or per cent, like 0,0,20%,50%",
}


class Shape:
    """From flat numbers, x, y pairs, or text with commas. `keyword` is one of `FORMS`."""

    def __init__(self, given: Any, keyword: str) -> None:
        self._flag, self._is_line, words = flag(keyword), keyword == "count_line", _words(given)
        if keyword == "ignore" and len(words) == 4:
            words = [words[place] for place in (0, 1, 2, 1, 2, 3, 0, 3)]
        try:
            self._numbers = np.reshape([float(word.removesuffix("%")) for word in words], (-1, 2))
        except ValueError:
            self._numbers = np.zeros((0, 2))
        has_its_corners = len(self._numbers) == 2 if self._is_line else len(self._numbers) > 2
        if not (has_its_corners and (np.abs(self._numbers) < 1e6).all()):
            raise InputError(f"{self._flag}: should be {FORMS[keyword]}")
        self._is_share = np.reshape([word.endswith("%") for word in words], (-1, 2))
        if not self._is_share.any():  # else it depends on the frame
            self._refuse_if_flat(self._numbers)
        if self._numbers.max() <= 1:
            raise InputError(f"{self._flag} is in pixels or in per cent, like 50%, not in 0..1")

    def in_frame(self, width: int, height: int) -> np.ndarray:
        """[corners, 2] in pixels."""
        points = np.where(self._is_share, self._numbers * (width, height) / 100, self._numbers)
        self._refuse_if_flat(points)
        if (points.min(axis=0) >= (width, height)).any() or (points.max(axis=0) <= 0).any():
            raise InputError(f"{self._flag} lies outside the frame of {width}×{height} pixels")
        return points

    def _refuse_if_flat(self, points: np.ndarray) -> None:
        if np.linalg.matrix_rank(points - points[0]) < (1 if self._is_line else 2):
            fault = "two ends are the same point" if self._is_line else "corners lie on one line"
            raise InputError(f"{self._flag}: its {fault}")


def each_shape(given: Any) -> list[Any]:
    """One shape, or a list of them: no shape has only two numbers."""
    if given is None:
        return []
    is_list = isinstance(given, list | tuple | np.ndarray)
    is_text = is_list and all(isinstance(part, str) and "," in part for part in given)
    is_several = is_text or (is_list and all(len(_words(part)) > 2 for part in given))
    return list(given) if is_several else [given]


def _words(given: Any) -> list[str]:
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, list | tuple):
        return [word for part in given for word in _words(part)]
    return [word.strip() for word in str(given).split(",")]
