"""What a replicate asks of the thing that it measures. `runner.workloads` has a class for each kind."""

import contextlib
from abc import ABC, abstractmethod
from typing import Any

import torch

from runner.records.errors import CellError
from runner.records.machine import Resolved
from runner.records.protocol import Baseline, Checked, Started
from runner.records.samples import BetweenEpochs, Facts, HandedOver, Ran
from runner.records.setup import Setup
from runner.worker import error_status
from runner.worker.explain.steps import Steps
from runner.worker.tasks.task import Task
from runner.worker.timing import footprint
from runner.worker.timing.clock import Clock
from runner.worker.together.peers import Peers


class Workload(ABC):
    """The methods that `protocol.Replicate` has too mean what they do there."""

    def __init__(self, setup: Setup, resolved: Resolved, clock: Clock, peers: Peers) -> None:
        """Called in the main thread, once the process has its allocator and device. Nothing is built yet."""
        self.setup, self.resolved, self.clock, self.peers = setup, resolved, clock, peers
        self.device = torch.device(resolved.device)

    @staticmethod
    @abstractmethod
    def validate(setup: Setup) -> None:
        """Raise UserError if the setup names something that does not exist."""

    # Starting and stepping.

    def own_device(self) -> str:
        return self.resolved.device

    @abstractmethod
    def start(self, is_alone: bool) -> Started: ...

    @abstractmethod
    def warm_up(self, count: int, duration_ms: float) -> list[float]:
        """Time single steps: at least `count` of them, and for at least `duration_ms`."""

    @abstractmethod
    def step_once(self) -> None:
        """Take a step that is not timed."""

    def seek(self, place: int) -> None:
        raise NotImplementedError

    def advance_to(self, step: int) -> None:
        raise NotImplementedError

    def between_epochs(self, most_ms: float, awaited: dict[str, int] | None) -> BetweenEpochs | None:
        raise NotImplementedError

    @abstractmethod
    def turn(self, duration_ms: float, at_least: int, block: int) -> list[float]: ...

    @abstractmethod
    def steps_apart(self, count: int, block: int) -> list[float]: ...

    @abstractmethod
    def phases(self, duration_ms: float, lead_in: bool) -> list[dict[str, float]]: ...

    @abstractmethod
    def ran(self, lead_in: bool) -> Ran: ...

    # What it has found.

    @property
    def own_bytes(self) -> int:
        """The memory of the runner's copies of weights and inputs, which the user's program would not hold."""
        return 0

    @property
    def imports(self) -> str | None:
        """The stage of a template's imports that the user's own program would reach. None if this one stops short."""
        setup = self.setup
        is_compiled = not (setup.mode.is_eager or setup.mode.torchscript) or setup.quantizes_by_torchao
        if setup.mode.traits.own_kernels:
            return footprint.ALL
        return footprint.COMPILERS if is_compiled else footprint.DYNAMO

    def peak_without_torch_mb(self) -> float | None:
        """The memory of the process that would serve it, if that needs no torch."""
        return None

    @property
    @abstractmethod
    def has_helpers(self) -> bool:
        """Whether other processes or threads work for its steps, as a loader's do."""

    @abstractmethod
    def environment(self) -> dict[str, Any]: ...

    @abstractmethod
    def facts(self) -> Facts: ...

    @abstractmethod
    def check(
        self, baseline: Baseline, is_baseline: bool, is_alone: bool, on_cpu: bool, evaluates: bool
    ) -> Checked: ...

    @abstractmethod
    def hand_over(self, folder: str, way: str, summary: str) -> HandedOver: ...

    def classify_error(self, error: BaseException) -> CellError:
        return error_status.classify_error(error)

    # For `runner.worker.explain`. All ranks are asked, and all but the first get None.

    @abstractmethod
    def timed_steps(self) -> contextlib.AbstractContextManager[Steps | None]:
        """The steps of the cell that has been started."""

    @abstractmethod
    def eager_steps(self) -> contextlib.AbstractContextManager[Steps | None]:
        """The same work in eager, without checkpointing. This is called in the place of `start`."""

    @abstractmethod
    def exact_task(self) -> Task | None:
        """The model in eager with no lossy setting, on some inputs. This is called in the place of `start`."""
