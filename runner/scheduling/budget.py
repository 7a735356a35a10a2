"""A group's time budget: its size, the rounds in each set, and when to stop."""

import math
from statistics import fmean, median

from runner.analysis.effort.allocation import HeatCost, assess, best_rounds
from runner.records.samples import CellSamples, GroupSamples, StopReason
from runner.records.setup import LONG_STEP_MS, Effort

SETS_OF_LONG_STEPS = 3
CHECK_SPACING = 1.25  # each precision check takes time, and may stop on an interval that is narrow by chance
# Steps longer than a turn give fewer rounds in the same time, so they get more time, though not in proportion.
STEP_EXPONENT, LARGEST_FACTOR = 0.75, 8


class Budget:
    def __init__(self, effort: Effort, cells: int, most_s: float = math.inf) -> None:
        self._effort, self._cells, self._most_s = effort, cells, most_s
        self._is_crowded = False
        self._working: dict[str, CellSamples] = {}
        self._step_ms = self.spent_s = 0.0
        self._share: float | None = None
        self._next_check = min(effort.min_sets, effort.max_sets)
        self.sets = 0

    def rounds(self, cost: HeatCost) -> int:
        self._step_ms, self._is_crowded = cost.step_ms, cost.is_crowded
        return best_rounds(cost, cost.cells * self._cell_s, self._share, self._effort)

    def charge(self, seconds: float) -> None:
        self.sets, self.spent_s = self.sets + 1, self.spent_s + seconds

    def continue_from(self, earlier: GroupSamples) -> None:
        replicates = [one for cell in earlier.cells.values() for one in cell.replicates]
        self.sets = 1 + max((one.set for one in replicates), default=-1)
        self.spent_s = earlier.charged_s or earlier.seconds
        self._step_ms = fmean([median(one.turns_ms[0]) for one in replicates] or [0])

    def why_stop(self, working: dict[str, CellSamples]) -> StopReason | None:
        effort, self._working = self._effort, working
        if not working:
            return "no_cells"
        out_of_time = self.sets > 0 and self.sets + 0.5 > self._affordable_sets()
        if self.sets < min(effort.min_sets, effort.max_sets):
            if self.sets < SETS_OF_LONG_STEPS or not out_of_time:
                return None
            if self._is_crowded:
                return "time"
            return "long_steps" if self._step_ms > LONG_STEP_MS else None
        if self.sets >= self._next_check or out_of_time or self.sets >= effort.max_sets:
            self._next_check = math.ceil(self.sets * CHECK_SPACING)
            is_precise, self._share = assess(working, effort.margin)
            if is_precise:
                return "precise"
        if self.sets >= effort.max_sets:
            return "max_sets"
        return "time" if out_of_time else None

    def share_done(self) -> float:
        """Progress, assuming that the whole budget will be spent."""
        if not self.sets:
            return 0.0
        planned = min(self._effort.max_sets, max(self._effort.min_sets, self._affordable_sets()))
        return self.sets / max(planned, self.sets + 1)

    @property
    def _cell_s(self) -> float:
        """Seconds per cell. Extra time helps neither a lone cell, which drifts, nor steps that other load slows."""
        earns_extra = self._cells > 1 and not self._is_crowded
        factor = (self._step_ms / self._effort.turn_ms) ** STEP_EXPONENT if earns_extra else 1
        wanted_s = self._effort.budget_s * min(LARGEST_FACTOR, max(1, factor))
        return min(wanted_s, self._most_s / self._cells)

    def _affordable_sets(self) -> float:
        return self._cell_s * len(self._working) * self.sets / max(self.spent_s, 1e-9)
