"""`torch.compile` and CUDA graphs, where they repay the wait. Without them a run is only slower."""

from typing import Any

import torch
from torch import Tensor

from data.loading.loader import Batch, TrainLoader
from engine.train.step import TrainStep
from utils.messages import first_line, say

# Compiling takes about a minute, and a GPU needs several for this many images.
IMAGES_TO_REPAY = 400_000


def compile_step(step: TrainStep, loader: TrainLoader) -> None:
    recipe, on_cuda = step.recipe, step.device.type == "cuda"
    static = set(recipe.varying) <= {"quad"}
    if on_cuda:
        torch.backends.cudnn.benchmark = static
    repays = on_cuda and static and int(recipe.epochs) * len(loader.rows) >= IMAGES_TO_REPAY
    if not (repays if recipe.compile == "auto" else recipe.compile):
        return
    say("compiling: the first step takes a minute or so")
    fused = torch.compile(step.eager_losses)
    graphed = torch.compile(step.eager_losses, mode="reduce-overhead")
    eager_prepare, fused_prepare = loader.prepare, torch.compile(loader.prepare)

    def losses(batch: Batch) -> Tensor:
        # A graph's replay overwrites its last outputs, which accumulating still needs.
        if on_cuda and static and step.accumulate == 1 and step.distributed.size == 1:
            torch.compiler.cudagraph_mark_step_begin()
            return graphed(batch)
        return fused(batch)

    def prepare(*arguments: Any) -> Batch:
        try:
            return fused_prepare(*arguments)
        except torch._dynamo.exc.TorchDynamoException as error:  # as when there is no compiler
            go_eager(step, error)
            loader.prepare = eager_prepare
            return eager_prepare(*arguments)

    step.losses, loader.prepare = losses, prepare


def go_eager(step: TrainStep, error: Exception) -> bool:
    """After a failure: whether the step was compiled, and so is worth another try without.

    The backward pass is only compiled when it first runs, and may then raise anything.
    """
    if step.losses == step.eager_losses:
        return False
    say(f"warning: going on without torch.compile: {first_line(error)}")
    step.losses = step.eager_losses
    return True
