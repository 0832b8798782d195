"""The pretend device's tensors: where they are, what may be done with them, and what waits."""

import math
import threading
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

CPU = torch.device("cpu")
# By storage address, which the weak reference keeps from being reused. An attribute on the storage
# would be simpler, but torch 2.9 loses those when it collects garbage.
PLACES = {}
# Operators whose result, or its shape, the host can't know without the device.
WAITING = {
    "_local_scalar_dense", "item", "is_nonzero", "equal", "allclose", "nonzero", "argwhere",
    "masked_select", "bincount", "_unique2", "unique_dim", "unique_consecutive", "nms",
}  # fmt: skip
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
# Without an MPS entry in torch 2.9's native_functions.yaml. Not all: those near to our work.
NOT_ON_MPS = {
    "embedding_bag", "_embedding_bag", "_embedding_bag_forward_only", "grid_sampler_2d_backward",
    "_upsample_bilinear2d_aa_backward", "_upsample_bicubic2d_aa_backward", "unique_dim",
    "mode", "take", "put_", "index_reduce", "_standard_gamma", "_sample_dirichlet",
    "poisson", "linalg_qr", "_linalg_eigh", "channel_shuffle",
}  # fmt: skip


def device_of(tensor):
    """None for a tensor that is on the CPU and says so."""
    return PLACES.get(tensor.untyped_storage()._cdata, (None,))[0]


def tensors_in(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


class Machine:
    """The pretend devices' state, which tests may read and set."""

    def __init__(self, kind):
        PLACES.clear()
        self.kind = kind
        self.current = 0  # the card that plain "cuda" means
        self.opened = set()  # the devices that were used
        self.waits = []  # what made the host wait, in order
        self.waits_raise = False
        self.operators = set()  # the names of those that ran on a device
        self.largest = math.inf  # bytes; a larger tensor is out of memory
        self.tape = None  # the operators of a CUDA graph that is being captured
        self.call = _Call()

    @contextmanager
    def running(self):
        # Pushed directly: `with mode` also sets a global, which threads would restore out of turn.
        operators = _Operators(self)  # torch 2.9 frees a popped mode early, unless it is held
        torch._C._push_on_torch_dispatch_stack(operators)
        try:
            with _Functions(self):
                yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    @contextmanager
    def unwatched(self):
        before, self.call.is_watched = self.call.is_watched, False
        try:
            yield
        finally:
            self.call.is_watched = before

    def resolve(self, device):
        """With its index; None for the CPU."""
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if device.type == "cpu":
            return None
        if device.type != self.kind or (device.index or 0) > 1:
            raise RuntimeError(f"this machine has no {device}")
        return torch.device(self.kind, self.current if device.index is None else device.index)

    def place(self, tensor, device):
        if device is not None:
            if device.type == "mps" and tensor.dtype == torch.float64:
                raise TypeError("MPS doesn't support float64")
            storage = tensor.untyped_storage()
            if storage.nbytes() > self.largest:
                raise torch.OutOfMemoryError("CUDA out of memory")
            PLACES[storage._cdata] = device, StorageWeakRef(storage)
            self.opened.add(device)
        return tensor

    def wait(self, cause):
        self.waits.append(cause)
        if self.tape is not None:
            raise RuntimeError(f"{cause}: operation not permitted when stream is capturing")
        if self.waits_raise:
            raise RuntimeError(f"called a synchronizing CUDA operation: {cause}")


class _Call(threading.local):
    """The torch function that this thread is in."""

    device = None  # where the tensors that it makes from nothing belong
    is_watched = True


class _Functions(TorchFunctionMode):
    """Answers where a tensor is, and moves it."""

    def __init__(self, machine):
        super().__init__()
        self.machine = machine

    def __torch_function__(self, function, types, args=(), kwargs=None):
        machine, kwargs, name = self.machine, kwargs or {}, getattr(function, "__name__", "")
        if name == "untyped_storage" or not machine.call.is_watched:
            return function(*args, **kwargs)
        first = next(tensors_in((*args, *kwargs.values())), None)
        device = None if first is None else device_of(first)
        if name == "__get__":
            answer = device and _whereabouts(device).get(function.__self__.__name__)
            return function(*args) if answer is None else answer
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *args, **kwargs)
        if name in ("pin_memory", "is_pinned", "record_stream"):
            return self._pinning(name, first)
        if device and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(f"can't convert {device} device type tensor to numpy")
        if device and name in ("numpy", "tolist"):
            machine.wait(name)
        if name in ("__deepcopy__", "one_hot"):  # on a CPU alone, the second reads its input
            with machine.unwatched():
                return machine.place(function(*args, **kwargs), device)

        if kwargs.get("pin_memory"):
            made = self.__torch_function__(function, types, args, kwargs | {"pin_memory": False})
            return self._pinning("pin_memory", made)
        if kwargs.get("device") is not None and name != "_parse_to":
            if torch.device(kwargs["device"]).type == "meta":
                return function(*args, **kwargs)
            device, kwargs = machine.resolve(kwargs["device"]), kwargs | {"device": CPU}
        if name in ("tensor", "as_tensor", "asarray", "new_tensor"):
            return self._move("to", function(*args, **kwargs), device or CPU)
        before, machine.call.device = machine.call.device, device
        try:
            return function(*args, **kwargs)
        finally:
            machine.call.device = before

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        source = device_of(tensor)
        if name != "to":
            named = args[0] if args else kwargs.pop("device", None)
            args = (name if named is None else named,)
        elif args and isinstance(args[0], Tensor):
            args = (device_of(args[0]) or CPU, args[0].dtype, *args[1:])
        layout = kwargs.pop("memory_format", None) or torch.preserve_format
        asked, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        target = source if asked is None else self.machine.resolve(asked)
        if target == source:
            return tensor.to(dtype=dtype, copy=copy, memory_format=layout)
        if not (non_blocking or (source and target)):
            self.machine.wait(f"a copy from {source or CPU} to {target or CPU}")
        with self.machine.unwatched():
            moved = tensor.to(dtype=dtype, copy=True, memory_format=layout)
        return self.machine.place(moved, target)

    def _pinning(self, name, tensor):
        if name != "pin_memory":
            return hasattr(tensor.untyped_storage(), "is_pretend_pinned")
        if device_of(tensor):
            raise RuntimeError("only dense CPU tensors can be pinned")
        self.machine.opened.add(self.machine.resolve("cuda"))  # pinning needs a card's context
        pinned = tensor.clone()
        pinned.untyped_storage().is_pretend_pinned = True
        return pinned


