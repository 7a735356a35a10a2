"""What the tools of this package need of a workload: its models, and single steps that they can watch."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.profiler import record_function
from torch.utils.data import DataLoader

from runner.records.explanation import ROOT
from runner.records.samples import Operator
from runner.records.setup import Setup
from runner.worker.state.snapshot import is_scripted


class Watch(contextlib.AbstractContextManager[Any]):
    """Entered around just one step, in the thread that takes it."""

    def mark(self, phase: str) -> None:
        """Told the name of each phase as it ends."""

    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> None:
        pass


class Range(Watch):
    """Puts the step into torch's profile under a name."""

    def __init__(self, name: str) -> None:
        self._range = record_function(name)

    def __enter__(self) -> None:
        self._range.__enter__()

    def __exit__(self, *_: object) -> None:
        self._range.__exit__(None, None, None)


@dataclass(frozen=True)
class Taken:
    is_usual: bool = True  # false if the step held other work, such as a validation
    input_elements: int = 0  # these two are 0 where a step makes its own batch
    input_bytes: int = 0


Step = Callable[[Watch], Taken]


class Steps(ABC):
    setup: Setup
    device: torch.device
    models: dict[str, nn.Module]  # by the name that their modules' names start with, which is empty for the only one
    trains: bool
    runs_module_by_module: bool  # so that hooks can tell the modules apart
    has_usual_phases = True  # `forward` and `backward` mean what they say
    cycle = 1  # the steps after which the batch sizes repeat
    lead_in = 0  # the steps that pass before one has all its parts, where backward belongs to the step before
    own_code_phases: tuple[str, ...] = ()  # in which the user's code runs outside the model
    loader: DataLoader[Any] | None = None

    @abstractmethod
    def take(self, watch: Watch) -> Taken:
        """Take the next step, as it is timed."""

    def take_largest(self, watch: Watch) -> Taken:
        """Take a step on the largest batch that there is to choose."""
        return self.take(watch)

    def take_with_loading(self, watch: Watch) -> Taken:
        """Take a step that makes its batch."""
        return self.take(watch)

    @abstractmethod
    def representative(self) -> Iterator[Step]:
        """Yield steps whose mean is like that of an epoch. The caller takes each before it asks for the next."""

    def operators_of_its_runtime(self, steps: int) -> list[Operator]:
        """Profile with the runtime's own profiler, where torch's would see only the conversions around the call."""
        return []

    @property
    def is_machine_code(self) -> bool:
        return False

    @property
    def weights(self) -> list[torch.Tensor]:
        """The parameters and buffers that a step uses."""
        return [tensor for model in self.models.values() for tensor in (*model.parameters(), *model.buffers())]

    @functools.cached_property
    def modules(self) -> dict[str, nn.Module]:
        """Each module by its name. What is inside TorchScript cannot be told apart, and counts as one."""
        found: dict[str, nn.Module] = {}
        named: set[nn.Module] = set()  # two models may share a module
        for prefix, model in self.models.items():
            found |= {name or ROOT: module for name, module in model.named_modules(named, prefix)}
        inside = {child for module in found.values() if is_scripted(module) for child in module.children()}
        return {name: module for name, module in found.items() if module not in inside}


def until_usual(step: Step, watch: Callable[[], Watch]) -> Taken:
    """Take steps, each under a new watch, until one holds no other work."""
    while True:
        taken = step(watch())
        if taken.is_usual:
            return taken
