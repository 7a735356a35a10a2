"""Ending a search's evaluation early, once its first rows have ruled the limit out."""

import math

from runner.records.samples import ADDED_ROWS, LIKENESSES, Scores
from runner.worker.check import evaluation, scores
from runner.worker.check.scores import Run
from runner.worker.data.user_data import FromLoader
from runner.worker.tasks.task import Task

FIRST_LOOK, GROWTH = 64, 1.3  # the rows at the first look, and the factor by which they grow for each further one
FEWEST_UNITS = 32  # rows, or batches of the user's metric
SURE = 3.3  # standard errors beyond the limit: 1 in 2,000 at each of about ten looks, for a drop right at the limit


class Looks:
    def __init__(self, task: Task, left_out: set[int]) -> None:
        self._limit = task.setup.limit.metric_drop if task.setup.as_shipped else None
        self._all_rows, self._left_out = evaluation.expected_rows(task), left_out
        self._is_shuffled = not isinstance(task.data, FromLoader)  # a loader may be sorted by class or length
        self._next_rows: float = FIRST_LOOK
        self._rows = 0
        self.has_ruled_it_out = False

    def is_due(self, so_far: Run) -> bool:
        """Ask after each batch."""
        self._rows += next(reversed(so_far.values())).rows
        if self._limit is None or not self._next_rows <= self._rows < self._all_rows:
            return False
        self._next_rows = GROWTH * self._rows
        return True

    def rules_the_limit_out(self, so_far: Run, baseline: Run) -> bool:
        assert self._limit is not None
        try:
            found = scores.paired(so_far, baseline, self._left_out)
        except scores.NoMetricError:  # more rows may cure that, and otherwise it is raised again at the end
            return False
        self.has_ruled_it_out = self._least_drop(found) > self._limit
        return self.has_ruled_it_out

    def _least_drop(self, found: Scores) -> float:
        """The smallest drop that all rows could still show. R² rests on the variance of all, so it has no bound."""
        drop, least = found.baseline - found.value, -math.inf
        if found.name in LIKENESSES:  # no later row can make up for a loss
            least = drop * found.rows / self._all_rows
        if self._is_shuffled and found.units >= FEWEST_UNITS and found.name != "r2":
            least = max(least, drop - SURE * math.sqrt(found.squares + ADDED_ROWS * found.is_count) / found.rows)
        return least
