"""Scoring a model on the validation images while it trains."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from data.annotations import Annotations
from data.grid import encode
from data.loading.image_cache import ImageCache
from data.loading.loader import Batch, TrainLoader
from engine.evaluate.detections import best_threshold, detect_dataset, voc_ap
from engine.train.distributed import Distributed
from engine.train.trainer import TrainStep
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


class Validator:
    """`cache` holds this process's share of `images`; it is None if they have no objects."""

    def __init__(
        self, images: Annotations, cache: ImageCache | None, train_step: TrainStep, decides: bool
    ) -> None:
        self.images, self.cache, self.train_step = images, cache, train_step
        self.decides = decides and cache is not None  # which weights are best, and their threshold

    def recalibrate_batch_norm(self, loader: TrainLoader, epoch: int, steps_done: int) -> None:
        """Early in a run, measure the EMA model's batch norm on training images."""
        step, model = self.train_step, self.train_step.ema.model
        if steps_done < RECALIBRATE_UNTIL:
            with closing(loader.epoch(epoch)) as batches:
                first = islice(batches, -(-IMAGES_TO_RECALIBRATE // len(loader.own)))
                parts = (p for b in first for p in b.images.chunk(step.accumulate))
                recalibrate_batch_norm(step.forward_of(model), parts, step.autocast)
        step.distributed.copy_leaders_buffers(model)

    def __call__(self, model: YOLOv1) -> Scores:
        if self.cache is None:
            return Scores()
        step, distributed = self.train_step, self.train_step.distributed
        network, outputs, losses = step.forward_of(model), [], []

        def run(images: Tensor) -> Tensor:
            with step.autocast:
                outputs.append((images, *network(images)))
            return model.activate(outputs[-1][1])

        def observe(rows: np.ndarray) -> None:
            images, output, features = outputs.pop()
            losses.append(step.terms(output, features, self._batch(rows, images, output)).sum())

        size = max(1, int(step.recipe.batch_size) // distributed.size // step.accumulate)
        with evaluating(model):
            own = detect_dataset(run, self.cache, size, observe)
        pairs, predicted = (_gathered(part, distributed) for part in own)
        ap = voc_ap(pairs, self.images, step.recipe.metric)
        shares = distributed.gather((float(sum(losses)), int(self.cache.readable.sum())))
        loss, images = np.sum(shares, axis=0).tolist()
        return Scores(
            ap, mean_ap(ap), loss / max(1, images), best_threshold(predicted, self.images)
        )

    def _batch(self, rows: np.ndarray, images: Tensor, output: Tensor) -> Batch:
        """The targets for a batch of validation images, which share one canvas."""
        assert self.cache is not None
        dataset = self.cache.dataset
        boxes, labels = (torch.from_numpy(part) for part in self.cache.labels_of(rows))
        canvas = dataset.resize.canvas(dataset.annotations.sizes[rows[0]])
        boxes = 0.5 + (boxes - 0.5) * torch.tensor(dataset.resize.size / canvas).float().repeat(2)
        boxes, labels = boxes.to(output.device), labels.to(output.device)
        grid = output.shape[1], output.shape[2]
        targets = encode(boxes, labels, grid, dataset.num_boxes, len(dataset.class_dict))
        return Batch(images, targets, boxes, labels)


def _gathered(own: Detections, distributed: Distributed) -> Detections:
    """All processes' detections, in the images' order. Each had every `distributed.size`-th."""
    own = own._replace(images=own.images * distributed.size + distributed.rank)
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
def recalibrate_batch_norm(
    network: nn.Module, batches: Iterable[Tensor], autocast: torch.autocast
) -> None:
    """Give each batch norm that trains the statistics of these images, under the present weights.

    Its running ones start from 0 and 1 and trail the weights, so a short run would find nothing.
    """
    norms = [m for m in network.modules() if isinstance(m, nn.BatchNorm2d) and m.training]
    momenta = [norm.momentum for norm in norms]
    try:
        with evaluating(network):
            for seen, images in enumerate(batches if norms else [], 1):
                for norm in norms:
                    norm.training, norm.momentum = True, 1 / seen
                with autocast:
                    network(images)
    finally:
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
