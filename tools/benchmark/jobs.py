"""What `yolov1 benchmark` times."""

import contextlib
import copy
import io
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from configs.recipes import load_recipe
from data.annotations import Annotations
from data.dataset import My_Dataset
from data.loading.loader import Batch
from data.loading.variants import new_loader
from data.reading.labels import read_split
from engine.backends import BACKENDS
from engine.predict.detector import Detector
from engine.recipe.resolve import resolve
from engine.train.compiler import Compiler
from engine.train.criterion import Criterion, new_loss
from engine.train.distributed import Distributed
from engine.train.feeding import fill, new_cache
from engine.train.model import new_model
from engine.train.step import TrainStep
from models.io.weights import save_weights
from tools.benchmark.timing import Row, Stopwatch
from tools.export import export
from utils.messages import InputError, say
from utils.user_code import is_user_code

UNTUNED = {"precision": "float32", "compile": False}


@dataclass
class Jobs:
    """Each method is one of the parts that `--only` names."""

    config: str | None
    keys: dict[str, Any]
    weights: str | None  # to predict with
    split: str
    watch: Stopwatch
    scratch: Path

    def __post_init__(self) -> None:
        self.device = self.watch.device
        asked = load_recipe(self.config, self.keys)
        self.images = read_split(asked.data, self.split, asked)
        recipe = resolve(self.config, self.keys, self.images, self.device).recipe
        self.recipe = recipe.model_copy(update={"pretrained": False})  # which takes as long

    def labels(self) -> Iterator[Row]:
        def read(cache: str) -> None:
            quiet = contextlib.redirect_stderr(io.StringIO())
            with mock.patch.dict(os.environ, YOLOV1_CACHE=cache), quiet:
                read_split(self.recipe.data, self.split, self.recipe)

        yield from self.watch.time(
            f"read {len(self.images):,} images' labels, cached",
            lambda: read(str(self.scratch)),
            uncached=lambda: read(tempfile.mkdtemp(dir=self.scratch)),
        )

    def training(self) -> Iterator[Row]:
        recipe = self.recipe
        size, steps = int(recipe.batch_size), 4 if self.device.type == "cpu" else 50
        images, loss = self._photos(size * steps), new_loss(recipe)
        model = new_model(recipe, images.classes, None, loss.activation)

        def trainer(tuned: bool) -> tuple[TrainStep, Iterator[Batch]]:
            """Tuned, it is channels-last, and has the recipe's precision and compiling."""
            own = recipe if tuned else recipe.model_copy(update=UNTUNED)
            layout = None if tuned else torch.contiguous_format
            compiler = Compiler.for_run(own, self.device, len(images), 1)
            parts = copy.deepcopy(model), Criterion(loss, own.assignment), own, self.device
            step = TrainStep(*parts, Distributed(), compiler, layout)
            fill(cache := new_cache(images, step))
            loader = new_loader(cache, own, compile=compiler.function)
            return step, (batch for epoch in itertools.count() for batch in loader.epoch(epoch))

        def learn(step: TrainStep, batches: Iterator[Batch]) -> None:
            for batch in itertools.islice(batches, steps):
                step(batch, recipe.lr / 10, step=1)

        with mock.patch.dict(os.environ, YOLOV1_CACHE=str(self.scratch)):  # untrained features
            (train_step, epochs), untuned = trainer(True), trainer(False)
        resident = next(epochs)
        yield from self.watch.time(
            f"training step, batch {size}",
            lambda: learn(train_step, epochs),
            steps,
            resident_batch=lambda: learn(train_step, itertools.repeat(resident)),
            untuned=lambda: learn(*untuned),
        )

    def predicting(self) -> Iterator[Row]:
        photos, weights = self._photos(16), self.weights
        if weights is None:  # untrained, which takes as long
            model = new_model(self.recipe, photos.classes, None, new_loss(self.recipe).activation)
            weights = str(self.scratch / "model.safetensors")
            save_weights(model, photos.classes, weights)
        own = self.recipe.backbone if is_user_code(self.recipe.backbone) else None
        detector = Detector.load(weights, self.device, backbone=own)
        arrays = [My_Dataset(photos).read_image(i) for i in range(len(photos))]
        yield from self.watch.time(
            "predict, batch 1", lambda: [*map(detector, arrays)], len(arrays)
        )
        yield from self.watch.time("predict, an image of 16", lambda: detector(arrays), len(arrays))

        (photo := self.scratch / "photo.jpg").write_bytes(photos.image(0).read_bytes())
        command = [sys.executable, "-m", "yolov1", "predict", str(photo), "--weights", weights]
        command += ["--device", str(self.device), "--out", str(self.scratch / "predicted")]
        command += ["--backbone", own] if own else []
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}  # a clone, from any folder
        yield from self.watch.time(
            "predict.py, from start to end",
            lambda: subprocess.run(command, check=True, capture_output=True, env=env),
        )

        if detector.path.suffix in BACKENDS:
            return
        on_cpu = Detector.load(weights, "cpu", backbone=own)
        try:
            export(weights, self.scratch / "model.onnx", backbone=own)
        except InputError as error:
            say(f"ONNX is not timed: {error}")
            return
        onnx = Detector.load(self.scratch / "model.onnx", "cpu")
        yield from self.watch.time(
            "predict with ONNX on the CPU, batch 1",
            lambda: [*map(onnx, arrays)],
            len(arrays),
            PyTorch=lambda: [*map(on_cpu, arrays)],
        )

    def _photos(self, number: int) -> Annotations:
        return self.images.take(np.resize(np.flatnonzero(self.images.readable), number))
