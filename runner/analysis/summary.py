"""A group's samples as the fields of its cells."""

import dataclasses
import math
from statistics import median

from runner.analysis import findings, noise, ratios, startup
from runner.analysis.breakdowns import median_of_known, typical_breakdown
from runner.analysis.intervals import CONFIDENCE, verdict
from runner.analysis.outcome import all_gate_pairs, gate_pairs
from runner.analysis.steady_state import is_steady
from runner.records.results import Cell, Group, Results, Speedup, StepTime
from runner.records.samples import CellSamples, GroupSamples


def with_group(results: Results, group_id: str, samples: GroupSamples, baseline_id: str | None = None) -> Results:
    """The results with one more group measured, or compared with another baseline."""
    group = next(group for group in results.groups if group.id == group_id)
    if baseline_id:
        group = dataclasses.replace(group, asked_baseline=baseline_id)
    group, cells = summarize(group, [cell for cell in results.cells if cell.group == group_id], samples)
    if results.gate:
        # Bonferroni's allowance: among many comparisons, one would otherwise look slower by chance.
        confidence = 1 - (1 - CONFIDENCE) / max(1, len(all_gate_pairs(results)))
        gates = {
            new.id: _speedup(new, old, samples, confidence=confidence)[0]
            for new, old in gate_pairs(group, cells, results.swept)
            if new.ok and old.ok
        }
        cells = [dataclasses.replace(cell, gate=gates.get(cell.id)) for cell in cells]
    by_id = {cell.id: cell for cell in cells}
    return dataclasses.replace(
        results,
        groups=[group if other.id == group_id else other for other in results.groups],
        cells=[by_id.get(cell.id, cell) for cell in results.cells],
        packages=results.packages or samples.packages,
    )


def summarize(group: Group, planned: list[Cell], samples: GroupSamples) -> tuple[Group, list[Cell]]:
    cells = [
        _alone(cell, samples.cells[cell.id], samples.stopped) if cell.id in samples.cells else cell for cell in planned
    ]
    working = [cell for cell in cells if cell.ok]
    baseline = next((cell for cell in working if cell.id == group.asked_baseline), next(iter(working), None))
    if baseline:
        cells = [_against(cell, baseline, samples) if cell.ok and cell is not baseline else cell for cell in cells]
    group = dataclasses.replace(
        group, baseline=baseline.id if baseline else None, seconds=samples.seconds, conditions=samples.conditions
    )
    return group, [dataclasses.replace(cell, findings=findings.of(cell, group, cells)) for cell in cells]


def _alone(planned: Cell, samples: CellSamples, stopped: str) -> Cell:
    resolved = {key: samples.environment[key] for key in ("device", "threads") if key in samples.environment}
    found = samples.inspection

    def relabelled(name: str) -> str:
        """Under `auto`, the user's code may have chosen another count than the plan expected."""
        expected = planned.axes.get("threads")
        is_true = resolved.get("threads", expected) == expected
        return " ".join(
            word if is_true or word != f"threads={expected}" else "threads=auto" for word in name.split(" ")
        )

    cell = Cell(
        id=planned.id,
        group=planned.group,
        name=relabelled(planned.name),
        way=relabelled(planned.way),
        axes=planned.axes | resolved,
        setup=planned.setup,
        status=samples.status,
        reason=samples.reason,
        environment=samples.environment,
        check=samples.check,
        deviation=found.deviation,
        not_compared=found.not_compared,
        metric=found.metric,
        random_data=found.random_data,
        repeat_speedup=found.repeat_speedup,
    )
    if not cell.ok:
        return cell
    replicates, facts, breakdown = samples.replicates, samples.facts, typical_breakdown(samples.replicates)
    assert facts
    step_ms = _step_time(samples)
    cycle = max(1, len(facts.batch_sizes))
    cold, warm = (replicates[:1], replicates[1:]) if cell.setup.mode.compiles else (replicates, [])
    phases_ms = _phases(samples) or {"forward": step_ms.median}
    return dataclasses.replace(
        cell,
        replicates=len(replicates),
        stopped=stopped,
        steady=is_steady(replicates),
        step_ms=step_ms,
        samples_per_s=facts.rows * 1000 / step_ms.median if facts.rows and facts.batch_size_used else None,
        prepare_ms=median(replicate.prepare_ms for replicate in cold),
        first_calls_ms=startup.first_calls_ms(cold),
        startup_ms=startup.startup_ms(cold, cycle),
        warm_start_ms=startup.startup_ms(warm, cycle) if warm else None,
        peak_memory_mb=median_of_known([replicate.peak_memory_mb for replicate in replicates]),
        peak_device_memory_mb=median_of_known([replicate.peak_device_memory_mb for replicate in replicates]),
        page_fault_share=median_of_known([replicate.page_fault_share for replicate in replicates]),
        phases_ms=phases_ms,
        phases_remainder_ms=step_ms.median - sum(phases_ms.values()),
        unsynchronized_phases_ms=_phases(samples, synchronized=False),
        layers=breakdown.layers,
        layers_unattributed=breakdown.unattributed,
        operators=breakdown.operators,
        facts=facts,
    )


def _against(cell: Cell, baseline: Cell, samples: GroupSamples) -> Cell:
    speedup, took_turns = _speedup(cell, baseline, samples)
    if _phases(samples.cells[cell.id]) and _phases(samples.cells[baseline.id]):
        shared = [name for name in cell.phases_ms if name in baseline.phases_ms]
        phase_speedups = {name: _speedup(cell, baseline, samples, ratios.phase(name))[0] for name in shared}
    else:  # a step with one phase gets no pass of its own
        phase_speedups = {"forward": speedup} if cell.phases_ms.keys() == baseline.phases_ms.keys() else {}
    assert cell.startup_ms is not None and baseline.startup_ms is not None and baseline.step_ms
    return dataclasses.replace(
        cell,
        speedup=speedup,
        took_turns=took_turns,
        phase_speedups=phase_speedups,
        break_even_steps=startup.break_even_steps(
            cell.startup_ms - baseline.startup_ms, baseline.step_ms.median, speedup
        ),
    )


def _speedup(
    cell: Cell,
    baseline: Cell,
    samples: GroupSamples,
    rounds: ratios.Rounds = ratios.steps,
    confidence: float = CONFIDENCE,
) -> tuple[Speedup, bool]:
    """And whether the two took turns."""
    ours, theirs, group = samples.cells[cell.id], samples.cells[baseline.id], list(samples.cells.values())
    ratio = ratios.log_speedup(ours, theirs, group, rounds, noise.raised(confidence, cell, samples.conditions))
    value, low, high = ratio.interval.exponentiated()
    found = Speedup(baseline.name, value, low, high, verdict(value, low, high, cell.setup.measure.margin))
    return found, ratio.took_turns


def _step_time(samples: CellSamples) -> StepTime:
    value, low, high = ratios.log_time(samples).exponentiated()
    ordered = sorted(step for replicate in samples.replicates for turn in replicate.turns_ms for step in turn)
    p90, p99 = (max(value, ordered[math.ceil(share * len(ordered)) - 1]) for share in (0.9, 0.99))
    return StepTime(value, low, high, p90, p99)


def _phases(samples: CellSamples, synchronized: bool = True) -> dict[str, float]:
    """Averaged as the step time is, so that they add up to about that."""
    first = samples.replicates[0]
    names = next(iter(first.phases_ms if synchronized else first.unsynchronized_ms), {})
    return {name: math.exp(ratios.log_time(samples, ratios.phase(name, synchronized)).centre) for name in names}
