"""When training stops early: keeping the last whole step, and never a broken one."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from engine.device import is_out_of_memory
from engine.train.run import Run
from engine.train.step import TrainStep
from utils.messages import InputError, say

CHECK_EVERY = 50  # steps; on a GPU, looking at the loss means waiting for it


class Diverged(InputError):
    pass


class Recovery:
    def __init__(self, train_step: TrainStep, run: Run, save: Callable[[], None]) -> None:
        self.train_step, self.run, self.save = train_step, run, save
        self.is_whole = True  # the state in memory is that of a whole step
        self._buffers = list(train_step.model.buffers())
        self._before = [buffer.clone() for buffer in self._buffers]
        self._first_bad_step = torch.zeros((), dtype=torch.int64, device=train_step.device)
        self._step = 0

    @contextmanager
    def undoable(self) -> Iterator[None]:
        """A forward pass changes batch norm's statistics; if its step fails, they are put back."""
        _copy(self._before, self._buffers)
        try:
            yield
        except BaseException:
            self.is_whole = False
            _copy(self._buffers, self._before)
            self.is_whole = True
            raise

    @contextmanager
    def indivisible(self) -> Iterator[None]:
        """A failure in here leaves a mixed state, so the earlier checkpoint stays."""
        self.is_whole = False
        yield
        self.is_whole = True

    def watch(self, losses: Tensor, step: int) -> None:
        self._step = step + 1
        is_first = (self._first_bad_step == 0) & ~losses.isfinite().all()
        self._first_bad_step += is_first * self._step
        if losses.device.type == "cpu" or step % CHECK_EVERY == 0:
            self._refuse_bad_loss()

    def check(self) -> None:
        """Raise `Diverged` unless every loss so far was finite, and the weights are."""
        self._refuse_bad_loss()
        tensors = self.train_step.model.state_dict().values()
        if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
            self._diverged(self._step)

    @contextmanager
    def saving_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Diverged:
            raise
        except BaseException as error:
            self._save_what_is_whole()
            if is_out_of_memory(error):
                recipe = self.train_step.recipe
                size = int(recipe.batch_size)
                raise InputError(
                    f"out of memory at batch size {size}; try --batch-size {max(1, size // 2)}, or "
                    f"keep the batch and add --set accumulate={2 * recipe.accumulate}"
                ) from error
            raise

    def _save_what_is_whole(self) -> None:
        try:
            if self.is_whole:
                self.check()
                self.save()
        except (OSError, RuntimeError, Diverged) as error:  # the first failure is the one to raise
            say(f"warning: the last steps were not saved: {error}")
        if self.run.last.exists():
            command = f"{self.run.command} --resume {shlex.quote(str(self.run.folder))}"
            device = self.train_step.recipe.device
            say(f"stopped; resume with: {command}{f' --device {device}' if device else ''}")

    def _refuse_bad_loss(self) -> None:
        if step := int(self._first_bad_step):
            self._diverged(step)

    def _diverged(self, step: int) -> None:
        recipe = self.train_step.recipe
        cure = f"--lr {recipe.lr / 10:g}"
        cure += " or --set precision=float32" if self.train_step.precision == torch.float16 else ""
        raise Diverged(
            f"the loss turned nan at step {step}; try {cure}. "
            f"{self.run.last} is the last good checkpoint"
        )


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)
