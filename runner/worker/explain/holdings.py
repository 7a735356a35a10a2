"""What holds a step's memory at its peak, from the allocations that torch's profiler records."""

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.profiler import ProfilerActivity, profile, record_function

from runner.records.explanation import Held
from runner.ways.structures import tensors
from runner.ways.watching import is_dense
from runner.worker import main_thread
from runner.worker.cuda import BYTES_PER_MB
from runner.worker.explain.steps import Range, Steps, until_usual
from runner.worker.state.snapshot import is_scripted

# Ranges that we put into the profile, and those that torch does.
STEP, MODULE, GRADIENT = "step that counts", "module ", "gradient at "
PHASES = {"autograd::engine::evaluate_function": "backward", "Optimizer.": "the optimizer"}
MOST_MODULES = 30


@dataclass(frozen=True)
class Place:
    """Where an event happens."""

    phase: str = "forward"
    module: str | None = None  # the innermost
    operator: int | None = None  # the outermost, by its start


@dataclass(eq=False)
class Block:
    size: int
    kind: str
    place: Place


def held_at_peak(steps: Steps) -> Held:
    """Profile a step, and return what holds its memory at the peak."""
    optimizers: set[Any] = set()
    trained = {weight for weight in steps.weights if weight.requires_grad and weight.is_leaf and steps.trains}
    with contextlib.ExitStack() as undo:
        undo.enter_context(register_optimizer_step_pre_hook(lambda optimizer, *_: optimizers.add(optimizer)))
        for weight in trained:
            undo.enter_context(weight.register_post_accumulate_grad_hook(_mark_gradient))
        if steps.runs_module_by_module:  # then activations can be told apart by module
            _mark_modules(steps.modules, undo)
        with main_thread.entered(profile(activities=[ProfilerActivity.CPU], profile_memory=True)) as profiler:
            steps.take_largest(Range("step before"))  # the profiler knows only what it has seen being made
            taken = until_usual(steps.take_largest, lambda: Range(STEP))
            gradients = _storages(weight.grad for weight in trained)
    events = _in_order(profiler.profiler.kineto_results.experimental_event_tree())
    at_peak, phase, kept = _replay(events, steps.device)

    seen_being_made = {event.extra_fields.ptr for event, _ in events if hasattr(event.extra_fields, "alloc_size")}
    sizes = Counter(
        weights=bytes_of(steps.weights),
        gradients=sum(size for address, size in gradients.items() if address not in seen_being_made),
        optimizer=bytes_of(tensors([list(one.state.values()) for one in optimizers])),
        activations=taken.input_bytes,
    )
    sizes.update(_sums((block.kind, block.size) for block in at_peak if block.kind in sizes))
    made = ((block.place.module, block.size) for block in kept if block.kind == "activations")
    modules = _sums((module, size) for module, size in made if module).most_common(MOST_MODULES)
    return Held(_in_megabytes(sizes.items()), phase, _in_megabytes(modules))


def _replay(events: list[tuple[Any, Place]], device: torch.device) -> tuple[list[Block], str, list[Block]]:
    """The blocks at the last step's peak, the phase of that, and the activations that backward starts with."""
    alive: dict[int, Block] = {}
    at_peak: list[Block] = []
    kept: list[Block] = []
    total, most, peak_phase, counts = 0, -1, "forward", False
    for event, place in events:
        if event.name == STEP:  # any earlier one held other work
            most, kept, counts = -1, [], True
        if counts and place.phase == "backward" and not kept:
            kept = list(alive.values())
        if event.name.startswith(GRADIENT) and (block := alive.get(int(event.name.removeprefix(GRADIENT)))):
            block.kind = "gradients"
        fields = event.extra_fields
        if not hasattr(fields, "alloc_size") or fields.device.type != device.type:
            continue
        if fields.alloc_size < 0:
            if freed := alive.pop(fields.ptr, None):
                total -= freed.size
                if place.operator and place.operator == freed.place.operator:  # it was a workspace
                    freed.kind = "other"
            continue
        kind = "activations" if place.module or place.phase == "forward" else "other"
        alive[fields.ptr], total = Block(fields.alloc_size, kind, place), total + fields.alloc_size
        if counts and total > most:
            most, peak_phase, at_peak = total, place.phase, list(alive.values())
    return at_peak, peak_phase, kept or at_peak


def _in_order(roots: Iterable[Any]) -> list[tuple[Any, Place]]:
    def walk(event: Any, outer: Place) -> Iterator[tuple[Any, Place]]:
        place = Place(
            next((name for start, name in PHASES.items() if event.name.startswith(start)), outer.phase),
            event.name.removeprefix(MODULE) if event.name.startswith(MODULE) else outer.module,
            outer.operator or (event.start_time_ns if event.name.startswith("aten::") else None),
        )
        yield event, place
        for child in event.children:
            yield from walk(child, place)

    found = itertools.chain.from_iterable(walk(root, Place()) for root in roots)
    return sorted(found, key=lambda one: one[0].start_time_ns)


def _mark_modules(modules: dict[str, torch.nn.Module], undo: contextlib.ExitStack) -> None:
    ranges: list[Any] = []

    def enter(name: str, *_: Any) -> None:
        ranges.append(record_function(MODULE + name).__enter__())

    def leave(*_: Any) -> None:
        ranges.pop().__exit__(None, None, None)

    for name, module in modules.items():
        if not is_scripted(module):
            undo.enter_context(module.register_forward_pre_hook(functools.partial(enter, name), prepend=True))
            undo.enter_context(module.register_forward_hook(leave, always_call=True))


def _mark_gradient(weight: Any) -> None:
    for address in _storages([weight.grad]):
        with record_function(f"{GRADIENT}{address}"):
            pass


def _storages(found: Iterable[Any]) -> dict[int, int]:
    """Sizes by address, so that tied weights count once. A quantized weight is made of several tensors."""
    sizes: dict[int, int] = {}
    for tensor in found:
        if hasattr(tensor, "__tensor_flatten__"):
            sizes |= _storages(getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        elif tensor is not None and is_dense(tensor):
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
    return sizes


def bytes_of(found: Iterable[Any]) -> int:
    return sum(_storages(found).values())


def _sums(sizes: Iterable[tuple[str, int]]) -> Counter[str]:
    sums: Counter[str] = Counter()
    for name, size in sizes:
        sums[name] += size
    return sums


def _in_megabytes(sizes: Iterable[tuple[str, int]]) -> dict[str, float]:
    return {name: size / BYTES_PER_MB for name, size in sizes}
