"""Computing the results of a group's cells from its samples."""

import dataclasses
import math
from statistics import fmean, median

from runner.analysis import findings
from runner.analysis.accuracy.evaluation import evaluation
from runner.analysis.accuracy.outputs import distance
from runner.analysis.exit_status import all_gate_pairs, gate_pairs, twins
from runner.analysis.explanation import memory
from runner.analysis.explanation.breakdowns import median_of_known, slowest_backward, typical_breakdown
from runner.analysis.explanation.work import work_of
from runner.analysis.statistics import rule
from runner.analysis.timing import epochs, load, noise, steady_state
from runner.analysis.timing.ratios import Timings, log_ratio, log_time
from runner.analysis.timing.scaling import scaling_of
from runner.analysis.timing.step_times import left_out_ms, step_times
from runner.records.axes import is_version
from runner.records.machine import MACHINE_AXES
from runner.records.results import Cell, Generation, Group, PlannedCell, Results, StepTime
from runner.records.samples import CellSamples, GroupSamples, ReplicateSamples

LEAST_DECODE_SHARE = 0.25


def with_group(results: Results, group_id: str, samples: GroupSamples, baseline_id: str | None = None) -> Results:
    """Return the results with one group summarized from its samples, against `baseline_id` if that is given."""
    group = next(group for group in results.groups if group.id == group_id)
    if baseline_id:
        group = dataclasses.replace(group, asked_baseline=baseline_id)
    group, cells = summarize(group, [cell for cell in results.cells if cell.group == group_id], samples)
    by_id = {cell.id: cell for cell in cells}
    if any(map(is_version, results.swept)):
        timings = Timings(samples.cells)
        by_id |= {new.id: _against_its_twin(new, old, timings) for new, old in twins(group, cells, results.swept)}
        cells = list(by_id.values())
    if results.gate:
        timings, confidence = Timings(samples.cells), rule.gate_confidence(len(all_gate_pairs(results)))
        pairs = gate_pairs(group, cells, results.swept)
        by_id |= {new.id: _gated(new, old, timings, confidence) for new, old in pairs if new.ok and old.ok}
    return dataclasses.replace(
        results,
        groups=[group if other.id == group_id else other for other in results.groups],
        cells=[by_id.get(cell.id, cell) for cell in results.cells],
        packages=results.packages or samples.packages,
        locks=samples.locks | results.locks,
    )


def summarize(group: Group, planned: list[Cell], samples: GroupSamples) -> tuple[Group, list[Cell]]:
    cells = [described(cell, samples.cells[cell.id]) if cell.id in samples.cells else cell for cell in planned]
    working = [cell for cell in cells if cell.ok]
    baseline = next((cell for cell in working if cell.id == group.asked_baseline), next(iter(working), None))
    if baseline:
        timings, is_noisy = Timings(samples.cells), bool(noise.causes(baseline, samples.conditions))
        times = step_times(samples.cells, timings, baseline.id, baseline.setup.measure.margin, is_noisy)
        timed = {cell.id: _timed(cell, samples, timings, times[cell.id]) for cell in working}
        timed |= {id_: _against(cell, timed[baseline.id], timings) for id_, cell in timed.items() if id_ != baseline.id}
        timed = {id_: _explained(cell, timed[baseline.id], samples) for id_, cell in timed.items()}
        for id_, cell in timed.items():
            found = scaling_of(cell, working, samples.cells[id_].replicates, timings)
            timed[id_] = dataclasses.replace(cell, scaling=found)
        for id_, cell in timed.items():
            if not all(_has_a_calm_start(one, samples) for one in (cell, baseline)):
                timed[id_] = dataclasses.replace(cell, break_even_steps=None)
        cells = [_with_generation(timed.get(cell.id, cell)) for cell in cells]
    baseline_id = baseline.id if baseline else None
    group = dataclasses.replace(group, baseline=baseline_id, seconds=samples.seconds, conditions=samples.conditions)
    return group, [dataclasses.replace(cell, findings=findings.of(cell, group, cells)) for cell in cells]


def described(planned: PlannedCell, samples: CellSamples) -> Cell:
    """The cell with its status, environment and check results, which a failed cell has too."""
    resolved = {key: samples.environment[key] for key in MACHINE_AXES if key in samples.environment}
    found = samples.inspection

    def relabelled(name: str) -> str:
        """Replace `threads=N` in a name by `threads=auto` if the user's code chose another count than was planned."""
        expected = planned.axes.get("threads")
        is_true = resolved.get("threads", expected) == expected
        stale = None if is_true else f"threads={expected}"
        return " ".join("threads=auto" if word == stale else word for word in name.split(" "))

    cell = Cell.of(
        planned,
        name=relabelled(planned.name),
        way=relabelled(planned.way),
        axes=planned.axes | resolved,
        status=samples.status,
        reason=samples.reason,
        reason_code=samples.reason_code,
        environment=samples.environment,
        lock=samples.lock,
        output_sample=found.output_sample,
        check=samples.check,
        unchecked=found.unchecked,
        unfit=found.unfit,
        deviation=found.deviation,
        not_compared=found.not_compared,
        draws_other_numbers=found.draws_other_numbers,
        does_other_work=found.does_other_work,
        losses=found.losses,
        discarded=samples.discarded,
        gradient_check=found.gradient_check,
        metric=found.metric,
        evaluation=found.scores and evaluation(found.scores, not (found.deviation or found.not_compared)),
        not_evaluated=found.not_evaluated,
        checked_shapes=found.shapes,
        random_data=found.random_data,
        repeat_speedup=found.repeat_speedup,
        layer_errors=samples.blame.errors if samples.blame else [],
        layer_trials=samples.blame and dataclasses.replace(samples.blame, errors=[]),
    )
    return dataclasses.replace(cell, outputs=distance(cell.original, cell.answers)) if cell.original else cell


