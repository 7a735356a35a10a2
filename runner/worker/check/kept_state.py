"""State that the model keeps from call to call. A graph has a copy of it, which `reset()` or `state_dict()` misses."""

from typing import Any

import torch
from torch import nn

from runner.ways.structures import tensors
from runner.ways.watching import is_dense, stored_tensors
from runner.worker.check.error import largest_error
from runner.worker.check.references import References
from runner.worker.data.source import seed_everything
from runner.worker.state.snapshot import Snapshot
from runner.worker.tasks.task import Task

STATE_MATTERS = 1e-4


def unshared_state(references: References) -> str | None:
    if references.is_shared or not (names := _guarded_names(references.task)):
        return None
    eager = references.eager_task
    modules = nn.ModuleList(map(eager.written.get_submodule, names))
    trains = eager.is_in_training_mode() or "gradients" in references.eager.kinds

    def output(number: int) -> list[torch.Tensor]:
        batch = eager.copy_of(eager.unseen(number, references.sequence.is_resampled))
        seed_everything(eager.setup.seed)
        return [tensor.detach().clone() for tensor in tensors(eager.forward(batch))]

    with eager.running():
        eager.state.rewind()
        as_built, alone = Snapshot(modules), output(0)
        before = {name: (buffer, buffer.clone()) for name, buffer in modules.named_buffers() if is_dense(buffer)}
        output(1)  # the first call may have filled a cache
        if name := _unshared_buffer(modules, before, trains):
            return f"the model writes to its buffer `{name.partition('.')[2]}`, and this way would write to a copy"
        if not as_built.changed():
            return None
        eager.state.rewind()
        noise = largest_error(output(0), alone)
        eager.state.rewind()
        output(1)
        if trains:
            eager.state.restore(counters=True)
        if largest_error(output(0), alone) > STATE_MATTERS + noise:
            return "the model keeps state from call to call, and a graph would keep a copy that the model cannot see"
    return None


def _guarded_names(task: Task) -> list[str]:
    """The modules that a graph replaces. The name of the whole model is empty."""
    if task.recipe.runtime.is_guarded:
        return [""]
    parts = [one for one in task.recipe.settings if hasattr(one, "recipe") and one.recipe.runtime.is_guarded]
    return [name for one in parts for name in one.names(task.written)]


def _unshared_buffer(modules: nn.Module, before: dict[str, Any], trains: bool) -> str | None:
    """Return the name of a buffer that the model writes to, and of which a graph would have its own copy.

    A graph that trains shares the buffers that are written in place. A buffer that changes its shape is a cache.
    """
    stored = set(map(id, stored_tensors(modules)))
    for name, now in modules.named_buffers():
        buffer, values = before.get(name, (None, None))
        is_changed = buffer is not None and now.shape == values.shape and largest_error(now, [values]) > 0
        has_own_copy = now is not buffer if trains else id(now) in stored
        if is_changed and has_own_copy:
            return name
    return None
