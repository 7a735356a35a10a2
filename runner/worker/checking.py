"""Does a cell give eager's results, on inputs that it has not seen?"""

import dataclasses
import math
import time

import torch

from runner.records.errors import CellError
from runner.records.samples import Check
from runner.worker.building import build_reference
from runner.worker.differences import Snapshot, largest_difference, snapshot, squared_distance
from runner.worker.fingerprints import sample_values
from runner.worker.reasons import is_out_of_memory
from runner.worker.source import seed_everything
from runner.worker.task import Task

MOST_INPUTS = 16  # a branch frozen by tracing passes each with even odds
FEWEST_INPUTS = 3
BUDGET_S = 1.5
FIRST_UNSEEN_INPUT = 1000
ROUNDING_ALLOWANCE = 3  # times eager's own error
LARGEST_ROUNDING_ERROR, LARGEST_FLOAT32_ERROR = 0.2, 0.02
BLIND_ALLOWANCE = 10  # times the tolerance, where there is no more exact result to judge by
RANDOMNESS_ALLOWANCE = 3  # times eager's own spread
METHODS = ("close", "rounding", "distribution")  # from strict to loose


class Checker:
    def __init__(self, task: Task, initial_weights: list[float]) -> None:
        self._task, self._initial_weights = task, initial_weights
        self._reference = self._build(task.setup.precision, None)
        self._inputs_are_fixed = _repeats_its_inputs(task, varied=False)
        self._exact: Task | None = None
        self._exact_dtypes = [torch.float64, *([torch.float32] if task.setup.precision != "float32" else [])]
        if self._reference.model is task.model:  # the factory hands out one object, which must stay as it is
            self._exact_dtypes = []
        self._rounding: dict[str, float] = {}
        self._distance = self._eagers_distance = 0.0

    def run(self) -> Check:
        deadline = time.monotonic() + BUDGET_S
        errors, methods = [], []
        for index in range(FIRST_UNSEEN_INPUT, FIRST_UNSEEN_INPUT + MOST_INPUTS):
            actual, expected = self._observe(self._task, index), self._observe(self._reference, index)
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
        unseen = not self._inputs_are_fixed or not _repeats_its_inputs(self._task, varied=True)
        compared = [kind for kind, values in expected.items() if values]
        largest = max(errors) if math.isfinite(max(errors)) else None
        return Check(len(errors), compared, largest, max(methods, key=METHODS.index), unseen)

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
        repeats = [self._observe(self._reference, index, seed) for seed in seeds]
        spread = sum(squared_distance(repeat, expected) for repeat in repeats) / len(repeats)
        if spread == 0:
            return None
        self._distance += squared_distance(actual, expected)
        self._eagers_distance += spread
        return "distribution"

    def _within_rounding(self, index: int, actual: Snapshot, expected: Snapshot) -> bool:
        """Whether the cell is about as near to the result in float64 as eager is."""
        exact = self._observe_exactly(index)
        # If eager's own first results are far from those, float64 took another branch or drew other random numbers.
        limit = LARGEST_ROUNDING_ERROR if self._task.setup.precision != "float32" else LARGEST_FLOAT32_ERROR
        if exact is None or largest_difference(expected, dict([next(iter(exact.items()))])).error > limit:
            return largest_difference(actual, expected).error <= BLIND_ALLOWANCE * self._tolerance(expected)
        for kind in exact:
            # Eager's error is one draw of the rounding, so it is judged by its largest so far.
            eagers_error = min(largest_difference(expected, {kind: exact[kind]}).error, LARGEST_ROUNDING_ERROR)
            self._rounding[kind] = max(self._rounding.get(kind, 0), eagers_error)
            error = min(largest_difference(actual, {kind: other[kind]}).error for other in (exact, expected))
            if error > ROUNDING_ALLOWANCE * self._rounding[kind] + self._tolerance(expected):
                return False
        return True

    def _observe_exactly(self, index: int) -> Snapshot | None:
        """In float64 or, for a model that cannot work in that, in float32 if the cell has less."""
        while self._exact_dtypes:
            try:
                self._exact = self._exact or self._build("float32", self._exact_dtypes[0])
                return self._observe(self._exact, index)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                self._exact, self._exact_dtypes = None, self._exact_dtypes[1:]
        return None

    def _observe(self, task: Task, index: int, seed: int = 0) -> Snapshot:
        batch = task.draw(index, varied=self._inputs_are_fixed)
        with task.grad_mode():
            task.restore()
            seed_everything(task.setup.seed + index + 100_000 * (seed + 1))
            return snapshot(task.observe(batch))

    def _build(self, precision: str, dtype: torch.dtype | None) -> Task:
        task = self._task
        device = torch.device("cpu") if dtype == torch.float64 and task.device.type == "mps" else task.device
        reference = build_reference(dataclasses.replace(task.setup, precision=precision), device, dtype)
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


def _repeats_its_inputs(task: Task, varied: bool) -> bool:
    """Whether a later draw of the same size is the very batch that the mode was prepared with."""
    first, later = task.draw(0).tensors, task.draw(len(task.batches), varied).tensors
    return all(a.layout != torch.strided or torch.equal(a, b) for a, b in zip(first, later, strict=False))
