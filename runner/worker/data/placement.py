"""What goes to the device beside the model, and which inputs must stay on the CPU."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from runner.ways.structures import children, is_object
from runner.worker.data.source import Batch
from runner.worker.state.model_state import named_state

T = TypeVar("T")


def beside_the_model(function: T, device: torch.device, dtype: torch.dtype | None) -> T:
    """Move a loss or metric that has tensors, such as class weights, to the device. References share it, so copy it."""
    if not isinstance(function, nn.Module):
        return function
    own = [tensor for _, tensor in named_state(function)]
    is_in_place = all(tensor.device == device for tensor in own) and not (dtype and own)
    return function if is_in_place else copy.deepcopy(function).to(device, dtype)


def staying_on_cpu(batch: Batch) -> set[int]:
    """Return the positions in `batch.tensors` that must stay on the CPU.

    If the user put some inputs on a device, these are the others. Otherwise they are a PackedSequence's batch sizes.
    """
    on_cpu = {index for index, tensor in enumerate(batch.tensors) if tensor.device.type == "cpu"}
    if len(on_cpu) < len(batch.tensors):
        return on_cpu
    counts = _packed_batch_sizes(batch.inputs)
    return {index for index in on_cpu if id(batch.tensors[index]) in counts}


def find_lengths(
    model: nn.Module, draw: Callable[[], Batch], call_leaving_on_cpu: Callable[[set[int]], Any]
) -> set[int]:
    """Find the position of the input that a recurrent model packs its sequences by, which torch wants on the CPU.

    Only a trial call can tell that input from labels, or from lengths that the model uses on the device.
    """
    if not any(isinstance(module, nn.RNNBase) for module in model.modules()):
        return set()
    candidates = [{index} for index, t in enumerate(draw().tensors) if t.dim() == 1 and t.dtype == torch.int64]
    if not candidates:
        return set()
    for positions in [set(), *candidates]:
        with contextlib.suppress(RuntimeError), torch.no_grad():
            call_leaving_on_cpu(positions)
            return positions
    return set()


def _packed_batch_sizes(value: Any) -> set[int]:
    if isinstance(value, PackedSequence):
        return {id(value.batch_sizes)}
    inside = {} if is_object(value) else children(value) or {}  # objects may refer to each other
    return {found for child in inside.values() for found in _packed_batch_sizes(child)}
