"""A run's folder. Of several processes, only the first writes to it."""

import csv
import io
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from configs.recipes import dump_recipe
from configs.schema import Recipe
from data.loading.loader import Batch
from data.loading.pictures import batch_picture
from engine.train.distributed import Distributed
from models.io.find import BEST, LAST
from models.io.weights import Weights
from utils.draw_grid import save_picture
from utils.files import RUNS, PathLike, output_folder, write_whole
from utils.messages import InputError, import_extra, is_main_process, say

FILES = ("config.yaml", "metrics.csv", "curves.png", "first_batch.jpg")  # beside the weights
REDRAW_SECONDS = 10  # drawing the curves can take longer than an epoch of few photos


class Run:
    """What `train` returns. It can be used as the path of its folder."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self.best, self.last = self.folder / BEST, self.folder / LAST
        self.map: float | None = None  # the validation mAP of the best weights
        self.history: list[dict[str, Any]] = []  # the rows of metrics.csv
        self._writes = is_main_process()
        self._board: Any = None
        self._drawn = time.monotonic()

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, map={self.map})"

    @property
    def command(self) -> str:
        """How training is started here."""
        script = "train.py" if Path(sys.argv[0]).name == "train.py" else "-m yolov1 train"
        if processes := os.environ.get("LOCAL_WORLD_SIZE"):
            return f"torchrun --nproc-per-node {processes} {script}"
        return f"python {script}"

    def refuse_if_taken(self) -> None:
        if self._writes and (self.last.exists() or self.best.exists()):
            raise InputError(
                f"--out {self.folder}: already holds a run; "
                f"go on with --resume {self.folder}, or choose another folder"
            )
        for name in FILES if self._writes else []:
            if (self.folder / name).exists():
                raise InputError(
                    f"--out {self.folder}: its {name} would be overwritten; choose another folder"
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder against a second training. The lock goes with the process."""
        try:
            lock = FileLock(self.folder / ".lock").acquire(timeout=0) if self._writes else None
        except Timeout as error:
            raise InputError(
                f"{self.folder}: another training is using it; "
                "choose another --out, or --resume when that one has stopped"
            ) from error
        with lock or nullcontext():
            yield

    @contextmanager
    def opened(self, recipe: Recipe) -> Iterator[None]:
        if self._writes:
            for leftover in self.folder.glob(".*.partial"):  # of a killed run
                leftover.unlink()
            if recipe.tensorboard:
                import_extra("tensorboard", "tensorboard=true")
                from torch.utils.tensorboard import SummaryWriter

                self._board = SummaryWriter(self.folder / "tensorboard")
            write_whole(self.folder / "config.yaml", dump_recipe(stored_recipe(recipe)))
        say(f"run: {self.folder}")
        with self._board or nullcontext():
            yield

    def save_last(self, checkpoint: dict[str, Any]) -> None:
        if self._writes:
            buffer = io.BytesIO()  # torch's own file writer hides the cause when a disk fills
            torch.save(checkpoint, buffer)
            write_whole(self.last, buffer.getbuffer())

    def save_best(self, weights: Weights) -> None:
        if self._writes:
            weights.save(self.best)

    def draw_batch(self, batch: Batch, classes: Sequence[str]) -> None:
        if self._writes and batch.images.shape[1] == 3:  # cached features make no picture
            save_picture(batch_picture(batch, classes), self.folder / "first_batch.jpg")

    def report(self, history: list[dict[str, Any]], epochs: int) -> None:
        """Print the epoch that just ended, and add it to the logs."""
        row = history[-1]
        score = "" if row["map"] is None else f"  mAP {row['map']:.3f}"
        say(f"epoch {row['epoch']}/{epochs}  loss {row['loss']:.3f}{score}  ({row['seconds']} s)")
        for key, value in row.items() if self._board else []:
            if key != "epoch" and value is not None:
                self._board.add_scalar(key, value, row["epoch"])
        self.write_history(history, curves=time.monotonic() - self._drawn > REDRAW_SECONDS)

    def write_history(self, history: list[dict[str, Any]], curves: bool = True) -> None:
        """Both files are written whole each time, so one that was skipped catches up."""
        if not (self._writes and history):
            return
        from utils.plots import training_curves

        table = io.StringIO()
        writer = csv.DictWriter(table, history[-1], lineterminator="\n")
        writer.writeheader()
        writer.writerows(history)
        files = {"metrics.csv": table.getvalue().encode()}
        if curves:
            files["curves.png"], self._drawn = training_curves(history), time.monotonic()
        for name, content in files.items():
            try:
                write_whole(self.folder / name, content)
            except PermissionError:
                say(f"warning: {self.folder / name} is open elsewhere; it will be written later")


def stored_recipe(recipe: Recipe) -> dict[str, Any]:
    """Paths start with ~ in place of the home folder, whose name is the user's."""

    def shortened(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(shortened, value)]
        is_at_home = isinstance(value, str) and value.startswith(f"{Path.home()}{os.sep}")
        return "~" + value.removeprefix(str(Path.home())) if is_at_home else value

    return {key: shortened(value) for key, value in recipe.model_dump().items()}


@contextmanager
def new_run(out: PathLike | None, distributed: Distributed) -> Iterator[Run]:
    """In `out`, or else in a new folder, which is locked."""
    run = Run(distributed.gather(output_folder(out, "train") if distributed.leads else "")[0])
    with run.locked():
        run.refuse_if_taken()
        yield run


def run_to_resume(resume: PathLike | bool, out: PathLike | None) -> Run:
    """The folder named, or else `out`, or else the newest run."""
    if isinstance(resume, bool):
        newest = max(RUNS.glob(f"*/{LAST}"), key=lambda p: p.stat().st_mtime_ns, default=None)
        if out is None and newest is None:
            raise InputError(f"--resume: there is no run in {RUNS}/; name its folder")
        resume = out or newest or ""
    path = Path(resume)
    run = Run(path.parent if path.is_file() else path)
    if not run.last.is_file():
        raise InputError(f"--resume {path}: holds no {LAST}")
    if out is not None and Path(out).resolve() != run.folder.resolve():
        raise InputError("--resume goes on in the run's own folder; leave out --out")
    return run
