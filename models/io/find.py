"""Which file `--weights` means. This needs no torch, so an exported model starts at once."""

from pathlib import Path

from utils.files import RUNS, PathLike
from utils.messages import InputError, flag

BEST, LAST = "best.safetensors", "last.pt"
BUNDLED = {
    name: Path(__file__).parents[1] / f"{name}.safetensors"
    for name in ("voc", "voc-fast", "voc-fine", "voc-large", "voc-paper", "voc-tiny")
}


def runs_best() -> list[Path]:
    """Each run's best weights, the newest first."""
    return sorted(RUNS.glob(f"*/{BEST}"), key=lambda path: -path.stat().st_mtime_ns)


def find_weights(name: PathLike | None) -> Path:
    """A file, a run folder's best or a bundled model; by default the newest run's, else `voc`."""
    if name is None:
        return next(iter(runs_best()), BUNDLED["voc"])
    path = BUNDLED.get(name, Path(name)) if isinstance(name, str) else Path(name)
    places = [path / BEST, path / LAST] if path.is_dir() else [path]
    for place in places:
        if place.is_file():
            return place
    fault = f"holds no {BEST} or {LAST}" if path.is_dir() else "no such file or run folder"
    raise InputError(f"{flag('weights', name)}: {fault}")
