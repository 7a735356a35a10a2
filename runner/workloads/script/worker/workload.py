"""A script in a replicate: it takes its own steps, and the runner only tells it how many."""

import contextlib
import dataclasses
import functools
import math
import multiprocessing
import os
import re
import threading
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest import mock

import torch
from torch.nn.parallel import DistributedDataParallel

from runner.records.errors import CellError
from runner.records.machine import Resolved
from runner.records.parts import EAGER
from runner.records.protocol import BUILT_FOLDER, EVIDENCE, Baseline, Checked, Started
from runner.records.samples import BetweenEpochs, Facts, FoundInScript, HandedOver, Inspection, Loader, Ran
from runner.records.setup import AXES, Setup
from runner.ways.runtimes import compile as compiling
from runner.ways.settings.checkpointing import repeated_blocks
from runner.worker import main_thread
from runner.worker.describe import environment, structure, switches
from runner.worker.describe.facts import has_convolutions, main_dtype
from runner.worker.explain.steps import Watch
from runner.worker.tasks.task import Task
from runner.worker.timing.clock import Clock
from runner.worker.timing.timer import NS_PER_MS, Stopwatch
from runner.worker.together.peers import Peers, collectives
from runner.worker.user_code.threads import Threads
from runner.worker.workload import Workload
from runner.workloads.script import recipe
from runner.workloads.script.command import command_of, takes_batch_size
from runner.workloads.script.worker import refusals, steps
from runner.workloads.script.worker.backlog import Backlog
from runner.workloads.script.worker.comparison import Leeway, compare
from runner.workloads.script.worker.epochs import Epochs
from runner.workloads.script.worker.evidence import Evidence
from runner.workloads.script.worker.observer import PHASES
from runner.workloads.script.worker.pacer import COMPILING, SKIPPED, Order
from runner.workloads.script.worker.run import Run
from runner.workloads.script.worker.variables import THREAD_COUNTS, own_variables

STEPS_IN_A_BLOCK = 8  # on a device that the host does not wait for
FEWEST_LOSSES = 20
MOST_QUEUED = 16  # batches that are used up after each pause
LOSSY_TRIAL_ERROR = 0.01  # a lossy way need not repeat itself exactly
FOR_VALIDATION = re.compile("grad_mode|training")  # in the guard that has made torch compile again
NO_COLLECTIVES = "the script's ranks exchange nothing in a step, so they train apart; it must use DDP or FSDP itself"


