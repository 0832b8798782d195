"""What is done to a run's best weights outside the loop: on resuming, and at the end."""

from typing import Any

from engine.train.trainer import Trainer
from models.io.weights import Weights, load_weights
from utils.messages import say


def reconsider_best(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """If the best weights are gone, or were scored otherwise, choose again from what is left."""
    state, run, validator = trainer.state, trainer.run, trainer.validator
    kept = trainer.distributed.gather(run.best.is_file())
    before = (checkpoint.get("provenance") or {}).get("val_labels"), checkpoint["recipe"]["metric"]
    now = trainer.description["provenance"]["val_labels"], trainer.recipe.metric
    is_chosen_alike = before == now and validator.decides == (state.best_map is not None)
    if not state.epoch or (kept[0] and is_chosen_alike):
        return

    step, best_epoch = trainer.train_step, state.best_epoch
    state.best_map, state.conf, best = None, None, None
    if validator.decides and all(kept) and best_epoch != state.epoch:
        best = load_weights(run.best)
        best.settings["calibration"] = None
        model = step.ema.copy_with(best.state)
        scores = validator(model)
        state.best_map, best.conf = scores.map, scores.conf
        say(f"the best weights, of epoch {best_epoch}, are scored again: mAP {state.best_map:.3f}")
    scores = validator(step.ema.model)
    state.conf = scores.conf if validator.chooses_conf else None
    if state.is_best(scores.map if validator.decides else None):
        best = trainer.weights()
        state.history[-1]["map"] = scores.map
        say(f"{run.best} is written again, with the latest weights")
    assert best is not None
    best.provenance = trainer.description["provenance"]
    run.save_best(best)


def finish_best(trainer: Trainer) -> Weights:
    """Calibrate the best weights' scores, if validation allows, and mark them as finished."""
    state, run, validator = trainer.state, trainer.run, trainer.validator
    run.write_history(state.history)
    run.history = state.history
    run.map = state.history[-1]["map"] if state.best_map is None else state.best_map
    distributed, step = trainer.distributed, trainer.train_step
    best = distributed.gather(load_weights(run.best) if distributed.leads else None)[0]
    assert best is not None
    if trainer.recipe.calibrate and validator.decides and step.loss.activation != "linear":
        model = step.ema.copy_with(best.state)
        if calibration := validator(model, calibrates=True).calibration:
            model.settings["calibration"] = best.settings["calibration"] = calibration
            scores = validator(model)
            best.conf, run.map = scores.conf, scores.map
            say("the scores are calibrated on the validation images")
    best.finished = True
    run.save_best(best)
    return best
