"""A CUDA device made of CPU tensors: asynchronous, with a limit on memory, TF32, and the libraries' error messages.

The product runs unchanged on `cuda:0`. Each replicate has a context of its own, and all of them share the card.
A `MacCard` is `mps` instead, and refuses what our own code asks of it that torch has no kernel for there.
"""

import contextlib
import functools
import weakref
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from runner.worker import replicate
from runner.worker.timing.clock import clock_for
from tests.support import mps_kernels

MB = 2**20
CONTEXT_BYTES = 500 * MB
LAUNCH_NS = 5_000
SLOW_PLAN_FACTOR = 3
MARKER = torch.device("cpu:1")  # stands for cuda:0 between the two modes
OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 16.00 GiB"
ILLEGAL_ACCESS = "CUDA error: an illegal memory access was encountered"
LENGTHS = "'lengths' argument should be a 1D CPU int64 tensor, but got 1D cuda:0 Long tensor"


class Card:
    """A tensor's byte takes `scale` bytes of its memory, and `ns_per_byte` of its time."""

    current = None  # the context of the replicate that is answering
    device = torch.device("cuda:0")

    def __init__(self, monkeypatch, total_mb=16_000, scale=1, ns_per_byte=10, message=OUT_OF_MEMORY, capability=(8, 0)):
        self.total, self.scale, self.ns_per_byte, self.message = total_mb * MB, scale, ns_per_byte, message
        self.contexts, self.most_contexts, self.slow_plans_timed = [], 0, 0
        self.now_ns = self.busy_until_ns = 0
        self.has_tf32 = capability >= (8, 0)
        self.stand_in(monkeypatch, capability)
        monkeypatch.setattr(replicate, "clock_for", functools.partial(clock_for, now=lambda: self.now_ns))

    def stand_in(self, monkeypatch, capability):
        answers = {
            "init": lambda: None,
            "set_device": lambda device: None,
            "manual_seed_all": lambda seed: None,
            "get_rng_state": lambda: torch.get_rng_state(),
            "is_initialized": lambda: Card.current is not None,
            "get_device_capability": lambda device: capability,
            "get_device_properties": lambda device: SimpleNamespace(name="Simulated", uuid="0"),
            "get_device_name": lambda device: "Simulated",
            "synchronize": lambda device=None: self.synchronize(),
            "mem_get_info": lambda: (self.free, self.total),
            "memory_stats": lambda: {"num_ooms": Card.current.failures},
            "memory_reserved": lambda: Card.current.reserved,
            "max_memory_allocated": lambda: Card.current.peak_allocated,
            "max_memory_reserved": lambda: Card.current.peak_reserved,
            "empty_cache": lambda: Card.current.empty_cache(),
            "reset_peak_memory_stats": lambda: Card.current.reset_peaks(),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)

    def admit(self, operator, result):
        pass

    @property
    def free(self):
        return self.total - sum(CONTEXT_BYTES + context.reserved + context.outside for context in self.contexts)

    def new_context(self):
        self.contexts.append(Context(self))
        self.most_contexts = max(self.most_contexts, len(self.contexts))
        return self.contexts[-1]

    def launch(self, ns):
        self.now_ns += LAUNCH_NS
        self.busy_until_ns = max(self.busy_until_ns, self.now_ns) + ns

    def synchronize(self):
        if Card.current.is_dead:
            raise RuntimeError(ILLEGAL_ACCESS)
        self.now_ns = max(self.now_ns, self.busy_until_ns)


class MacCard(Card):
    device = torch.device("mps:0")

    def stand_in(self, monkeypatch, capability):
        self.has_tf32 = False
        monkeypatch.setattr(torch.mps, "synchronize", self.synchronize)
        monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda: Card.current.reserved)
        monkeypatch.setattr(torch.mps, "get_rng_state", lambda: torch.get_rng_state())

    def admit(self, operator, result):
        if not mps_kernels.is_asked_by_us():
            return
        if any(getattr(leaf, "dtype", None) == torch.float64 for leaf in tree_leaves(result)):
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64")
        if not mps_kernels.has(operator):
            raise RuntimeError(f"The operator '{operator}' is not currently implemented for the MPS device")


