"""Who leads among the candidates of `best`, who can be dropped, and who wins."""

import dataclasses
import functools
import math
from statistics import median
from typing import cast

from runner.analysis.effort import overtime
from runner.analysis.statistics import rule
from runner.analysis.statistics.intervals import Estimate, variance
from runner.analysis.timing.ratios import Timings
from runner.records.results import Best, Cell, Loss, Obstacle, Speedup, SpeedVerdict
from runner.records.samples import CellSamples

FINALISTS = 3  # besides the baseline
HOPELESS, GROSS = 1.5, 1.15  # times slower than the leader: in one set, and in each of two or more
SETS_BEFORE_CUTS = 3
KEPT_BY_A_CUT = 2 / 3


def obstacle(cell: Cell) -> Obstacle | None:
    """Why a working cell cannot win at any speed, as its figures stand."""
    return _doubt(cell) or _broken_limit(cell, is_final=True)


def lasting_obstacle(cell: Cell) -> Obstacle | None:
    """The same, but only if neither more sets nor running the metric could remove it."""
    return doubt_about_results(cell) or _broken_limit(cell, is_final=False)


def obstacle_before_the_metric(cell: Cell) -> Obstacle | None:
    """The same, for a cell on which the metric was not due, since it was too slow to be among the leaders."""
    return doubt_about_results(cell) or _broken_limit(cell, is_final=True)


def doubt_about_results(cell: Cell) -> Obstacle | None:
    """The verdict's reason against the cell, unless that is only that its metric has yet to run."""
    return None if awaits_evaluation(cell) else _doubt(cell)


def awaits_evaluation(cell: Cell) -> bool:
    return cell.results_code == "not_evaluated"


def _doubt(cell: Cell) -> Obstacle | None:
    return cast(Obstacle, cell.results_code) if cell.is_doubtful else None


def _broken_limit(cell: Cell, is_final: bool) -> Obstacle | None:
    assert cell.step_ms
    limit = cell.setup.limit
    latency_ms = cell.step_ms.p99 if is_final else cell.step_ms.median
    if limit.latency_ms and latency_ms > limit.latency_ms:
        return "over_latency_limit"
    is_memory_known = is_final or cell.replicates > 2 or not cell.setup.mode.compiles  # compiling inflates peaks
    if limit.memory_mb and is_memory_known and (cell.peak_mb or math.inf) > limit.memory_mb:
        return "over_memory_limit"
    return None


