"""Which file `--weights` means. This needs no torch, so an exported model starts at once."""

from contextlib import suppress
from pathlib import Path

from utils.files import RUNS, PathLike
from utils.messages import InputError, flag, say, suggestion

BEST, LAST = "best.safetensors", "last.pt"
BUNDLED = {
    name: Path(__file__).parents[1] / f"{name}.safetensors"
    for name in ("voc", "voc-fast", "voc-fine", "voc-large", "voc-paper", "voc-tiny")
}


def runs_best() -> list[Path]:
    """Each finished run's best weights, the newest first. Newer unfinished ones are named."""
    finished: list[Path] = []
    for path in sorted(RUNS.glob(f"*/{BEST}"), key=lambda path: -path.stat().st_mtime_ns):
        if _is_finished(path):
            finished.append(path)
        elif not finished:
            say(f"{path.parent} is passed over, as its training has not ended; --weights takes it")
    return finished


def _is_finished(path: Path) -> bool:
    from safetensors import SafetensorError, safe_open  # exported models do without it

    with suppress(SafetensorError), safe_open(path, "numpy") as file:  # loading names any damage
        return (file.metadata() or {}).get("finished") != "false"
    return True


def find_weights(name: PathLike | None) -> Path:
    """A file, a run folder's best or a bundled model; by default the newest run's, else `voc`."""
    if name is None:
        return next(iter(runs_best()), BUNDLED["voc"])
    path = BUNDLED.get(name, Path(name)) if isinstance(name, str) else Path(name)
    places = [path / BEST, path / LAST] if path.is_dir() else [path]
    for place in places:
        if place.is_file():
            if place.name == BEST and not _is_finished(place):
                say(f"warning: {place} is from a training that has not ended")
            return place
    fault = f"holds no {BEST} or {LAST}" if path.is_dir() else "no such file or run folder"
    meant = suggestion(str(name), BUNDLED, f"the bundled models are {', '.join(BUNDLED)}")
    is_a_word = not (path.is_dir() or path.suffix or path.parent.name)
    raise InputError(f"{flag('weights', name)}: {fault}{f'; {meant}' * is_a_word}")