def _timed(cell: Cell, samples: GroupSamples, timings: Timings, step_ms: StepTime) -> Cell:
    replicates, facts = samples.cells[cell.id].replicates, samples.cells[cell.id].facts
    assert facts
    breakdown, cycle = typical_breakdown(replicates), max(1, len(facts.batch_sizes))
    cold, warm = _cold_and_warm_starts(cell, replicates)
    overtime_from = samples.cells[cell.id].overtime_from
    pattern, epoch = timings.patterns[cell.id], timings.epochs.time(cell.id, step_ms.deciding)
    drift = None if epoch and epoch.is_uneven else steady_state.agreed_drift(timings.typical[cell.id])

    def phases(synchronized: bool) -> dict[str, float]:
        """Return the time of each phase. A phase that some rounds lack gets its mean over all rounds."""
        rounds = [each for one in replicates for each in (one.phases_ms if synchronized else one.unsynchronized_ms)]
        return {
            name: math.exp(log_time(timings.phase(name, synchronized), cell.id).centre)
            if all(name in each for each in rounds)
            else fmean(each.get(name, 0) for each in rounds)
            for name in dict.fromkeys(name for each in sorted(rounds, key=len, reverse=True) for name in each)
        }

    rows, tokens, elements = (_mean_ran(replicates, name) for name in ("rows", "tokens", "elements"))
    rows, micro_batches = rows or facts.rows, cell.setup.task.options.get("accumulate", 1)
    longest = epochs.with_most_pauses(replicates)  # validation may take the most memory
    phases_ms = phases(True) or {"forward": step_ms.median}
    return dataclasses.replace(
        cell,
        replicates=len(replicates),
        stopped=samples.stopped,
        overtime_sets=0 if overtime_from is None else 1 + replicates[-1].set - overtime_from,
        disturbed_rounds=sum(len(one.disturbed) for one in replicates),
        crowded_replicates=sum(one.crowded for one in replicates),
        epoch=epoch,
        startups=len(cold),
        steady=steady_state.is_steady(replicates, drift),
        drift=drift,
        step_ms=step_ms,
        period=pattern.period if pattern else None,
        left_out_ms=left_out_ms(samples.cells[cell.id], step_ms),
        samples_per_s=facts.distinct_batches * rows * 1000 / step_ms.deciding
        if rows and facts.batch_size_used
        else None,
        tokens_per_s=facts.processes * tokens * 1000 / step_ms.deciding if tokens and not facts.new_tokens else None,
        timed_size=elements / facts.epoch.elements / micro_batches if elements and facts.epoch else None,
        prepare_ms=median(replicate.prepare_ms for replicate in cold),
        first_calls_ms=steady_state.first_calls_ms(cold),
        startup_ms=steady_state.startup_ms(cold, cycle),
        warm_start_ms=steady_state.startup_ms(warm, cycle) if warm else None,
        peak_memory_mb=median_of_known([replicate.peak_memory_mb for replicate in longest]),
        peak_device_memory_mb=median_of_known([replicate.peak_device_memory_mb for replicate in longest]),
        peak_device_reserved_mb=median_of_known([replicate.peak_device_reserved_mb for replicate in longest]),
        peak_device_total_mb=median_of_known([replicate.peak_device_total_mb for replicate in longest]),
        peak_process_mb=median_of_known([replicate.peak_process_mb for replicate in longest]),
        device_nearly_full=any(replicate.device_nearly_full for replicate in replicates),
        page_fault_share=median_of_known([replicate.page_fault_share for replicate in replicates]),
        phases_ms=phases_ms,
        phases_remainder_ms=step_ms.median - sum(phases_ms.values()),
        unsynchronized_phases_ms=phases(False),
        layers=breakdown.layers,
        slowest_backward=slowest_backward(replicates),
        layers_unattributed=breakdown.unattributed,
        operators=breakdown.operators,
        facts=facts,
    )


def _cold_and_warm_starts(
    cell: Cell, replicates: list[ReplicateSamples]
) -> tuple[list[ReplicateSamples], list[ReplicateSamples]]:
    """The replicates that started by themselves. Of each kind, those that met other load count only if all did."""
    alone = [one for one in replicates if one.started_alone]
    kinds = (alone[:1], alone[1:]) if cell.setup.mode.compiles else (alone, [])
    cold, warm = ([one for one in kind if one.started_in_calm] or kind for kind in kinds)
    return cold, warm


