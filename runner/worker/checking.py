"""Does a cell give eager's results, on inputs that it has not seen?"""

import dataclasses
import functools
import math
import time

import torch

from runner.records.errors import CellError
from runner.records.samples import Check
from runner.worker.building import build_reference
from runner.worker.differences import Snapshot, largest_difference, snapshot, squared_distance
from runner.worker.fingerprints import sample_values
from runner.worker.source import seed_everything
from runner.worker.task import Task

MOST_INPUTS = 16  # a branch frozen by tracing passes each with even odds
FEWEST_INPUTS = 3
BUDGET_S = 1.5
FIRST_UNSEEN_INPUT = 1000
ROUNDING_ALLOWANCE = 3  # times eager's own error
LARGEST_ROUNDING_ERROR = 0.2
RANDOMNESS_ALLOWANCE = 3  # times eager's own spread
METHODS = ("close", "rounding", "distribution")  # from strict to loose


class Checker:
    def __init__(self, task: Task, initial_weights: list[float]) -> None:
        self._task, self._initial_weights = task, initial_weights
        self._reference = self._build(task.setup.precision, None)
        self._rounding: dict[str, float] = {}
        self._distance = self._eagers_distance = 0.0

    def run(self) -> Check:
        deadline = time.monotonic() + BUDGET_S
        errors, methods = [], []
        for index in range(FIRST_UNSEEN_INPUT, FIRST_UNSEEN_INPUT + MOST_INPUTS):
            actual, expected = _observe(self._task, index), _observe(self._reference, index)
            self._refuse_other_precision(actual, expected)
            difference = largest_difference(actual, expected)
            method = "close" if difference.error <= self._tolerance(expected) else self._excuse(index, actual, expected)
            if method is None:
                size = f"relative error {difference.error:.2g}" if math.isfinite(difference.error) else "shape or NaNs"
                raise CellError("wrong", f"on an unseen input it disagrees with eager in {difference.where} ({size})")
            errors.append(difference.error)
            methods.append(method)
            if len(errors) >= FEWEST_INPUTS and time.monotonic() > deadline:
                break
        if self._distance > RANDOMNESS_ALLOWANCE**2 * self._eagers_distance:
            raise CellError("wrong", "its results lie further from eager's than eager's own randomness explains")
        compared = [kind for kind, values in expected.items() if values]
        largest = max(errors) if math.isfinite(max(errors)) else None
        return Check(len(errors), compared, largest, max(methods, key=METHODS.index))

    def _tolerance(self, expected: Snapshot) -> float:
        setup, device = self._task.setup, self._task.device
        dtypes = {tensor.dtype for tensor in expected.get("outputs", {}).values()} | {getattr(torch, setup.precision)}
        if torch.bfloat16 in dtypes:
            return 1e-2  # one unit in its last place is 0.8%
        return 1e-3 if torch.float16 in dtypes or (device.type == "cuda" and self._task.trains) else 1e-4

    def _excuse(self, index: int, actual: Snapshot, expected: Snapshot) -> str | None:
        """Why a difference beyond the tolerance is no fault, if it is none."""
        if self._within_rounding(index, actual, expected):
            return "rounding"
        # Eager may disagree with itself, on the same seed or, if the mode draws its own random numbers, on another.
        seeds = range(1, 4) if self._task.setup.mode.own_random_numbers else [0] * 3
        repeats = [_observe(self._reference, index, seed) for seed in seeds]
        spread = sum(squared_distance(repeat, expected) for repeat in repeats) / len(repeats)
        if spread == 0:
            return None
        self._distance += squared_distance(actual, expected)
        self._eagers_distance += spread
        return "distribution"

    def _within_rounding(self, index: int, actual: Snapshot, expected: Snapshot) -> bool:
        """Whether the cell is about as near to the result in float64 as eager is."""
        try:
            exact = _observe(self._exact_reference, index)
        except Exception:  # not every model or device can work in float64
            return False
        for kind in exact:
            # Eager's error is one draw of the rounding, so it is judged by its largest so far. Beyond a limit it is no
            # rounding: float64 took another branch, or drew other random numbers.
            eagers_error = min(largest_difference(expected, {kind: exact[kind]}).error, LARGEST_ROUNDING_ERROR)
            self._rounding[kind] = max(self._rounding.get(kind, 0), eagers_error)
            error = min(largest_difference(actual, {kind: other[kind]}).error for other in (exact, expected))
            if error > ROUNDING_ALLOWANCE * self._rounding[kind] + self._tolerance(expected):
                return False
        return True

    @functools.cached_property
    def _exact_reference(self) -> Task:
        if self._reference.model is self._task.model:
            raise ValueError("the factory hands out one object, which must stay as it is")
        return self._build("float32", torch.float64)

    def _build(self, precision: str, dtype: torch.dtype | None) -> Task:
        task = self._task
        reference = build_reference(dataclasses.replace(task.setup, precision=precision), task.device, dtype)
        if sample_values(reference.model.parameters()) != self._initial_weights:  # the factory ignores the seed
            with task.grad_mode():
                task.restore()
            reference.take_weights_of(task)
        return reference

    def _refuse_other_precision(self, actual: Snapshot, expected: Snapshot) -> None:
        precision = self._task.setup.precision
        ours, eagers = ({tensor.dtype for tensor in found.get("outputs", {}).values()} for found in (actual, expected))
        if precision != "float32" and getattr(torch, precision) in eagers - ours:
            raise CellError(
                "unsupported", f"this mode ignores autocast: its outputs are not {precision}, as eager's are"
            )


def _observe(task: Task, index: int, seed: int = 0) -> Snapshot:
    batch = task.draw(index)
    with task.grad_mode():
        task.restore()
        seed_everything(task.setup.seed + index + 100_000 * (seed + 1))
        return snapshot(task.observe(batch))
