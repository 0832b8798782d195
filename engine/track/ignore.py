"""`--ignore`: parts of the picture, such as a poster, in which detections are dropped."""

import cv2
import numpy as np

from engine.track.counters import point_named, point_of
from engine.track.shapes import Shape, Shapes, each_shape
from utils.detections import Detections
from utils.messages import InputError, say


class Ignored:
    """A detection is in a polygon if the point of its box that counts is."""

    def __init__(self, polygons: Shapes, point: str | None = None) -> None:
        self._shapes = [Shape(polygon, "ignore") for polygon in each_shape(polygons)]
        self._point, self._has_warned = point_named(point), False

    def drop(
        self, found: Detections, size: tuple[int, int], first_size: tuple[int, int]
    ) -> tuple[Detections, list[np.ndarray]]:
        """What is left, and the polygons. As zones are, they are in the first frame's pixels."""
        polygons = []
        for shape in self._shapes:
            try:
                polygons.append(shape.in_frame(*first_size))
            except InputError as error:  # photos differ in size, so the others may have it
                if not self._has_warned:
                    say(f"warning: {error}, so it has no effect there")
                self._has_warned = True
        for polygon in polygons:
            contour = (polygon * size / first_size).astype(np.float32)
            points = (point_of(box, self._point) for box in found.boxes.tolist())
            is_outside = [cv2.pointPolygonTest(contour, point, False) < 0 for point in points]
            found = found.take(np.array(is_outside, bool))
        return found, polygons
