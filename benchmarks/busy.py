"""How much busy neighbours slow training, with the commands' short spin and with OpenMP's own.

python -m benchmarks.busy

Run it on idle cores. It starts one busy process for each core, and times training steps of the
default network with and without them.
"""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

from configs.recipes import parse_settings
from utils.cli import SHORT_SPIN, Parser, run, within
from utils.memory import cores, reuse_freed_memory
from utils.messages import InputError

BATCH, MOST_STEPS = 8, 32
KEYS: dict[str, Any] = {
    "device": "cpu",
    "pretrained": False,
    "hold_out": False,
    "batch_size": BATCH,
}


def main() -> int:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("--seconds", type=within(float, 0), default=12, help="of idle steps a case (default: 12)")
    add("--spins", nargs="+", default=[], metavar="N", help="also try these GOMP_SPINCOUNT values")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="change recipe keys")
    args = parser.parse_args()
    cases = {"OpenMP's default": {}, "the commands'": SHORT_SPIN}
    cases |= {f"{spins} spins": {"GOMP_SPINCOUNT": spins} for spins in args.spins}

    print(f"{cores()} cores; seconds a step, and as a multiple of the first")
    print(f"{'':18}{'idle':>16}{'busy':>16}")
    first = None
    for name, setting in cases.items():
        idle, busy = _measure(setting, args.seconds, args.set)
        first = first or idle
        print(f"{name:18}" + "".join(f"{s:8.3f} {s / first:6.2f}×" for s in (idle, busy)))
    return 0


def _measure(setting: dict[str, str], seconds: float, keys: list[str]) -> list[float]:
    """In a new process, since OpenMP reads its settings once."""
    environment = {k: v for k, v in os.environ.items() if k not in ("OMP_WAIT_POLICY", *SHORT_SPIN)}
    script = f"from benchmarks.busy import time_steps; time_steps({seconds}, {keys})"
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment | setting, capture_output=True, text=True
    )
    if done.returncode:
        raise InputError(f"training failed:\n{done.stderr[-1000:]}")
    return [float(line) for line in done.stdout.split()]


def time_steps(seconds: float, settings: list[str]) -> None:
    """Prints the seconds a step, batch included: on idle cores, then on busy ones."""
    from engine.train.training import train
    from tools.shapes import write_shapes

    reuse_freed_memory()
    keys = KEYS | parse_settings(settings)
    with tempfile.TemporaryDirectory() as folder:
        data = write_shapes(Path(folder, "shapes"), train=MOST_STEPS * BATCH, val=0)

        def step_time(steps: int, epochs: int) -> float:
            """The first epoch warms up."""
            out, limit = tempfile.mkdtemp(dir=folder), steps * BATCH
            history = train(data, "default", out=out, limit=limit, epochs=epochs, **keys).history
            return statistics.mean(row["seconds"] for row in history[1:]) / steps

        steps = min(MOST_STEPS, max(2, round(seconds / 3 / max(0.01, step_time(2, 2)))))
        print(step_time(steps, 4))
        with _busy(cores()):
            print(step_time(max(2, steps // 4), 2))


def _spin(started: Barrier) -> None:
    started.wait()
    parent = multiprocessing.parent_process()
    while parent and parent.is_alive():
        sum(range(1_000_000))


@contextmanager
def _busy(number: int) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")
    spinning = context.Barrier(number + 1)
    processes = [context.Process(target=_spin, args=[spinning]) for _ in range(number)]
    try:
        for process in processes:
            process.start()
        spinning.wait()
        yield
    finally:
        for process in processes:
            process.kill()


if __name__ == "__main__":
    run(main)