def _whereabouts(device):
    kind = device.type
    return {"device": device, "is_cpu": False, "is_cuda": kind == "cuda", "is_mps": kind == "mps"}


class _Operators(TorchDispatchMode):
    """Checks each operator, backward ones too, and puts its results where its inputs are."""

    def __init__(self, machine):
        super().__init__()
        self.machine = machine

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled here, and guarding against it doubles the time

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        machine, kwargs, name = self.machine, kwargs or {}, operator.overloadpacket.__name__
        if not machine.call.is_watched:
            return operator(*args, **kwargs)
        inputs = list(tensors_in((*args, *kwargs.values())))
        made_anew = not inputs or name.startswith("new_") or name.endswith("_like")
        device = machine.call.device if made_anew else self._common_device(name, args, inputs)
        if device is None:
            return operator(*args, **kwargs)

        machine.operators.add(name)
        if device.type == "mps":
            _refuse_on_mps(name, inputs)
        if name in WAITING or (name == "repeat_interleave" and _size_is_unknown(operator, kwargs)):
            machine.wait(name)
        result = operator(*args, **kwargs)
        if name != "copy_":
            for tensor in tensors_in([result]):
                machine.place(tensor, device)
        if name in UNINITIALISED and result.is_floating_point():
            result.fill_(math.nan)
        if machine.tape is not None:
            machine.tape.record(operator, args, kwargs, result)
        return result

    def _common_device(self, name, args, inputs):
        places = [device_of(tensor) for tensor in inputs]
        device = next(filter(None, places), None)
        if device is None:
            return None
        if name == "copy_":
            if None in places and not any(args[2:]):  # the third argument is non_blocking
                self.machine.wait("a copy between the CPU and the device")
            return device
        if name in INDEXING and places[0]:
            self._check_indices(args)
            inputs = [args[0], *args[2:3]]
            places = map(device_of, inputs)
        for tensor, place in zip(inputs, places, strict=True):
            is_written = tensor is inputs[0] and name.endswith("_")
            if place != device and (place or tensor.ndim or is_written):
                raise RuntimeError(
                    f"{name}: Expected all tensors to be on the same device, "
                    f"but found {device} and {place or CPU}"
                )
        return device

    def _check_indices(self, args):
        indices = list(tensors_in(args[1]))
        fills_a_mask = len(indices) == 1 and len(args) > 2 and not device_of(args[2])
        for index in indices:
            if not device_of(index):
                self.machine.wait("an index on the CPU")
            elif index.dtype == torch.bool and not fills_a_mask:
                self.machine.wait("a boolean index")


def _size_is_unknown(operator, kwargs):
    return "Tensor" in operator._overloadname and kwargs.get("output_size") is None


def _refuse_on_mps(name, inputs):
    if name in NOT_ON_MPS:
        raise NotImplementedError(f"aten::{name} is not currently implemented for the MPS device")
    if name.startswith("scatter_reduce") and inputs[0].dtype == torch.int64:
        raise RuntimeError(f"{name}: not supported for torch.int64")
    if name == "softplus" and not inputs[0].is_contiguous():
        raise RuntimeError(f"{name}: is wrong for a tensor that is not contiguous (pytorch#131736)")
    if name == "native_batch_norm_backward" and not all(t.is_contiguous() for t in inputs[:2]):
        raise RuntimeError(f"{name}: gives a wrong gradient in channels-last (pytorch#175189)")
