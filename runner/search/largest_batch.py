"""`goal=batch`: the largest batch that fits. Each size gets a fresh process, which leaves nothing behind."""

import contextlib
import dataclasses
import math

from runner.analysis.summary import with_group
from runner.engine.repeating.plans import Plan
from runner.machine import host
from runner.matrix.drafts import Draft, Matrix
from runner.processes.connection import OutOfTimeError
from runner.records import codec
from runner.records.errors import CellError, UserError
from runner.records.machine import FREE_SHARE
from runner.records.protocol import DevicePeaks
from runner.records.results import BatchTrial, Best, Cell, Results
from runner.records.samples import CellSamples, GroupSamples, Inspection, ReplicateSamples, StopReason
from runner.render.progress import Progress
from runner.scheduling.heat import memory_fields
from runner.scheduling.sets import despite_pauses, failed
from runner.scheduling.testbed import LocalTestbed
from runner.search.candidates import Candidates
from runner.storage.folder import SweepFolder, write_atomically

RESOLUTION = 1.05  # the search ends when a batch that is this much larger does not fit
MOST_GROWTH = 8
FAR_APART = 1.5  # between nearer sizes, noise would decide the slope
SPARE_SHARE = 0.03  # of the host's limit, since the peak differs from process to process
STEPS, CONFIRMING_STEPS = 1, 3  # after the first, in which an optimizer has no state yet
UNCHECKED = "goal=batch measures only memory"


def the_one_way(matrix: Matrix) -> list[Draft]:
    """Return the one draft to size: by default eager with the system's allocator, as in a plain program."""
    drafts = [draft for draft in matrix.drafts if "mode" in matrix.typed or draft.setup.mode.is_eager]
    setup = drafts[0].setup
    if len(drafts) > 1:
        raise UserError("goal=batch finds how many rows fit in one cell. Give each key one value.")
    allocator = setup.allocator if "allocator" in matrix.typed else "system"
    measure = dataclasses.replace(setup.measure, templates=1)
    return [dataclasses.replace(drafts[0], setup=setup.changed(allocator=allocator, measure=measure))]


def next_size(trials: list[BatchTrial], room_mb: float) -> int | None:
    """Guess the next batch size by extending a line through two peaks to the limit. None ends the search."""
    fit, over = _bounds(trials)
    least = max(fit + 1, round(fit * RESOLUTION))
    if over <= least:
        return None
    most = MOST_GROWTH * fit if math.isinf(over) else max(least, min(int(over) - 1, math.ceil(over / RESOLUTION)))
    peaks = sorted((one.batch_size, one.memory_mb) for one in trials if one.memory_mb and one.batch_size <= over)
    guess = math.inf
    if apart := [peak for peak in peaks if FAR_APART * peak[0] <= peaks[-1][0]]:
        (small, low), (large, high) = apart[-1], peaks[-1]
        guess = small + (room_mb - low) * (large - small) / (high - low) if high > low else guess
    sizes, outcomes = [one.batch_size for one in trials[-3:]], {one.fits for one in trials[-3:]}
    is_creeping = len(sizes) == 3 and len(outcomes) == 1 and max(sizes) < FAR_APART * min(sizes)  # growth is not linear
    if math.isfinite(over) and (is_creeping or not fit <= guess < over):
        guess = (fit + over) / 2
    elif is_creeping:
        guess = max(guess, 2 * fit - min(sizes))
    return int(min(max(guess, least), most))


def _bounds(trials: list[BatchTrial]) -> tuple[int, float]:
    """Return the largest size below every size that did not fit, or 0; and the smallest that did not, or infinity."""
    over = min((one.batch_size for one in trials if not one.fits), default=math.inf)
    return max((one.batch_size for one in trials if one.batch_size < over), default=0), over


