"""Counting the FLOPs of a step's matrix products, convolutions and attention, and the bytes of all its operators."""

import contextlib
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from runner.records.explanation import Counted
from runner.records.setup import Setup
from runner.ways.settings.attention import AttentionKernel
from runner.ways.structures import tensors
from runner.ways.watching import is_dense
from runner.worker.data import counting
from runner.worker.data.feed import STRATA
from runner.worker.data.source import Batch
from runner.worker.tasks.build import build_reference
from runner.worker.tasks.task import Task, ignore_phase

MOST_BLOCKS, ENOUGH_S = 4, 5  # of the user's batches, if those differ
HAS_MUCH_ARITHMETIC = re.compile(
    r"rnn|lstm|gru|attention|transformer|conv(?!ert)|mm($|_)|(?<![a-z])linear|trilinear$|fft|linalg_(?!vector_norm)|dist|matmul"
)
READS_ONLY_ITS_OUTPUT = re.compile(r"(embedding|index|index_select|gather|take)$")
MOVES_NOTHING = re.compile(r"(^|_)empty|_unsafe_view|_local_scalar_dense")

Arguments = dict[str, Any]  # an operator's, by name


def count_work(setup: Setup, device: torch.device) -> Counted:
    """Count a step's FLOPs and bytes, always in eager: other runtimes do as much or less, but do not show it."""
    task = build_reference(setup, device)
    counter = OperatorCounter({one.untyped_storage().data_ptr() for one in task.model.parameters() if is_dense(one)})
    with task.running(), contextlib.ExitStack() as undo:
        AttentionKernel("sdpa").set_flags(undo)  # nn.MultiheadAttention's fast path is one operator, with no formula
        task.step(task.example(), ignore_phase)  # an optimizer makes its state
        for steps, batch in enumerate(_batches(task), 1):  # noqa: B007
            task.put_state_back()
            with counter:
                task.step(batch, ignore_phase)
            counter.totals["elements"] += task.micro_batches * counting.elements(batch)
    means: dict[str, Any] = {name: total / steps for name, total in counter.totals.items()}
    return Counted(**means, not_counted=sorted(counter.not_counted))


def _batches(task: Task) -> Iterator[Batch]:
    """Yield the timed batches, in representative blocks if they vary: FLOPs need not be proportional to size."""
    if not (task.data and task.data.survey.varies):
        yield from task.batches
        return
    deadline = time.monotonic() + ENOUGH_S
    for _ in range(MOST_BLOCKS):
        yield from (task.fetch() for _ in range(STRATA))
        if time.monotonic() > deadline:
            return


class OperatorCounter(TorchDispatchMode):
    """Counts FLOPs by torch's formulas, and bytes. `FlopCounterMode` counts no bytes, and hides what it left out."""

    def __init__(self, weights: set[int]) -> None:
        super().__init__()
        self._weights = weights  # their addresses
        self.totals: Counter[str] = Counter()
        self.not_counted: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.is_inference_mode_enabled():  # there, `linear` and its like have not been taken apart yet
            with self:
                if (output := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return output
        output = func(*args, **kwargs)
        if func.namespace not in ("profiler", "prim"):
            self._note(func, args, kwargs, output)
        return output

    def _note(self, func: Any, args: Any, kwargs: Any, output: Any) -> None:
        name, flops = func.overloadpacket.__name__, _flops(func, args, kwargs, output)
        if flops is None and (func.namespace not in ("aten", "prims") or HAS_MUCH_ARITHMETIC.search(name)):
            self.not_counted.add(f"{func.namespace}::{name}")
        self.totals.update(operations=1, flops=flops or 0)
        if func.is_view or MOVES_NOTHING.search(name):
            return
        read = output if READS_ONLY_ITS_OUTPUT.search(name) else (args, kwargs)
        for tensor in filter(is_dense, tensors((read, output))):
            storage = tensor.untyped_storage()
            size = min(tensor.nbytes, storage.nbytes())  # an expanded tensor repeats its values
            is_weight = storage.data_ptr() in self._weights
            self.totals.update(bytes=size, matrix_bytes=size * bool(flops or is_weight), weight_bytes=size * is_weight)


def _flops(func: Any, args: Any, kwargs: Any, output: Any) -> int | None:
    name = func.overloadpacket.__name__
    if any(not is_dense(tensor) or tensor.is_nested for tensor in tensors(args)):
        return None  # a sparse or ragged tensor's shape does not tell
    if own := next((formula for pattern, formula in FORMULAS.items() if re.fullmatch(pattern, name)), None):
        return own(dict(zip((one.name for one in func._schema.arguments), args, strict=False)) | kwargs)
    formula = flop_registry.get(func.overloadpacket)
    return formula(*args, **kwargs, out_val=output) if formula else None


def _attention(given: Arguments) -> int:
    """Return the FLOPs of attention. Causal attention needs only the scores up to the diagonal."""
    query, key, value = given["query"], given["key"], given["value"]
    rows, columns = query.shape[-2], key.shape[-2]
    scores = sum(min(row + 1, columns) for row in range(rows)) if given.get("is_causal") else rows * columns
    return 2 * math.prod(query.shape[:-2]) * scores * (query.shape[-1] + value.shape[-1])


def _convolution_backward(given: Arguments) -> int:
    """Return the FLOPs of a convolution's backward: forward's for each gradient. torch's formula ignores groups."""
    positions = given["input"] if given["transposed"] else given["grad_output"]
    return 2 * positions.numel() * given["weight"][0].numel() * sum(given["output_mask"][:2])


FORMULAS: dict[str, Callable[[Arguments], int]] = {
    r"_scaled_dot_product_\w+_backward": lambda given: 2 * _attention(given),  # without what it computes again
    r"_scaled_dot_product_\w+": _attention,
    "convolution_backward": _convolution_backward,
    "mv|dot": lambda given: 2 * given["self"].numel(),
    "addmv": lambda given: 2 * given["mat"].numel(),
}
