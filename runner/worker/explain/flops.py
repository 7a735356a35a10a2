"""Counting the FLOPs of a step's matrix products, convolutions and attention, and the bytes of all its operators."""

import contextlib
import importlib
import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

from runner.records.explanation import Counted
from runner.records.samples import DATA
from runner.ways.settings.attention import AttentionKernel
from runner.ways.structures import tensors
from runner.ways.watching import is_dense
from runner.worker.explain.steps import Steps, Watch
from runner.worker.together.peers import local_shard

HAS_MUCH_ARITHMETIC = re.compile(
    r"rnn|lstm|gru|attention|transformer|conv(?!ert)|mm($|_)|(?<![a-z])linear|trilinear$|fft|linalg_(?!vector_norm)|dist|matmul"
)
READS_ONLY_ITS_OUTPUT = re.compile(r"(embedding|index|index_select|gather|take)$")
MOVES_NOTHING = re.compile(r"(^|_)empty|_unsafe_view|_local_scalar_dense")

Arguments = dict[str, Any]  # an operator's, by name


def count_work(steps: Steps) -> Counted:
    """Count a step's FLOPs and bytes. `steps` are in eager: other runtimes do as much or less, but do not show it."""
    weights = {one.untyped_storage().data_ptr() for one in map(local_shard, steps.weights) if is_dense(one)}
    totals: Counter[str] = Counter()
    not_counted: set[str] = set()
    count = 0
    with contextlib.ExitStack() as undo:
        AttentionKernel("sdpa").set_flags(undo)  # nn.MultiheadAttention's fast path is one operator, with no formula
        steps.take(Watch())  # an optimizer makes its state
        for step in steps.representative():
            counter = OperatorCounter(weights)
            taken = step(counter)
            if taken.is_usual:
                count += 1
                totals.update(counter.totals, elements=taken.input_elements)
                not_counted |= counter.not_counted
    if not count:
        return Counted(problem="every step that was tried held other work, such as a validation")
    means: dict[str, Any] = {name: total / count for name, total in totals.items()}
    return Counted(**means, not_counted=sorted(not_counted))


class OperatorCounter(TorchDispatchMode, Watch):
    """Counts FLOPs by torch's formulas, and bytes. `FlopCounterMode` counts no bytes, and hides what it left out."""

    def __init__(self, weights: set[int]) -> None:
        super().__init__()
        self._weights = weights  # their addresses
        # Imported only now, since it loads Triton, which would count as the memory of every cell.
        self._formulas = importlib.import_module("torch.utils.flop_counter").flop_registry
        self.totals: Counter[str] = Counter()
        self.not_counted: set[str] = set()
        self._before_phase = self.totals.copy(), self.not_counted.copy()

    def mark(self, phase: str) -> None:
        if phase == DATA:  # making the batch is no work of the model's
            self.totals, self.not_counted = self._before_phase
        self._before_phase = self.totals.copy(), self.not_counted.copy()
        # The end of an `inference_mode` block turns off a mode that was entered inside it.
        if _get_current_dispatch_mode() is self:
            self.__exit__(None, None, None)
            self.__enter__()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.is_inference_mode_enabled():  # there, `linear` and its like have not been taken apart yet
            with self:
                if (output := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return output
        output = func(*args, **kwargs)
        if func.namespace not in ("profiler", "prim", "c10d", "_c10d_functional"):
            self._note(func, args, kwargs, output)
        return output

    def _note(self, func: Any, args: Any, kwargs: Any, output: Any) -> None:
        name, flops = func.overloadpacket.__name__, _flops(func, args, kwargs, output, self._formulas)
        if flops is None and (func.namespace not in ("aten", "prims") or HAS_MUCH_ARITHMETIC.search(name)):
            self.not_counted.add(f"{func.namespace}::{name}")
        self.totals.update(operations=1, flops=flops or 0)
        if func.is_view or MOVES_NOTHING.search(name):
            return
        read = output if READS_ONLY_ITS_OUTPUT.search(name) else (args, kwargs)
        for tensor in filter(is_dense, map(local_shard, tensors((read, output)))):
            storage = tensor.untyped_storage()
            size = min(tensor.nbytes, storage.nbytes())  # an expanded tensor repeats its values
            is_weight = storage.data_ptr() in self._weights
            self.totals["bytes"] += size
            if flops or is_weight:
                self.totals["matrix_bytes"] += size
            if is_weight:
                self.totals["weight_bytes"] += size


def _flops(func: Any, args: Any, kwargs: Any, output: Any, torchs_formulas: Any) -> int | None:
    name = func.overloadpacket.__name__
    if any(not is_dense(tensor) or tensor.is_nested for tensor in tensors(args)):
        return None  # a sparse or ragged tensor's shape does not tell
    if own := next((formula for pattern, formula in FORMULAS.items() if re.fullmatch(pattern, name)), None):
        return own(dict(zip((one.name for one in func._schema.arguments), args, strict=False)) | kwargs)
    formula = torchs_formulas.get(func.overloadpacket)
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
