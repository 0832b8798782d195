"""A page of counts that is hard to fit on a screen, made with no model and no video."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

from engine.predict.decoding import Thresholds
from engine.predict.report import Report
from engine.predict.result import Origin, Result
from engine.predict.writers import OutputFolder
from engine.track.counters import counters_from
from engine.track.tracker import Tracker
from utils.detections import Detections

CLASSES = ["person", "delivery_van_with_a_very_long_name"]
LINES = ["50%,0,50%,100%", "0,10%,100%,10%"]
ZONES = ["0,0,100%,0,100%,70%,0,70%", "10%,72%,100%,72%,100%,100%,10%,100%"]


def counts_page():
    """Twelve hours. Each hour a person walks right, and at 7:30 and 7:40 a van goes left.

    Their centres are in the first zone, and only their feet in the second.
    """
    tracker, frame = (
        Tracker(CLASSES, counters_from(LINES, ZONES)),
        np.full((360, 640, 3), 150, np.uint8),
    )
    video = SimpleNamespace(
        name="/home/me/front_door_camera_2026-03-01_06-00-00.mp4", is_live=False
    )
    report = Report(tracker, video, OutputFolder(Path()), "door", "Weights: voc-tiny.safetensors.")
    walks = [(3600 * hour, 1, 20) for hour in range(13)] + [(27_000, 2, -20), (27_600, 2, -20)]
    for start, label, speed in sorted(walks):
        for step in range(7):
            x, y, time = 320 + speed * (step - 3), 60 + start / 1000, start + step / 10
            found = Detections(
                np.array([[x - 40, y, x + 40, y + 240]]), np.array([label]), np.ones(1)
            )
            tracked = tracker.update(found, 0.5, (640, 360), time)
            origin = Origin(time=time)
            report.add(Result(found, Thresholds(0.5, {}), CLASSES, frame, None, origin, tracked))
    report.close()
    return Path("door-counts.html").absolute()
