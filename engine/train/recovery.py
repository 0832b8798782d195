"""When a step fails or is interrupted: retrying it, and saving the last whole step."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from configs.schema import Recipe
from data.loading.loader import Batch
from engine.train.run import Run
from engine.train.step import TrainStep
from utils.memory import is_out_of_memory
from utils.messages import InputError, say, shell_quote

CHECK_EVERY = 50  # steps; on a GPU, looking at the loss means waiting for it
SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Diverged(InputError):
    """The loss or the weights are no longer finite."""


class Recovery:
    """Wraps a step: retries it if that can help, watches its loss, and never saves half of one."""

    def __init__(self, train_step: TrainStep) -> None:
        self.train_step = train_step
        self._is_whole = True  # the state in memory is that of a whole step
        self._buffers = list(train_step.model.buffers())
        self._before = [buffer.clone() for buffer in self._buffers]
        self._first_bad_step = torch.zeros((), dtype=torch.int64, device=train_step.device)
        self._step = 0
        self._signal, self._signalled_at = 0, 0.0

    def attempt(self, batch: Batch, lr: float, step: int, share: float = 1) -> Tensor:
        """The step, again in smaller parts or without the compiler if it fails."""
        _copy(self._before, self._buffers)
        while True:
            self._is_whole = False
            try:
                losses = self.train_step(batch, lr, step, share)
                break
            except BaseException as error:
                if self.train_step.is_updating:
                    raise
                self.train_step.optimizer.zero_grad()
                _copy(self._buffers, self._before)  # a forward pass moves batch norm's statistics
                self._is_whole = True
                if not (isinstance(error, Exception) and self._prepare_retry(error, batch)):
                    raise

        self._step = step + 1
        is_first = (self._first_bad_step == 0) & ~losses.isfinite().all()
        self._first_bad_step += is_first * self._step
        if losses.device.type == "cpu" or step % CHECK_EVERY == 0:
            self._refuse_bad_loss()
        return losses

    def _prepare_retry(self, error: Exception, batch: Batch) -> bool:
        step = self.train_step
        if "more than 1 value per channel" in str(error):
            raise InputError(
                "batch norm can't train on one image at a time with features this coarse; "
                "raise --batch-size or image_size, or --set freeze_batch_norm=true"
            ) from error
        if not is_out_of_memory(error):
            return step.compiler.give_up(error)
        # The other processes may be waiting for this one's gradient.
        if 2 * step.accumulate > len(batch.images) or step.distributed.size > 1:
            return False
        step.double_accumulation()
        say(f"out of memory; going on with accumulate={step.accumulate}, the same batch in parts")
        return True

    @contextmanager
    def indivisible(self) -> Iterator[None]:
        """A failure in here leaves a mixed state, so the earlier checkpoint stays."""
        self._is_whole = False
        yield
        self._is_whole = True

    def check(self) -> None:
        """Raise `Diverged` unless every loss so far was finite, and the weights are."""
        self._refuse_bad_loss()
        tensors = self.train_step.model.state_dict().values()
        if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
            self._diverged(self._step)

    def _refuse_bad_loss(self) -> None:
        if step := int(self._first_bad_step):
            self._diverged(step)

    def _diverged(self, step: int) -> None:
        cure = f"--lr {self.train_step.recipe.lr / 10:g}"
        cure += " or --set precision=float32" if self.train_step.precision == torch.float16 else ""
        raise Diverged(f"the loss turned nan at step {step}; try {cure}")

    @contextmanager
    def saving_on_failure(self, run: Run, save: Callable[[], None]) -> Iterator[None]:
        """In here, Ctrl-C and SIGTERM also wait for `stop_if_asked`."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        handlers = {n: signal.signal(n, self._note) for n in (SIGNALS if in_main_thread else ())}
        try:
            yield
        except Diverged as error:
            raise Diverged(f"{error}. {run.last} is the last good checkpoint") from None
        except BaseException:
            self._save_what_is_whole(run, save)
            raise
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _save_what_is_whole(self, run: Run, save: Callable[[], None]) -> None:
        try:
            if self._is_whole:
                self.check()
                save()
        except (OSError, RuntimeError, Diverged) as error:  # the first failure is the one to raise
            say(f"warning: the last steps were not saved: {error}")
        if run.last.exists():
            command = f"{run.command} --resume {shell_quote(str(run.folder))}"
            device = self.train_step.recipe.device
            say(f"stopped; resume with: {command}{f' --device {device}' if device else ''}")

    def stop_if_asked(self) -> None:
        """Between two steps, all processes stop if any got a signal."""
        if number := self.train_step.distributed.max(self._signal):
            _stop(number)

    def _note(self, number: int, _: object) -> None:
        if not self._signal:
            self._signal, self._signalled_at = number, time.monotonic()
        elif time.monotonic() - self._signalled_at > 1:  # asked again, not passed on by a launcher
            _stop(number)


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


def _stop(number: int) -> None:
    """Do what the signal would have done."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    """One type at a time, as CUDA would copy a mixed list tensor by tensor."""
    for dtype in {tensor.dtype for tensor in targets}:
        ours, theirs = ([t for t in part if t.dtype == dtype] for part in (targets, sources))
        torch._foreach_copy_(ours, theirs)