def _has_a_calm_start(cell: Cell, samples: GroupSamples) -> bool:
    cold, _ = _cold_and_warm_starts(cell, samples.cells[cell.id].replicates)
    return cold[0].started_in_calm and not samples.conditions.crowded


def _mean_ran(replicates: list[ReplicateSamples], name: str) -> float | None:
    counts = [getattr(one.ran, name) for one in replicates]
    return None if None in counts else fmean(counts)


def _against(cell: Cell, baseline: Cell, timings: Timings) -> Cell:
    is_by_steps = cell.setup.processes == baseline.setup.processes
    loaders = [one.facts.loader for one in (cell, baseline) if one.facts and one.facts.loader]
    why = epochs.other_length(cell.epoch, baseline.epoch, max((one.workers or 0 for one in loaders), default=0))
    if why and is_by_steps and not cell.does_other_work:
        cell = dataclasses.replace(cell, not_compared=why, does_other_work=True, deviation=None)
    assert cell.startup_ms is not None and baseline.startup_ms is not None and cell.step_ms and baseline.step_ms
    margin = cell.setup.measure.margin
    speedup = rule.speedup(timings.speedup(cell.id, baseline.id, margin), baseline.name, margin)
    phases_ms, phase_speedups = dict(cell.phases_ms), {}
    for name in (name for name in cell.phases_ms if name in baseline.phases_ms and not timings.is_rare(name)):
        measure = timings.phase(name)
        if measure[cell.id][0].rounds and measure[baseline.id][0].rounds:
            found = log_ratio(measure, cell.id, baseline.id).estimate
            phase_speedups[name] = rule.speedup(found, baseline.name, margin)
            phases_ms[name] = baseline.phases_ms[name] / phase_speedups[name].value
        elif is_by_steps and cell.phases_ms.keys() == baseline.phases_ms.keys():  # one phase gets no pass of its own
            phase_speedups[name] = speedup
    extra_startup_ms = cell.startup_ms - baseline.startup_ms
    extra_startup_ms += epochs.first_excess_ms(cell.epoch) - epochs.first_excess_ms(baseline.epoch)
    break_even = steady_state.break_even_steps(extra_startup_ms, baseline.step_ms.deciding, speedup)
    return dataclasses.replace(
        cell,
        speedup=speedup,
        took_turns=timings.ratio(cell.id, baseline.id, margin).took_turns,
        under_load=load.effect(timings.typical, cell.id, baseline.id, margin) if is_by_steps else None,
        phases_ms=phases_ms,
        phases_remainder_ms=cell.step_ms.median - sum(phases_ms.values()),
        phase_speedups=phase_speedups,
        break_even_steps=break_even if is_by_steps else None,
    )


def _explained(cell: Cell, baseline: Cell, samples: GroupSamples) -> Cell:
    own = samples.cells[cell.id]
    replicates, counted = own.replicates, own.counted
    held = next((one.breakdown.held for one in replicates if one.breakdown and one.breakdown.held), None)
    elements = _mean_ran(replicates, "elements")
    return dataclasses.replace(
        cell,
        work=work_of(cell, counted, replicates, elements) if counted and not counted.problem else None,
        functions=own.functions,
        no_work=counted.problem if counted else None,
        memory_mb=memory.by_kind(held, cell) if held else {},
        peak_phase=held.phase if held else None,
        activations_mb=held.modules_mb if held else {},
        memory_change=memory.notable_change(
            cell.peak_mb, baseline.peak_mb, replicates, samples.cells[baseline.id].replicates
        ),
    )


def _with_generation(cell: Cell) -> Cell:
    if not (cell.ok and cell.facts and cell.facts.new_tokens):
        return cell
    if cell.setup.mode.traits.own_loop and cell.phases_ms["decode"] < LEAST_DECODE_SHARE * cell.phases_ms["prefill"]:
        return cell  # it is the difference of two calls, and then mostly their noise
    per_token_ms = cell.phases_ms["decode"] / (cell.facts.new_tokens - 1)
    generation = Generation(
        cell.phases_ms["prefill"], per_token_ms, cell.facts.processes * (cell.facts.rows or 1) * 1000 / per_token_ms
    )
    return dataclasses.replace(cell, generation=generation)


def _against_its_twin(new: Cell, old: Cell, timings: Timings) -> Cell:
    margin = new.setup.measure.margin
    found = rule.speedup(timings.speedup(new.id, old.id, margin), old.name, margin)
    return dataclasses.replace(new, version_speedup=found)


def _gated(new: Cell, old: Cell, timings: Timings, confidence: float) -> Cell:
    margin = new.setup.measure.margin
    found = timings.speedup(new.id, old.id, margin)
    gate = rule.speedup(found, old.name, margin, max(confidence, rule.bounding(found)))
    return dataclasses.replace(new, gate=gate, slowdown_ruled_out=rule.rules_out_slowdown(found, margin))
