"""Taking a run up again: where it stood, and whether its best weights still are the best."""

from typing import Any

from engine.train.state import TrainState
from engine.train.trainer import Trainer
from models.io.weights import load_weights
from utils.messages import count, say


def restored_state(checkpoint: dict[str, Any], steps_per_epoch: int) -> TrainState:
    state = TrainState(**checkpoint["position"])
    if steps_per_epoch != checkpoint["steps_per_epoch"] and state.step:
        say("the batch size or the images have changed, so the epoch in hand starts again")
        state.step, state.loss_sums, state.seconds = 0, [], 0
    say(f"resuming after {count(state.epoch, 'epoch')} and {count(state.step, 'step')}")
    if not checkpoint.get("provenance"):
        say("this run has no record of its images, so it is taken to have trained on these")
    return state


def reconsider_best(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """If the best weights are gone, or were scored otherwise, choose again from what is left."""
    at, run, validator = trainer.at, trainer.run, trainer.validator
    kept = trainer.distributed.gather(run.best.is_file())
    before = (checkpoint.get("provenance") or {}).get("val_labels"), checkpoint["recipe"]["metric"]
    now = trainer.description["provenance"]["val_labels"], trainer.recipe.metric
    is_chosen_alike = before == now and validator.decides == (at.best_map is not None)
    if not at.epoch or (kept[0] and is_chosen_alike):
        return

    step, best_epoch = trainer.train_step, at.best_epoch
    at.best_map, at.conf, best = None, None, None
    if validator.decides and all(kept) and best_epoch != at.epoch:
        best = load_weights(run.best)
        model = step.ema.copy_with(best.state)
        scores = validator(model)
        at.best_map, best.conf = scores.map, scores.conf
        say(f"the best weights, of epoch {best_epoch}, are scored again: mAP {at.best_map:.3f}")
    scores = validator(step.ema.model)
    at.conf = scores.conf if validator.decides else None
    if at.is_best(scores.map if validator.decides else None):
        best = trainer.weights()
        at.history[-1]["map"] = scores.map
        say(f"{run.best} is written again, with the latest weights")
    assert best is not None
    best.provenance = trainer.description["provenance"]
    run.save_best(best)