class BatchSearch:
    def __init__(
        self,
        plan: Plan,
        folder: SweepFolder,
        candidates: Candidates,
        testbed: LocalTestbed,
        progress: Progress,
        limit_s: float,
    ) -> None:
        self._planned, self._folder, self._candidates = plan.results, folder, candidates
        self._testbed, self._progress, self._started_s, self._limit_s = testbed, progress, testbed.now_s(), limit_s
        self._first = candidates.seeds[0]
        self._cells: dict[int, Cell] = {self._first.setup.batch_size: self._first}
        self._samples: dict[int, CellSamples] = {}
        self._trials: list[BatchTrial] = []
        self._stopped: StopReason | None = None
        self._room_mb = self._room_on_host()

    def run(self) -> bool:
        """Try sizes until the largest is confirmed. Return whether the user interrupted."""
        try:
            with self._testbed.until(self._started_s + self._limit_s):
                size: int | None = max(2, self._first.setup.batch_size)  # BatchNorm cannot train on one row
                while size and self._try(size):
                    size = next_size(self._trials, self._room_mb) or self._unconfirmed()
        except OutOfTimeError:
            self._stopped = "limit"
        except KeyboardInterrupt:
            self._stopped = "interrupted"
        return self._stopped == "interrupted"

    def results(self) -> Results:
        largest = self._largest()
        cell = self._cells[largest or min(self._samples, default=self._first.setup.batch_size)]
        is_bounded = any(not one.fits for one in self._trials)
        best = Best(
            cell.id if largest else None,
            confirmed=bool(largest) and is_bounded and not self._stopped,
            stopped=self._stopped,
            trials=self._trials,
            room_mb=self._room_mb if math.isfinite(self._room_mb) else None,
        )
        group = dataclasses.replace(self._planned.groups[0], asked_baseline=cell.id)
        results = dataclasses.replace(self._planned, swept=[], groups=[group], cells=[cell], best=best)
        if not (found := self._samples.get(cell.setup.batch_size)):
            return results
        seconds = self._testbed.now_s() - self._started_s
        samples = self._testbed.completed(GroupSamples({cell.id: found}, self._stopped or "precise", seconds))
        write_atomically(self._folder.samples(group.id), codec.dumps(samples))
        return with_group(results, group.id, samples)

    def _room_on_host(self) -> float:
        limit_mb = self._first.setup.limit.memory_mb
        if self._testbed.on_accelerator:
            return limit_mb or math.inf
        if not limit_mb:
            raise UserError("On the CPU, goal=batch needs to know how much may be used. Add limit.memory_mb=4000.")
        free_mb = host.available_memory_mb()
        if limit_mb > free_mb:
            raise UserError(
                f"This machine has only {free_mb:,.0f} MB free, so it cannot try limit.memory_mb={limit_mb:g}."
            )
        return (1 - SPARE_SHARE) * limit_mb

    def _largest(self) -> int | None:
        return _bounds(self._trials)[0] or None

    def _unconfirmed(self) -> int | None:
        size = self._largest()
        return size if size and len(self._samples[size].replicates) < 2 else None

    def _try(self, size: int) -> bool:
        """Measure one batch size and record the trial. Return whether the search can go on."""
        if size not in self._cells:
            self._cells[size] = self._candidates.varied(self._first, {"batch_size": size})[0]
            self._testbed.add([self._cells[size]])
        cell, earlier = self._cells[size], self._samples.get(size, CellSamples())
        self._progress.say(f"{'Confirming' if earlier.replicates else 'Trying'} batch_size={size}.")
        try:
            samples = despite_pauses(lambda: self._measure(cell, earlier), self._progress.say, "a trial")
        except CellError as error:
            self._samples[size] = failed(earlier, error)
            if error.status == "oom" or self._trials:
                self._trials.append(BatchTrial(size, memory_mb=None, fits=False, failure=error.reason))
            return bool(self._trials)
        facts, last = samples.facts, samples.replicates[-1]
        if facts and not facts.batch_size_used:
            raise UserError(
                f"At batch_size={size} a step gets {facts.rows or 0:g} rows, so the largest batch cannot be found. "
                "Make the inputs follow batch_size, and give the data at least that many rows."
            )
        peak_mb = last.peak_device_total_mb or last.peak_device_memory_mb or last.peak_process_mb
        self._samples[size] = samples
        self._trials.append(BatchTrial(size, peak_mb, (peak_mb or 0) <= self._room_mb and not last.device_nearly_full))
        return True

    def _measure(self, cell: Cell, earlier: CellSamples) -> CellSamples:
        replicate, started = self._testbed.start(cell, 0, cold=False)
        with contextlib.closing(replicate):
            if started.steps_per_sample:
                replicate.seek(0)  # runs the data's other kinds of batch, which include the largest
            steps_ms = replicate.calls(CONFIRMING_STEPS if earlier.replicates else STEPS, 0)
            usage, number = replicate.usage(), len(earlier.replicates)
            peaks = replicate.device_peaks() if self._testbed.on_accelerator else DevicePeaks()
            if usage.device:
                usable_mb = usage.device.free_mb + usage.device.reserved_mb - FREE_SHARE * usage.device.total_mb
                self._room_mb = min(cell.setup.limit.memory_mb or math.inf, usable_mb)
            found = ReplicateSamples(
                set=number,
                heat=number,
                template=0,
                prepare_ms=started.prepare_ms,
                calls_ms=started.calls_ms + steps_ms,
                settled_at=len(started.calls_ms),
                turns_ms=[[step_ms] for step_ms in steps_ms],
                **memory_fields(usage, peaks),
            )
            return CellSamples(
                replicates=[*earlier.replicates, found],
                environment=replicate.environment(),
                facts=earlier.facts or replicate.facts(),
                inspection=Inspection(
                    unchecked=None if cell.setup.is_as_written and not cell.setup.is_lossy else UNCHECKED
                ),
            )