class Standings:
    """Compares cells on the sets from `first_set` on, which all of them were in. The first cell is the baseline."""

    def __init__(self, cells: list[Cell], samples: dict[str, CellSamples], first_set: int) -> None:
        self._baseline, self._margin = cells[0], cells[0].setup.measure.margin
        counted = {cell.id: dataclasses.replace(samples[cell.id], first_counted_set=first_set) for cell in cells}
        self._timings = Timings(counted)

    def ranked(self, cells: list[Cell]) -> list[Cell]:
        return sorted(cells, key=lambda cell: -self._lead(cell, self._baseline).centre)

    def survivors(self, field: list[Cell], sets: int) -> list[Cell]:
        """Return the candidates that stay in the race, fastest first."""
        ranked = self.ranked([cell for cell in field if not lasting_obstacle(cell)])
        # A cell that may yet break a limit must not put the others out.
        leader = next((cell for cell in ranked if not obstacle(cell)), None)
        kept = [cell for cell in ranked if not leader or not self._is_behind(cell, leader)]
        others = [cell for cell in kept if cell is not self._baseline]
        if sets < SETS_BEFORE_CUTS or len(others) <= FINALISTS:
            return others
        simplest = self._simplest_of_the_level(others)
        best = others[: max(FINALISTS, math.floor(KEPT_BY_A_CUT * len(others)))]
        return best if simplest in best else [*best[:-1], simplest]

    def has_a_promising_leader(self, field: list[Cell]) -> bool:
        """Whether a candidate would win if its figures so far held."""
        able = [cell for cell in field if not lasting_obstacle(cell)]
        least = math.log1p(self._margin) if self._baseline in able else -math.inf
        return any(self._lead(cell, self._baseline).centre > least for cell in able if cell is not self._baseline)

    def lead_and_noise(self, field: list[Cell]) -> tuple[float, float]:
        """The leader's log speedup, and how much that may vary between sets, going by the two cells' own times."""
        leader = self.ranked([cell for cell in field if cell is self._baseline or not lasting_obstacle(cell)])[0]
        times = ([median(one.rounds) for one in self._timings.typical[cell.id]] for cell in (leader, self._baseline))
        noise = math.sqrt(sum(variance(own) for own in times if len(own) > 1))
        return self._lead(leader, self._baseline).centre, noise

    def has_a_runaway(self, field: list[Cell]) -> bool:
        leader = self.ranked(field)[0]
        return not obstacle(leader) and self.is_clear_of_all(leader, field)

    def is_clear_of_all(self, cell: Cell, field: list[Cell]) -> bool:
        """Whether it has been far ahead of all others in every set."""
        return all(self._is_far_ahead(cell, other) for other in field if other is not cell)

    def may_yet_be_beaten(self, field: list[Cell], growth: float) -> bool:
        """Whether no finalist has beaten the baseline, and one might with `growth` times the sets."""
        leads = [self._lead(cell, self._baseline) for cell in field[1:] if not obstacle(cell)]
        if any(rule.verdict(lead, self._margin) == "faster" for lead in leads):
            return False
        promising = [lead for lead in leads if lead.centre > math.log1p(self._margin)]
        return any(overtime.would_settle(lead, growth, self._margin) for lead in promising)

    def decide(self, finalists: list[Cell], is_final: bool) -> Best:
        """Pick the winner. It needs the verdict `faster` over the baseline, unless a limit bars the baseline.

        If no finalist has that verdict, a finalist that was far ahead in every set is named, but not as confirmed.
        """
        baseline, eligible = self._baseline, self.ranked([cell for cell in finalists if not obstacle(cell)])
        if not eligible:
            return Best(None, confirmed=is_final)
        shown = [cell for cell in eligible if baseline not in eligible or self._verdict(cell, baseline) == "faster"]
        far_ahead = [cell for cell in eligible if self._is_far_ahead(cell, baseline)]
        winner = self._simplest_of_the_level(shown or far_ahead or [baseline])
        # The best of several looks better than it is, so its interval allows for their number.
        confidence = rule.gate_confidence(sum(cell is not baseline for cell in eligible))
        speedup = rule.speedup(self._lead(winner, baseline), baseline.name, self._margin, confidence)
        is_crowded = any(self._lead(cell, baseline).is_crowded for cell in finalists if cell is not baseline)
        return Best(
            winner.id,
            tied=[cell.id for cell in eligible if cell is not winner and self._verdict(cell, winner) == "same"],
            speedup=Speedup(baseline.name, 1, 1, 1, "same") if winner is baseline else speedup,
            confirmed=is_final and bool(shown or not far_ahead) and not is_crowded,
        )

    def loss(self, finalist: Cell, winner: Cell) -> Loss:
        """How a finalist that has not won compares with the winner."""
        found = rule.speedup(self._lead(finalist, winner), winner.name, self._margin)
        if found.verdict == "slower":
            return "slower"
        if found.verdict == "inconclusive" and found.high < 1:
            return "probably_slower"
        return "undecided"

    def _simplest_of_the_level(self, ranked: list[Cell]) -> Cell:
        """Return the simplest cell that is as fast as the first: `same`, or behind by under half the margin."""

        def is_level(lead: Estimate) -> bool:
            return lead.centre <= math.log1p(self._margin / 2) or rule.verdict(lead, self._margin) == "same"

        level = (cell for cell in ranked if is_level(self._lead(ranked[0], cell)))
        return min(level, key=functools.partial(_burden, self._baseline))

    def _verdict(self, cell: Cell, other: Cell) -> SpeedVerdict:
        return rule.verdict(self._lead(cell, other), self._margin)

    def _is_far_ahead(self, cell: Cell, other: Cell) -> bool:
        by_set = self._by_set(cell, other)
        is_far = min(by_set) > math.log(GROSS if len(by_set) > 1 else HOPELESS)
        return is_far and not self._lead(cell, other).is_crowded

    def _is_behind(self, cell: Cell, leader: Cell) -> bool:
        lead = self._lead(leader, cell)
        is_probable = lead.centre > max(math.log1p(self._margin), lead.half_width(rule.SHOWN))
        return (is_probable and not lead.is_crowded) or self._is_far_ahead(leader, cell)

    def _by_set(self, cell: Cell, other: Cell) -> list[float]:
        ratios = self._timings.ratio(cell.id, other.id, self._margin).by_set.values()
        more = self._timings.beyond_steps(cell.id, other.id) + math.log(cell.counted_rows / other.counted_rows)
        return [ratio + more for ratio in ratios]

    def _lead(self, cell: Cell, other: Cell) -> Estimate:
        found = self._timings.speedup(cell.id, other.id, self._margin)
        return dataclasses.replace(found, centre=found.centre + math.log(cell.counted_rows / other.counted_rows))


def _burden(baseline: Cell, cell: Cell) -> tuple[object, ...]:
    """Return the key that breaks ties: the truer results, then the simpler, the smaller batch and the quicker start."""
    changes = sum(value != baseline.axes.get(key) for key, value in cell.axes.items() if value is not None)
    setup = cell.setup
    loss = setup.is_lossy, setup.depends_on_its_batch
    return *loss, not setup.mode.is_eager, setup.mode.compiles, changes, setup.batch_size, cell.startup_ms
