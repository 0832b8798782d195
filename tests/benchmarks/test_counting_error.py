from benchmarks.counting import main
from tests.helpers import write


def test_the_error_of_a_detector_that_loses_a_person_halfway(capsys):
    """He walks from x = 5 to 95, over nine lines, and is seen over the first four."""
    write("walk/seqinfo.ini", "[Sequence]\nframeRate=10\nseqLength=10\nimWidth=100\nimHeight=50")
    rows = [f"{n + 1},1,{10 * n - 15},5,40,40,1" for n in range(10)]
    write("walk/gt/gt.txt", "\n".join(rows))
    write("walk/det/det.txt", "\n".join(rows[:5]))
    assert main(["walk", "--boxes", "det"]) == 0
    # Five crossings of nine are missed, and four boxes of ten get an id: the first has none.
    assert capsys.readouterr().out.splitlines()[-1] == "| all | 9 | 4 | 56% | 40% | 100% | 0 |"
