"""Where a run stands."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class TrainState:
    """With the weights and the optimiser, all that resuming needs. `last.pt` stores these names."""

    epoch: int = 0  # epochs done
    step: int = 0  # steps done in this epoch
    loss_sums: list[float] = field(default_factory=list)  # of each term, over those steps
    seconds: float = 0  # spent in those steps
    stitch: bool = False  # the next batch
    ap: list[float | None] = field(default_factory=list)  # by class, for the image weights
    best_epoch: int = 0  # whose weights are in best.safetensors
    best_map: float | None = None
    improved_epoch: int = 0  # the last that beat all before it
    history: list[dict[str, Any]] = field(default_factory=list)  # metrics.csv's rows
    conf: float | None = None  # the threshold that suited the latest validation

    def is_best(self, score: float | None) -> bool:
        """Take the epoch that just ended as the best, if it is. A tie goes to the later one."""
        if score is None:  # with nothing to choose by, the latest is kept
            is_best = self.best_map is None
        else:
            is_best = self.best_map is None or score >= self.best_map
            if self.best_map is None or score > self.best_map:
                self.improved_epoch, self.best_map = self.epoch, score
        if is_best:
            self.best_epoch = self.epoch
        return is_best

    def is_out_of(self, patience: int) -> bool:
        just_scored = self.best_map is not None and self.history[-1]["map"] is not None
        return just_scored and 0 < patience <= self.epoch - self.improved_epoch
