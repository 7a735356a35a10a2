"""A script's steps, one at a time, for the tools that explain them; and its model as a task, to try modules on."""

import contextlib
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from runner.records.errors import CellError
from runner.records.parts import Part
from runner.records.samples import DATA
from runner.ways.structures import map_tensors
from runner.ways.submodules import call_as, called_as
from runner.worker.data.source import Batch, Source
from runner.worker.explain.steps import Step, Steps, Taken, Watch
from runner.worker.tasks.build import in_eager
from runner.worker.tasks.inference import Inference
from runner.worker.tasks.task import Task
from runner.worker.together.peers import Peers
from runner.workloads.script.worker.naming import models_by_name
from runner.workloads.script.worker.observer import REST
from runner.workloads.script.worker.pacer import Order
from runner.workloads.script.worker.run import Run

MOST_STEPS, ENOUGH_S = 32, 4  # for a mean step, since its batches may differ
STEPS_FOR_INPUTS = 8


class ScriptSteps(Steps):
    own_code_phases = (DATA, REST)

    def __init__(self, run: Run, device: torch.device, peers: Peers) -> None:
        self._run, self._peers = run, peers
        seen = run.observer
        self.setup, self.device, self.loader = run.setup, device, seen.loader
        self.models = models_by_name(run.ways.models, device)
        self.trains = bool(seen.in_a_step("backward") or seen.trains_by_hand)
        self.lead_in = 1 if seen.trains_by_hand else 0
        is_compiled = not run.setup.mode.is_eager or "compile" in run.own_settings.names
        self.runs_module_by_module = bool(self.models) and not is_compiled

    def take(self, watch: Watch) -> Taken:
        self._peers.exchange(True)
        order = self._run.take(Order(1, watch=watch, is_single=True))
        return Taken(is_usual=not order.left_out)

    def representative(self) -> Iterator[Step]:
        deadline = time.monotonic() + ENOUGH_S
        for number in range(MOST_STEPS):
            if number >= 2 and time.monotonic() > deadline:
                return
            yield self.take


@contextlib.contextmanager
def led_by_the_first_rank(run: Run, device: torch.device, peers: Peers) -> Iterator[ScriptSteps | None]:
    """Give the first rank the steps. The others take one whenever it does, since it would wait for them."""
    if peers.rank:
        while peers.exchange()[0]:
            run.take(Order(1, is_single=True))
        yield None
    else:
        yield ScriptSteps(run, device, peers)
        peers.exchange(False)


def as_a_task(run: Run, device: torch.device) -> Task:
    """The script's model in inference, on inputs that the script has given it. The script cannot go on after this."""
    if len(run.ways.models) != 1:
        raise CellError("skipped", _why_not_one_model(run.ways.models))
    (model,) = run.ways.models
    batches = _inputs_of_some_steps(run, model)
    run.ways.stop_looking()
    call_as(model, None)
    if isinstance(model, DistributedDataParallel):
        model = _Unsynchronized(model.module)
    setup = run.setup.changed(task=Part("inference", "inference"), requires_grad="no_grad")
    return in_eager(Inference(setup, Source(model, lambda size: random.choice(batches)), device))


def _why_not_one_model(models: list[nn.Module]) -> str:
    counts = Counter(type(model).__name__ for model in models)
    choices = [name for name, count in counts.items() if count == 1]
    if choices:
        return f"the script calls several models; choose one, as with task.which_model={choices[0]}"
    if models:
        return "the script calls several models of one class, which cannot be tried as one"
    return "no model was found"


def _inputs_of_some_steps(run: Run, model: nn.Module) -> list[Batch]:
    batches: list[Batch] = []
    call: Callable[..., Any] = called_as(model)

    def keeping(*args: Any, **kwargs: Any) -> Any:
        if len(batches) < STEPS_FOR_INPUTS:
            batches.append(map_tensors(lambda tensor: tensor.detach().clone(), Batch(args, kwargs)))
        return call(*args, **kwargs)

    call_as(model, keeping)
    run.take(Order(STEPS_FOR_INPUTS))
    return batches


class _Unsynchronized(nn.Module):
    """Stands in for DistributedDataParallel, so that the modules keep their names."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)
