"""`torch.compile` and CUDA graphs, where they repay the wait. Without them a run is only slower."""

from collections.abc import Callable
from typing import Any

import torch

from configs.schema import Recipe
from utils.messages import first_line, say

# Compiling takes about a minute, and a GPU needs several for this many images.
IMAGES_TO_REPAY = 400_000

Function = Callable[..., Any]


class Compiler:
    """Wraps the parts of a step. If one fails to compile, they all go on in eager mode."""

    def __init__(self, is_on: bool = False, graphs: bool = False) -> None:
        self.is_on, self.graphs = is_on, graphs

    @classmethod
    def for_run(
        cls, recipe: Recipe, device: torch.device, images: int, processes: int
    ) -> "Compiler":
        static_cuda = device.type == "cuda" and set(recipe.varying) <= {"quad"}
        if device.type == "cuda":
            torch.backends.cudnn.benchmark = static_cuda
        repays = static_cuda and int(recipe.epochs) * images >= IMAGES_TO_REPAY
        if not (repays if recipe.compile == "auto" else recipe.compile):
            return cls()
        say("compiling: the first step takes a minute or so")
        return cls(True, static_cuda and recipe.accumulate == 1 and processes == 1)

    def function(self, eager: Function) -> Function:
        if not self.is_on:
            return eager
        compiled = torch.compile(eager)

        def call(*arguments: Any) -> Any:
            try:
                return (compiled if self.is_on else eager)(*arguments)
            except torch._dynamo.exc.TorchDynamoException as error:  # as without a C++ compiler
                self.give_up(error)
                return eager(*arguments)

        return call

    def graphed(self, eager: Function) -> Function:
        """As `function`, and replayed from a CUDA graph where that is possible."""
        fused = self.function(eager)
        if not self.graphs:
            return fused
        graphed = torch.compile(eager, mode="reduce-overhead")

        def call(batch: Any) -> Any:
            if not self.graphs:
                return fused(batch)
            torch.compiler.cudagraph_mark_step_begin()
            return graphed(batch)

        return call

    def stop_graphs(self) -> None:
        """A graph's replay overwrites its last outputs, which accumulating still needs."""
        self.graphs = False

    def give_up(self, error: Exception) -> bool:
        """After a failure: whether the step was compiled, and so is worth another try without.

        The backward pass is only compiled when it first runs, and may then raise anything.
        """
        was_on, self.is_on, self.graphs = self.is_on, False, False
        if was_on:
            say(f"warning: going on without torch.compile: {first_line(error)}")
        return was_on
