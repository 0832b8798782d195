"""When a step fails or is interrupted: retrying it, and saving the last whole step."""

import shlex
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor

from configs.schema import Recipe
from data.loading.loader import Batch
from engine.train.checkpoint import Run
from engine.train.compiling import go_eager
from engine.train.step import TrainStep
from utils.memory import is_out_of_memory
from utils.messages import InputError, say

CHECK_EVERY = 50  # steps; on a GPU, looking at the loss means waiting for it


class Diverged(InputError):
    """The loss or the weights are no longer finite."""


class Gradient:
    """A step's gradient, tried again in smaller parts or without the compiler if that can help."""

    def __init__(self, train_step: TrainStep) -> None:
        self.train_step = train_step
        self.is_whole = True  # the state in memory is that of a whole step
        self._buffers = list(train_step.model.buffers())
        self._before = [buffer.clone() for buffer in self._buffers]

    def gradient(self, batch: Batch, share: float = 1) -> Tensor:
        """A forward pass changes batch norm's statistics; if its step fails, they are put back."""
        _copy(self._before, self._buffers)
        while True:
            try:
                return self.train_step.gradient(batch, share)
            except BaseException as error:
                self._undo()
                if not (isinstance(error, Exception) and self._mend(error, len(batch.images))):
                    raise

    def rehearse(self, batch: Batch) -> None:
        """Take the device memory that steps will need, and change nothing."""
        trained = [p for p in self.train_step.model.parameters() if p.requires_grad]
        moments = [torch.empty_like(weight) for weight in 2 * trained]  # the optimiser's
        self.gradient(batch)
        self._undo()
        del moments  # torch keeps what was freed, so the driver no longer counts it as free

    def _undo(self) -> None:
        self.is_whole = False
        self.train_step.optimizer.zero_grad()
        _copy(self._buffers, self._before)
        self.is_whole = True

    def _mend(self, error: Exception, images: int) -> bool:
        step = self.train_step
        if "more than 1 value per channel" in str(error):
            raise InputError(
                "batch norm can't train on one image at a time with features this coarse; "
                "raise --batch-size or image_size, or --set freeze_batch_norm=true"
            ) from error
        if not is_out_of_memory(error):
            return go_eager(step, error)
        # The other processes may be waiting for this one's gradient.
        if 2 * step.accumulate > images or step.distributed.size > 1:
            return False
        step.accumulate *= 2
        say(f"out of memory; going on with accumulate={step.accumulate}, the same batch in parts")
        return True


class Recovery(Gradient):
    """Also watches the loss, and saves the last whole step when training stops early."""

    def __init__(self, train_step: TrainStep, run: Run, save: Callable[[], None]) -> None:
        super().__init__(train_step)
        self.run, self.save = run, save
        self._first_bad_step = torch.zeros((), dtype=torch.int64, device=train_step.device)
        self._step = 0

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
        except BaseException:
            self._save_what_is_whole()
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


@contextmanager
def explaining_out_of_memory(recipe: Recipe) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        size = int(recipe.batch_size)
        raise InputError(
            f"out of memory at batch size {size}; try --batch-size {max(1, size // 2)}, "
            f"--set accumulate={2 * recipe.accumulate}, --set cache=disk or a smaller image_size"
        ) from error


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)


SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupts:
    """While it is entered, a first signal is only noted."""

    def __init__(self) -> None:
        self.received = 0  # a signal's number
        self._when = 0.0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: object) -> None:
        if not self.received:
            self.received, self._when = number, time.monotonic()
        elif time.monotonic() - self._when > 1:  # asked again, not just passed on by a launcher
            stop(number)


def stop(number: int) -> None:
    """Do what the signal would have done."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
