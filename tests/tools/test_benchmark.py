import json
from types import SimpleNamespace

import torch

from tests.helpers import TINY, command, settings
from tools.benchmark import timing


def test_each_part_gives_a_row_with_its_baseline(capsys, shapes):
    arguments = "--data", shapes, "--rounds", 1, "--json", *settings(TINY | {"batch_size": 2})
    parts = "labels", "training"  # predicting starts Python twice, and exports
    status, out, err = command(capsys, "benchmark", *arguments, "--only", *parts)
    assert status == 0, err
    rows = json.loads(out)["rows"]
    baselines = {"uncached", "resident batch", "untuned"}
    assert {row["baseline"] for row in rows} == baselines
    assert all(row["job"] in err and row["ratio"] > 0 for row in rows)


def test_a_time_is_the_median_after_warming_up_and_a_ratio_is_how_much_faster(monkeypatch):
    clock, ours, plain = [0], iter([100, 2, 9, 4]), iter([1, 12, 10, 50])
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: sum(clock)))
    (row,) = timing.Stopwatch(torch.device("cpu"), rounds=3).time(
        "job", lambda: clock.append(next(ours)), per=2, plain=lambda: clock.append(next(plain))
    )
    assert (row.seconds, row.baseline_seconds, row.ratio) == (2, 6, 3)


def test_what_has_no_effect_gets_a_warning(capsys, shapes):
    flags = "--data", shapes, "--rounds", 1, "--only", "labels", "--weights", "voc"
    status, _, err = command(capsys, "benchmark", *flags, "--set", "patience=3")
    assert status == 0 and "warning: patience has no" in err and "warning: --weights has no" in err
