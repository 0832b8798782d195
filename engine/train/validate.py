"""Scoring a model on the validation images while it trains."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from data.loading.image_cache import ImageCache
from data.loading.loader import Batch, TrainLoader
from data.reading.splits import Splits
from engine.evaluate import calibration
from engine.evaluate.detections import best_threshold, cautious_threshold, detect_dataset, voc_ap
from engine.predict.detector import DEFAULT_CONF
from engine.train.distributed import Distributed
from engine.train.step import Objective, TrainStep
from models.yolo import YOLOv1
from utils.detections import Detections
from utils.metrics import mean_ap

RECALIBRATE_UNTIL = 300  # steps; from then on, batch norm's running statistics keep up
IMAGES_TO_RECALIBRATE = 48


class Scores(NamedTuple):
    """One validation's results; all empty if there was none."""

    ap: list[float | None] = []  # noqa: RUF012
    map: float | None = None
    loss: float | None = None
    conf: float | None = None
    calibration: list[float] | None = None


class Validator:
    """`cache` holds this process's share of the validation images; None if they show nothing."""

    def __init__(self, splits: Splits, cache: ImageCache | None, train_step: TrainStep) -> None:
        self.images, self.cache, self.train_step = splits.val, cache, train_step
        self.labelled = int((~self.images.background).sum())
        self.is_enough = self.labelled >= train_step.recipe.min_val_images
        # Whether they choose the best weights, and whether they choose the threshold.
        self.decides = splits.val_decides and self.is_enough and not self.images.difficult.all()
        self.chooses_conf = self.decides or (splits.val_decides and self.images.background.any())

    def recalibrate_batch_norm(self, loader: TrainLoader, epoch: int, steps_done: int) -> None:
        """Early in a run, measure the EMA model's batch norm on training images."""
        step, model = self.train_step, self.train_step.ema.model
        if steps_done < RECALIBRATE_UNTIL:
            with closing(loader.epoch(epoch)) as batches:
                first = islice(batches, -(-IMAGES_TO_RECALIBRATE // len(loader.own)))
                parts = (p for b in first for p in b.split(min(step.accumulate, len(b.images))))
                recalibrate_batch_norm(step.objective_of(model), parts)
        step.distributed.copy_leaders_buffers(model)

    def __call__(self, model: YOLOv1, calibrates: bool = False) -> Scores:
        if self.cache is None:
            return Scores()
        step, distributed, recipe = (
            self.train_step,
            self.train_step.distributed,
            self.train_step.recipe,
        )
        objective, losses = step.objective_of(model), []

        def run(images: Tensor, rows: np.ndarray) -> Tensor:
            batch = self._batch(images, rows)
            raw, features = objective.predict(batch)
            losses.append(step.criterion(raw, features, batch).sum())
            return model.activate(raw)

        # As many pixels as in a training step.
        size = (
            int(recipe.batch_size) * ((recipe.crop or recipe.image_size) / recipe.image_size) ** 2
        )
        with evaluating(model):
            own = detect_dataset(
                run, self.cache, max(1, int(size / distributed.size / step.accumulate))
            )
        pairs, predicted = (_gathered(part, distributed) for part in own)
        ap = voc_ap(pairs, self.images, recipe.metric)
        shares = distributed.gather((float(sum(losses)), int(self.cache.readable.sum())))
        loss, images = np.sum(shares, axis=0).tolist()
        platt = calibration.fit(predicted, self.images) if calibrates else None
        if self.decides:
            conf = best_threshold(predicted, self.images)
        else:  # training on background lowers the scores, so this starts from a low threshold
            conf = cautious_threshold(predicted, self.images, DEFAULT_CONF)
        return Scores(ap, mean_ap(ap), loss / max(1, images), conf, platt)

    def _batch(self, images: Tensor, rows: np.ndarray) -> Batch:
        """With the objects of these validation images, which share one canvas."""
        assert self.cache is not None
        dataset, device = self.cache.dataset, images.device
        boxes, labels = (torch.from_numpy(part) for part in self.cache.labels_of(rows))
        canvas = dataset.resize.canvas(dataset.annotations.sizes[rows[0]])
        boxes = 0.5 + (boxes - 0.5) * torch.tensor(dataset.resize.size / canvas).float().repeat(2)
        known = torch.from_numpy(dataset.annotations.known[rows])[:, None, None]
        return Batch(images, boxes.to(device), labels.to(device), known=known.to(device))


def _gathered(own: Detections, distributed: Distributed) -> Detections:
    """All processes' detections, in the images' order. Each had every `distributed.size`-th."""
    own = replace(own, images=own.images * distributed.size + distributed.rank)
    found = Detections.join(distributed.gather(own))
    return found.take(np.argsort(found.images, kind="stable"))


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, was_training in modes.items():
            module.training = was_training


@torch.no_grad()
def recalibrate_batch_norm(objective: Objective, batches: Iterable[Batch]) -> None:
    """Give each batch norm that trains the statistics of these images, under the present weights.

    Its running ones start from 0 and 1 and trail the weights, so a short run would find nothing.
    """
    norms = [m for m in objective.network.modules() if isinstance(m, nn.BatchNorm2d) and m.training]
    momenta = [norm.momentum for norm in norms]
    try:
        with evaluating(objective):
            for seen, batch in enumerate(batches if norms else [], 1):
                for norm in norms:
                    norm.training, norm.momentum = True, 1 / seen
                objective.predict(batch)
    finally:
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
