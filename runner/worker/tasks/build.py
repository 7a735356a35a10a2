"""From a `Setup` to a task that is ready to step."""

import inspect

import torch

from runner.records.parts import EAGER
from runner.records.setup import Setup
from runner.worker.data.source import Source, seed_everything
from runner.worker.data.supplies import supplied
from runner.worker.tasks.task import Task
from runner.worker.user_code.references import built_in, find


def build_task(setup: Setup, device: torch.device, dtype: torch.dtype | None = None) -> Task:
    return built_in("tasks", setup.task.code).TASK(setup, load_source(setup, device), device, dtype)


def load_source(setup: Setup, device: torch.device) -> Source:
    load = built_in("models", setup.model.code).load
    for reference in (*setup.model.functions.values(), *setup.task.functions.values()):
        find(reference)  # before seeding: a file may seed or draw when imported, which happens only once
    is_all_cast = setup.dtype != "auto" and not (setup.apply_to or setup.keep_float)
    wishes = {"device": device, "will_be_cast": is_all_cast}
    where = {key: value for key, value in wishes.items() if key in inspect.signature(load).parameters}
    seed_everything(setup.seed)
    return supplied(load(**setup.model.own_options, **where), setup.model)


def reference_setup(setup: Setup) -> Setup:
    """The same work in eager, with the task's reference strategy, no checkpointing and no approximation."""
    strategy = built_in("tasks", setup.task.code).TASK.reference_strategy or setup.requires_grad
    return setup.changed(mode=EAGER, requires_grad=strategy, checkpointing="none", **setup.approximated_axes)


def build_reference(setup: Setup, device: torch.device, dtype: torch.dtype | None = None) -> Task:
    """An eager task, built again from the seed: not every model can be copied, and a mode may change its model."""
    return in_eager(build_task(reference_setup(setup), device, dtype))


def in_eager(task: Task) -> Task:
    """Make an eager task ready to step."""
    example = task.model_call()
    with task.preparing():
        program = task.recipe.capture(task.written, example)
    task.adopt(task.recipe.fast(program, task.written), program.made)
    return task
