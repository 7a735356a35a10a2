"""Why a cell cannot take the model's place, though it has given the same tensors on the inputs that were tried."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from runner.ways.structures import tensors
from runner.worker.check.kept_state import unshared_state
from runner.worker.check.recording import Recording
from runner.worker.check.references import References
from runner.worker.data import ranges
from runner.worker.error_kinds import caller_of_torch
from runner.worker.tasks.task import Task

Place = tuple[str, int]

READS_VALUES = {"__bool__", "__int__", "__float__", "__index__", "__array__", "__contains__", "item", "tolist", "numpy"}
READS_VALUES |= {"equal", "allclose", "is_nonzero"}
READS_SIZES = {"__get__", "__len__", "__iter__", "size", "numel"}
SIZED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "nms"}
VALUES, SIZE = 1, 2  # which property of a tensor depends on the values of the inputs


def unfit(references: References, baseline: Recording, frozen: list[Place]) -> str | None:
    ours, theirs = references.cell.structure, references.eager.structure
    if path := next((path for path in theirs | ours if ours.get(path) != theirs.get(path)), None):
        given, wanted = (f"a {side[path]}" if path in side else "missing" for side in (ours, theirs))
        return f"its results come in another structure: {path} is {given}, and the model's is {wanted}"
    if lost := [path for path in (*references.eager.written, *baseline.written) if path not in references.cell.written]:
        return f"the model writes to its argument {lost[0]}, and this way does not"
    if references.task.setup.as_shipped and (why := unshared_state(references)):
        return why
    # Torch's own code freezes sizes all the time, so only its reads of the inputs' values count.
    suspects = [*frozen, *map(tuple, references.task.ways.FACTS.get("frozen_in_torch", ()))]
    if suspects and (place := reading_values(references.eager_task, suspects)):
        return f"tracing froze a value at {named(place)} that depends on the inputs, so others may go wrong"
    if frozen and not references.sequence.is_unseen:
        return f"tracing froze a value at {named(frozen[0])}, and the inputs could not be varied"
    if frozen and ranges.combinations(references.task.ranges) > len(references.sequence):
        return f"tracing froze a value at {named(frozen[0])}, and its range has more sizes than could be checked"
    return None


def reading_values(eager: Task, suspects: list[Place]) -> Place | None:
    """The first of the places at which the model reads something that depends on the values of its inputs."""
    batch = eager.example()
    with eager.running(), InputReads(batch.tensors) as reads:
        eager.forward(batch)
    return next((place for place in suspects if place in reads.places), None)


def named(place: Place) -> str:
    return f"{Path(place[0]).name}:{place[1]}"


class InputReads(TorchFunctionMode):
    """Finds the lines where Python reads something that was computed from the values of the inputs."""

    def __init__(self, inputs: list[torch.Tensor]) -> None:
        super().__init__()
        self.places: set[Place] = set()
        self._depends = WeakIdKeyDictionary(dict.fromkeys(inputs, VALUES))

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, given, name = func(*args, **(kwargs or {})), tensors((args, kwargs)), getattr(func, "__name__", "")
        depends = max((self._depends.get(tensor, 0) for tensor in given), default=0)
        if not depends:
            return result
        is_masking = name == "__getitem__" and any(tensor.dtype == torch.bool for tensor in given[1:])
        is_sized = name in SIZED_BY_VALUES or is_masking or (name == "where" and len(args) == 1)
        written = given[:1] if name == "__setitem__" else tensors(result)
        for tensor in written:
            self._depends[tensor] = SIZE if is_sized else depends
        if name in READS_VALUES or (depends == SIZE and name in READS_SIZES):
            frame = caller_of_torch(sys._getframe(1))
            # A size may be read on one line and frozen on a later one.
            lines = [frame.f_lineno] if name in READS_VALUES else [line for *_, line in frame.f_code.co_lines()]
            self.places |= {(frame.f_code.co_filename, line) for line in lines if line}
        return result
