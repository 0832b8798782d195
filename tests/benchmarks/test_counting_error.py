import numpy as np

from benchmarks.counting import main, true_visits
from tests.helpers import write
from utils.detections import Detections


def test_the_error_of_a_detector_that_loses_a_person_halfway(capsys, monkeypatch):
    """He walks from x = 5 to 95, over nine lines, and is seen over the first four."""
    write("walk/seqinfo.ini", "[Sequence]\nframeRate=10\nseqLength=10\nimWidth=100\nimHeight=50")
    rows = [f"{n + 1},1,{10 * n - 15},5,40,40,1" for n in range(10)]
    write("walk/gt/gt.txt", "\n".join(rows))
    write("walk/det/det.txt", "\n".join(rows[:5]))
    monkeypatch.setattr("benchmarks.counting.ZONES", [(0.2, 0, 0.6, 1), (0.8, 0, 1, 1)])
    assert main(["walk", "--boxes", "det"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ") == [
        "all",
        "56% (4 for 9)",
        "50% (1 for 2)",  # he is never seen in the second zone
        "67%",  # 0.2 s for 0.3, and none for 0.1
        "33%",  # of six frames inside, two are missed: hidden at 55, he still counts
        "40%",  # four boxes of ten get an id: the first has none
        "100%",
        "0",
    ]


def test_a_true_stay_ends_after_a_second_outside():
    inside = [1, 1, 0, 1, 0, 0, 1, 1]  # at two frames a second
    boxes = [np.array([[0, 0, 2, 2]]) + 50 * (1 - n) for n in inside]
    truth = [Detections(box, np.array([7]), None) for box in boxes]
    assert true_visits(truth, np.array([0, 0, 10, 10]), 2) == ([1.5, 0.5], inside)
