"""`torch.compile` and CUDA graphs, where they repay the wait. Without them a run is only slower."""

from collections.abc import Callable
from typing import Any

import torch

from data.loading.loader import TrainLoader
from engine.train.step import TrainStep
from utils.messages import first_line, say

# Compiling takes about a minute, and a GPU needs several for this many images.
IMAGES_TO_REPAY = 400_000


def compile_step(train_step: TrainStep, loader: TrainLoader) -> None:
    recipe, on_cuda = train_step.recipe, train_step.device.type == "cuda"
    static = not (recipe.multi_scale or recipe.resize == "rectangle" or recipe.stitcher == "batch")
    if on_cuda:
        torch.backends.cudnn.benchmark = static
    repays = on_cuda and static and recipe.epochs * len(loader.rows) >= IMAGES_TO_REPAY
    if not (repays if recipe.compile == "auto" else recipe.compile):
        return
    say("compiling: the first step takes a minute or so")
    # A graph's replay overwrites its last outputs, which accumulating still needs.
    graphs = on_cuda and static and recipe.accumulate == 1 and train_step.distributed.size == 1
    loader.prepare = _compiled(loader.prepare, None)
    train_step.losses = _compiled(train_step.losses, "reduce-overhead" if graphs else None)


def _compiled(function: Callable[..., Any], mode: str | None) -> Callable[..., Any]:
    current = torch.compile(function, mode=mode)

    def call(*arguments: Any) -> Any:
        nonlocal current
        try:
            if mode:
                torch.compiler.cudagraph_mark_step_begin()
            return current(*arguments)
        except torch._dynamo.exc.TorchDynamoException as error:  # as when there is no compiler
            say(f"warning: going on without torch.compile: {first_line(error)}")
            current = function
            return function(*arguments)

    return call