class Context(TorchDispatchMode):
    def __init__(self, card):
        super().__init__()
        self.card, self.is_dead, self.is_timed = card, False, False
        self.allocated = self.reserved = self.peak_allocated = self.peak_reserved = self.failures = 0
        self.outside = 0  # bytes that another library than torch holds
        self._storages, self._slow_shapes = set(), set()

    @contextlib.contextmanager
    def answering(self, request):
        Card.current, self.is_timed = self, request == "turn"
        try:
            with _Renaming(self), self:
                yield
        finally:
            Card.current = None

    def end(self):
        self.card.contexts.remove(self)

    def holds(self, value):
        return isinstance(value, torch.Tensor) and id(value.untyped_storage()) in self._storages

    def empty_cache(self):
        self.reserved = self.allocated

    def reset_peaks(self):
        self.peak_allocated, self.peak_reserved = self.allocated, self.reserved

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.overloadpacket.__name__ in ("equal", "view"):  # the JIT's constants reach us as plain numbers
            args = [torch.tensor(arg) if isinstance(arg, int | float) else arg for arg in args]
        with torch._C.DisableTorchFunction():
            reads_device = any(map(self.holds, tree_leaves((args, kwargs))))
            writes_device = kwargs["device"] == MARKER if self._names_a_device(func, kwargs) else reads_device
            if not reads_device and not writes_device:
                return func(*args, **kwargs)
            if self.is_dead:
                raise RuntimeError(ILLEGAL_ACCESS)
            is_convolution = func.overloadpacket.__name__ in ("convolution", "_convolution", "conv2d")
            if is_convolution and self.card.has_tf32 and torch.backends.cudnn.allow_tf32:
                args = (*map(_cut_to_tf32, args[:2]), *args[2:])
            if func is torch.ops.aten.addmm.default and self.card.has_tf32 and torch.backends.cuda.matmul.allow_tf32:
                args = (args[0], *map(_cut_to_tf32, args[1:]))
            result = func(*args, **kwargs)
            self.card.admit(func, result if writes_device else None)
            made = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
            made = made[:1] if func is torch.ops.aten._pack_padded_sequence.default else made
            if not writes_device or not made:
                self.card.synchronize()
                return result
            size = sum(self.allocate(tensor) for tensor in made)
            factor = self._plan(made[0]) if is_convolution else 1
            self.card.launch(size * self.card.ns_per_byte * factor)
            return result

    def _names_a_device(self, func, kwargs):
        """C++ passes on a tensor's own device, which is the CPU, to `new_zeros` and the like."""
        return kwargs.get("device") == MARKER or (func is torch.ops.aten._to_copy.default and _Renaming.to_host)

    def allocate(self, tensor):
        storage = tensor.untyped_storage()
        if id(storage) in self._storages:
            return 0
        size = storage.nbytes() * self.card.scale
        if not self._reserve(size):
            raise (torch.OutOfMemoryError if self.card.message == OUT_OF_MEMORY else RuntimeError)(self.card.message)
        self.allocated += size
        self.peak_allocated = max(self.peak_allocated, self.allocated)
        self._storages.add(id(storage))
        weakref.finalize(storage, self._free, id(storage), size)
        return storage.nbytes()

    def _free(self, key, size):
        self._storages.discard(key)
        self.allocated -= size

    def _reserve(self, size):
        if self.allocated + size - self.reserved > max(0, self.card.free):
            self.failures += 1
            return False
        self.reserved = max(self.reserved, self.allocated + size)
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return True

    def _plan(self, output):
        """Without room for its workspace, cuDNN takes a slower plan, and keeps to it."""
        if output.shape not in self._slow_shapes and not self._reserve(output.nbytes * self.card.scale):
            self._slow_shapes.add(output.shape)
        is_slow = output.shape in self._slow_shapes
        self.card.slow_plans_timed += is_slow and self.is_timed
        return SLOW_PLAN_FACTOR if is_slow else 1


class _Renaming(TorchFunctionMode):
    to_host = False

    def __init__(self, context):
        super().__init__()
        self._context = context

    def __torch_function__(self, func, types, args=(), kwargs=None):
        holds, device = self._context.holds, self._context.card.device
        if func == torch.Tensor.device.__get__:
            return device if holds(args[0]) else func(*args)
        if func is torch._pack_padded_sequence and holds(args[1]):
            raise RuntimeError(LENGTHS)
        if func in (torch.conv1d, torch.conv2d) and torch.jit.is_tracing():  # under a mode, the tracer would miss it
            with _disable_current_modes():
                output = func(*args, **(kwargs or {}))
            self._context.allocate(output)
            return output
        if func in (torch.device, torch._C._nn._parse_to):
            return func(*args, **(kwargs or {}))
        args, kwargs = tree_map(lambda value: MARKER if _names(value, device.type) else value, (args, kwargs or {}))
        if func is torch.Tensor.cpu:
            func, args = torch.Tensor.to, (*args, "cpu")
        _Renaming.to_host = func is torch.Tensor.to and any(v != MARKER for v in args[1:] if _names(v, "cpu"))
        if _Renaming.to_host and holds(args[0]):
            kwargs["copy"] = True
        try:
            return func(*args, **kwargs)
        finally:
            _Renaming.to_host = False


def _names(value, kind):
    return isinstance(value, str | torch.device) and str(value).partition(":")[0] == kind


def _cut_to_tf32(tensor):
    """Without the 13 lowest bits."""
    return (tensor.view(torch.int32) & -(2**13)).view(torch.float32) if tensor.dtype == torch.float32 else tensor
