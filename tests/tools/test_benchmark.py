import json

import pytest

from tests.helpers import TINY, command, settings


def test_each_part_gives_a_row_with_its_baseline(capsys, shapes):
    arguments = "--data", shapes, "--rounds", 1, "--json", *settings(TINY | {"batch_size": 2})
    parts = "labels", "grid", "scoring", "training"  # predicting starts Python twice, and exports
    status, out, err = command(capsys, "benchmark", *arguments, "--only", *parts)
    assert status == 0, err
    rows = json.loads(out)["rows"]
    baselines = {"lxml loop", "plain", "DataLoader", "resident batch", "untuned", "plain loop"}
    assert {row["baseline"] for row in rows} == baselines
    for row in rows:
        assert row["ratio"] == pytest.approx(row["baseline_seconds"] / row["seconds"])
        assert row["job"] in err