class ScriptWorkload(Workload):
    _run: Run

    def __init__(self, setup: Setup, resolved: Resolved, clock: Clock, peers: Peers) -> None:
        super().__init__(setup, resolved, clock, peers)
        self._variables = {
            name: value for name, value in environment.speed_variables().items() if name not in own_variables()
        }
        self._evidence_file = Path(os.environ[BUILT_FOLDER], EVIDENCE)
        self._evidence: Evidence | None = None  # kept from before the ranks went apart
        self._weights_apart = self._has_the_same_rows = self._has_tried_its_ways = False
        self._turns: list[Order] = []
        self._backlog = Backlog()
        if THREAD_COUNTS.isdisjoint(own_variables()):
            Threads(resolved.threads, is_named=False)  # if the script sets others, so would it with `best.py`
        if self.device.type != "cuda" and setup.device != "auto":
            os.environ["CUDA_VISIBLE_DEVICES"] = ""

    @staticmethod
    def validate(setup: Setup) -> None:
        """Check nothing: importing the script would run it."""

    def own_device(self) -> str:
        self._run = main_thread.call(functools.partial(Run, self.setup, self.resolved, self.clock, self.peers))
        self._run.first_step()
        return refusals.device_in_use(self._run, self.device)

    def start(self, is_alone: bool) -> Started:
        first = self._begin(self.setup, is_alone)
        self._backlog.note(self._run.observer.steps)
        self._collectives = collectives()
        self._mode_facts()
        loader = self._run.observer.loader
        self._prefetched = 0 if loader is None else loader.num_workers * (loader.prefetch_factor or 0)
        self._prefetched = self._prefetched or min(self._run.observer.queued, MOST_QUEUED)
        if self._prefetched:
            self._block = 2 * self._prefetched
        else:
            self._block = STEPS_IN_A_BLOCK if self.clock.asynchronous else 1
        return Started(
            prepare_ms=self._run.pacer.start_up_ms,
            calls_ms=first.steps_ms,
            has_phases=True,
            steps_per_sample=self._block,
            can_start_beside_others=self.device.type == "cpu" and not self.setup.mode.compiles,
            cannot_rewind=True,
            may_wait_again=self._run.observer.may_wait_again,
            dtype=self._run.own_settings.autocast_dtype or main_dtype(self._weights),
            convolves=any(map(has_convolutions, self._run.ways.models)),
        )

    def warm_up(self, count: int, duration_ms: float) -> list[float]:
        """Take enough steps to use up the batches that the loader's workers queued during start-up, too."""
        run = self._run
        order = run.take(Order(max(count, 2 * self._prefetched - run.pacer.counted), duration_ms))
        if self.peers.size > 1:
            if collectives() == self._collectives:
                raise CellError("skipped", NO_COLLECTIVES)
            if not any(map(_is_sharded, run.ways.models)):
                self._weights_apart = bool(self.peers.differing(dict(enumerate(run.observer.recorder.weights))))
            first, *others = self.peers.exchange(repr(run.observer.recorder.data))
            self._has_the_same_rows = len(set(run.observer.recorder.data)) > 1 and set(others) == {first}
        return order.steps_ms

    def step_once(self) -> None:
        self._run.take(Order(1))

    def advance_to(self, step: int) -> None:
        if step > self._run.pacer.counted:
            self._run.take(Order(step - self._run.pacer.counted))

    def turn(self, duration_ms: float, at_least: int, block: int) -> list[float]:
        self._turns.append(self._take_blocks(at_least))
        self._backlog.note(self._run.observer.steps)
        return self._means_of_blocks(self._turns[-1])

    def steps_apart(self, count: int, block: int) -> list[float]:
        """Time steps without DDP's synchronization. From then on, the ranks have different weights."""
        if not any(isinstance(model, DistributedDataParallel) for model in self._run.ways.models):
            return []
        self._evidence = self._evidence_after(FEWEST_LOSSES)
        with mock.patch.object(DistributedDataParallel, "forward", _without_synchronizing):
            return self._means_of_blocks(self._take_blocks(count))

    def phases(self, duration_ms: float, lead_in: bool) -> list[dict[str, float]]:
        watch = PhaseTimes(self.clock)
        order = self._after_a_pause(Order(lead_in + self._block, watch=watch))
        by_step = order.of_counted_steps(watch.by_step)[lead_in:]
        means = {phase: fmean(times[phase] for times in by_step) / NS_PER_MS for phase in PHASES}
        return [{phase: time_ms for phase, time_ms in means.items() if time_ms}]

    def ran(self, lead_in: bool) -> Ran:
        singles = []
        if not self.clock.asynchronous:  # there, only whole blocks are timed
            singles = [turn.steps_ms[lead_in * self._block :] for turn in self._turns]
        compiling_ms = [one.elapsed_ms for one in self._run.pacer.breaks if COMPILING in one.held]
        return Ran(singles, compiling_ms, in_blocks=self._block > 1)

    def between_epochs(self, most_ms: float, awaited: dict[str, int] | None) -> BetweenEpochs | None:
        self._backlog.refuse_growth()
        if most_ms:
            self._refuse_ignored_ways()
        return Epochs(self._run, self.peers, [turn.by_number for turn in self._turns], awaited).measure(most_ms)

    @property
    def has_helpers(self) -> bool:
        return bool(multiprocessing.active_children()) or threading.active_count() > 2

    def environment(self) -> dict[str, Any]:
        """Describe the environment, with the variables that the script started with, which `resume` will find again."""
        return environment.describe(self.device) | {"variables": self._variables}

    def facts(self) -> Facts:
        seen, models = self._run.observer, self._run.ways.models
        trains = bool(seen.in_a_step("backward"))
        return Facts(
            rows=self._rows(),
            mode=self._mode_facts(),
            gradients_expected=trains,
            dtypes=self._dtypes(),
            debug_switches=switches.debug_switches(self.device),
            compiled_inside=switches.compiled_parts() if self.setup.mode.is_eager else [],
            loader=None if seen.loader is None else Loader(seen.loader.num_workers, None),
            attention=next(filter(None, map(structure.attention_in_use, models)), None),
            has_convolutions=any(map(has_convolutions, models)),
            blocks=[name for model in models for name in repeated_blocks(model)] if trains else [],
            same_rows=self._has_the_same_rows,
            weights_apart=self._weights_apart,
            has_optimizer=not seen.is_by_calls,
            script=self._found_in_script(),
            recipe_inputs=self._run.recipe_inputs,
            files=self._run.reads.digests(),
            folders=self._run.reads.folders(),
        )

    def check(self, baseline: Baseline, is_baseline: bool, is_alone: bool, on_cpu: bool, evaluates: bool) -> Checked:
        ours = self._evidence_after(0 if is_alone else FEWEST_LOSSES)
        self._refuse_ignored_ways()
        if self.peers.rank:
            return Checked(None, Inspection())
        ours.save(self._evidence_file)
        if is_baseline and baseline.recording:
            ours.save(Path(baseline.recording))
        losses = [loss if math.isfinite(loss) else None for loss in ours.losses]
        found = self._against(baseline, is_baseline, ours)
        return Checked(None, dataclasses.replace(found, losses=losses, output_sample=ours.output_sample()))

    def hand_over(self, folder: str, way: str, summary: str) -> HandedOver:
        """Check that the script with the lines added, which this replicate runs, computes what the timed one did."""
        self.advance_to(FEWEST_LOSSES)
        if self.peers.rank:
            return HandedOver(None, [], False)
        ours, timed = self._evidence_so_far(), Evidence.load(self._evidence_file)
        found = compare(ours, timed, way, self._leeway(may_redraw=False)).deviation
        if found and not found.same and not (self.setup.is_lossy and found.error < LOSSY_TRIAL_ERROR):
            raise CellError("failed", f"with the lines added, it differs by {found.error:.2g} in {found.where}")
        lines = recipe.LINES if recipe.has_ways(self.setup, self._run.recipe_inputs) else []
        return HandedOver(None, [], False, lines=lines, command=command_of(self.setup), steps=self._run.observer.steps)

    def classify_error(self, error: BaseException) -> CellError:
        return error if isinstance(error, CellError) else super().classify_error(error)

    def timed_steps(self) -> contextlib.AbstractContextManager[steps.ScriptSteps | None]:
        return steps.led_by_the_first_rank(self._run, self.device, self.peers)

    def eager_steps(self) -> contextlib.AbstractContextManager[steps.ScriptSteps | None]:
        if not hasattr(self, "_run"):
            self._begin_in_eager(self.setup)
        return self.timed_steps()

    def exact_task(self) -> Task | None:
        self._begin_in_eager(self.setup.lossless)
        task = steps.as_a_task(self._run, self.device)
        return None if self.peers.rank else task

    def _begin(self, setup: Setup, is_alone: bool = False) -> Order:
        self._run = main_thread.call(functools.partial(Run, setup, self.resolved, self.clock, self.peers))
        named = f"{self._run.text} {command_of(setup)}"
        with self._run.reads.watching_c_code(named) if is_alone else contextlib.nullcontext():
            first = self._run.first_step()
        refusals.refuse_after_the_first_step(self._run, self.device)
        return first

    def _begin_in_eager(self, setup: Setup) -> None:
        torch.compiler.set_stance("force_eager")  # the script may compile by itself
        self._begin(setup.changed(mode=EAGER, checkpointing="none"))

    def _refuse_ignored_ways(self) -> None:
        """This takes steps, so it is done once, and before the script may be let run to its end."""
        if not self._has_tried_its_ways:
            self._has_tried_its_ways = True
            refusals.refuse_what_the_model_ignores(self._run, self._step_in_eager)

    def _step_in_eager(self) -> None:
        with torch.compiler.set_stance("force_eager"):
            self.step_once()

    def _take_blocks(self, count: int) -> Order:
        return self._after_a_pause(Order(count * self._block, block=self._block))

    def _means_of_blocks(self, order: Order) -> list[float]:
        steps_ms = order.steps_ms
        return [fmean(steps_ms[start : start + self._block]) for start in range(0, len(steps_ms), self._block)]

    def _after_a_pause(self, order: Order) -> Order:
        """Use up the prefetched batches, then run the order: a worker that waited for a disk gained from the pause."""
        if self._prefetched:
            self._run.take(Order(self._prefetched, block=self._prefetched))
        return self._run.take(order)

    def _evidence_after(self, fewest_steps: int) -> Evidence:
        with contextlib.suppress(CellError):  # fewer will do
            self.advance_to(fewest_steps)
        return self._evidence or self._evidence_so_far()

    def _evidence_so_far(self) -> Evidence:
        seen = self._run.observer
        loading = [] if seen.loader is None else [seen.loader.num_workers, seen.loader.persistent_workers]
        copies = self._run.streams.copies(seen.loader)
        return dataclasses.replace(seen.recorder.evidence(), loading=loading, stream_copies=copies)

    def _against(self, baseline: Baseline, is_baseline: bool, ours: Evidence) -> Inspection:
        setup, first = self.setup, baseline.setup
        if is_baseline or not baseline.recording:
            return Inspection(not_compared="a script is compared only with the first cell" if setup.is_lossy else None)
        if setup.processes != first.processes:
            return Inspection(not_compared="another number of ranks trains on other batches")
        may_redraw = any(axis.redraws and getattr(setup, key) != getattr(first, key) for key, axis in AXES.items())
        leeway = dataclasses.replace(
            self._leeway(may_redraw or setup.versions != first.versions),
            has_other_arguments=command_of(setup) != command_of(first),
        )
        found = compare(ours, Evidence.load(Path(baseline.recording)), baseline.name, leeway)
        is_same_code = setup.revision == first.revision
        return dataclasses.replace(found, draws_other_numbers=found.draws_other_numbers and is_same_code)

    def _leeway(self, may_redraw: bool) -> Leeway:
        may_use_tf32 = self.device.type == "cuda"
        uses_half = "autocast" in self._run.own_settings.names or bool({"bfloat16", "float16"} & set(self._dtypes()))
        return Leeway(is_lossy=self.setup.is_lossy, is_coarse=may_use_tf32 or uses_half, may_redraw=may_redraw)

    @property
    def _weights(self) -> list[torch.Tensor]:
        return [weight for model in self._run.ways.models for weight in model.parameters()]

    def _dtypes(self) -> list[str]:
        return sorted({str(one.dtype).removeprefix("torch.") for one in self._weights if one.is_floating_point()})

    def _rows(self) -> int | None:
        """The rows in a step, as a loader gives them, or else as the script was told."""
        seen = self._run.observer
        if rows := seen.in_a_step("rows"):
            return rows
        if takes_batch_size(self.setup):
            return self.setup.batch_size * max(1, seen.in_a_step("backward"))
        return None

    def _found_in_script(self) -> FoundInScript:
        run, seen = self._run, self._run.observer
        ending = None if seen.is_by_calls else seen.optimizers[(run.which_optimizer or 1) - 1]
        return FoundInScript(
            models=[_class_of(model) for model in run.ways.models],
            optimizer=type(ending).__name__ if ending else None,
            optimizers=[type(optimizer).__name__ for optimizer in seen.optimizers],
            backward_calls=seen.in_a_step("backward"),
            steps=seen.steps,
            left_out=Counter(what for one in run.pacer.breaks for what in one.held if what in (COMPILING, SKIPPED)),
            own_ways=sorted(run.own_settings.names),
            share_reached=refusals.share_reached(run),
            variables=own_variables(),
            looked_for_pauses=True,
        )

    def _mode_facts(self) -> dict[str, Any]:
        if self.setup.mode.is_eager:
            return {}
        try:
            found = compiling.describe(lambda: None)
        except NotImplementedError as refusal:  # it has compiled nothing
            raise CellError("unsupported", str(refusal)) from None
        return found | {"recompiles": [one for one in found["recompiles"] if not FOR_VALIDATION.search(one["reason"])]}


class PhaseTimes(Watch):
    """The nanoseconds of each phase in each step."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.by_step: list[Counter[str]] = []

    def __enter__(self) -> None:
        self._stopwatch = Stopwatch(self._clock.read)
        self.by_step.append(self._stopwatch.totals)

    def mark(self, phase: str) -> None:
        self._stopwatch.mark(phase)


def _without_synchronizing(parallel: DistributedDataParallel, *args: Any, **kwargs: Any) -> Any:
    return parallel.module(*args, **kwargs)


def _class_of(model: torch.nn.Module) -> str:
    model = getattr(model, "_orig_mod", model)
    return f"{_class_of(model.module)} in DDP" if isinstance(model, DistributedDataParallel) else type(model).__name__


def _is_sharded(model: torch.nn.Module) -> bool:
    is_wrapped = any(type(module).__name__ == "FullyShardedDataParallel" for module in model.modules())
    return is_wrapped or any(hasattr(weight, "to_local") for weight in model.parameters())


WORKLOAD = ScriptWorkload
