"""A replicate that times the user's script. The script has the main thread; another thread answers the controller."""

import contextlib
import dataclasses
import importlib
import json
import math
import multiprocessing.util
import os
import queue
import re
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest import mock

import torch
from torch.nn.parallel import DistributedDataParallel

from runner.recipes import script as recipe
from runner.records import codec, scripts
from runner.records.errors import CellError
from runner.records.machine import Resolved
from runner.records.protocol import BUILT, EVIDENCE, Baseline, Checked, DevicePeaks, Started, Usage
from runner.records.samples import Facts, FoundInScript, HandedOver, Inspection, Loader, Ran
from runner.records.setup import Setup
from runner.sandbox.confinement import entered
from runner.ways.outside import Outside
from runner.ways.runtimes import compile as compiling
from runner.worker.data.feed import shorten_socket_paths
from runner.worker.data.source import seed_everything
from runner.worker.describe import environment, switches
from runner.worker.recipe import as_module
from runner.worker.replicate import TorchReplicate, end_compile_workers
from runner.worker.script.children import Children
from runner.worker.script.comparison import compare
from runner.worker.script.endings import Endings
from runner.worker.script.evidence import Evidence
from runner.worker.script.observer import REST, Observer
from runner.worker.script.pacer import Order, Pacer
from runner.worker.script.refusals import refusals
from runner.worker.script.running import Running
from runner.worker.script.trackers import silence_trackers
from runner.worker.script.writes import Writes
from runner.worker.timing.allocator import make_steady
from runner.worker.timing.clock import clock_for
from runner.worker.timing.memory import MemoryMeter, PageFaultMeter
from runner.worker.timing.timer import NS_PER_MS, Stopwatch
from runner.worker.together.peers import Peers, collectives

PHASES = ("data", "forward", "backward", "optimizer", REST)
STEPS_IN_A_BLOCK = 8  # on a device that the host does not wait for
FEWEST_LOSSES = 20
LOOK_FOR_CHILDREN_S = 0.5
FOR_VALIDATION = re.compile("grad_mode|training")  # in the reason for compiling again
NO_COLLECTIVES = "the script's ranks exchange nothing in a step, so they train apart; it must use DDP or FSDP itself"
SIGNS_OF_TRAINING = re.compile(r"optim|Trainer|\.fit\(|\.train\(\)|backward")


class ScriptReplicate(TorchReplicate):
    def __init__(self, peers: Peers) -> None:
        self.peers, self._variables = peers, environment.speed_variables()
        self._evidence: Evidence | None = None
        self._weights_apart = False
        self._asked: queue.SimpleQueue[tuple[Setup, Resolved]] = queue.SimpleQueue()
        self._is_set_up = threading.Event()
        self._turns: list[list[list[float]]] = []  # the single steps of each sample

    def run_script(self) -> None:
        """Wait for `start`, then run the script until it ends. Call this in the main thread, as scripts expect."""
        setup, resolved = self._asked.get()
        self._setup, self._device = setup, torch.device(resolved.device)
        self._clock = clock_for(self._device)
        self._pacer = Pacer(self._clock, self.peers)
        try:
            running = self._set_up(setup, resolved)
        except Exception as error:
            traceback.print_exc()
            self._pacer.fail(self.classify_error(error))
            return
        finally:
            self._is_set_up.set()
        try:
            running.run()
            sys.exit()
        except BaseException as error:
            self._pacer.fail(self._endings.ended(error, was_changed=recipe.has_ways(setup) and bool(self._ways.models)))

    def start(self, setup: Setup, resolved: Resolved, trace_file: str, is_alone: bool = True) -> Started:
        self._asked.put((setup, resolved))
        self._is_set_up.wait()
        first = self._first_step()
        devices = {weight.device for model in self._ways.models for weight in model.parameters()}
        if (
            devices
            and self._device not in devices
            and self._device.type not in {one.type for one in devices} - {"cuda"}
        ):
            own = min(map(str, devices))
            raise CellError("failed", f"the script runs on {own}, and not on {self._device}; add device={own}")
        if reason := next(refusals(self._ways, self._seen, self._device), None):
            raise CellError("skipped", reason)
        self._collectives = collectives()
        self._mode_facts()
        end_compile_workers()
        loader = self._seen.loader
        self._ahead = loader.num_workers * (loader.prefetch_factor or 0) if loader else 0
        self._block = 2 * self._ahead or (STEPS_IN_A_BLOCK if self._clock.asynchronous else 1)
        is_light = self._device.type == "cpu" and not setup.mode.compiles
        return Started(0, first.steps_ms, True, self._block, is_light, cannot_rewind=True)

    def calls(self, count: int, duration_ms: float) -> list[float]:
        """Take warm-up steps, enough to use up the batches that the loader's workers queued during start-up."""
        cpu_s, wall_s = time.process_time(), time.perf_counter()
        steps_ms = self._take(Order(max(count, 2 * self._ahead - self._pacer.counted), duration_ms)).steps_ms
        if self.peers.size > 1 and collectives() == self._collectives:
            raise CellError("skipped", NO_COLLECTIVES)
        if self.peers.size > 1 and not any(map(_is_sharded, self._ways.models)):
            self._weights_apart = bool(self.peers.differing(dict(enumerate(self._seen.recorder.weights))))
        has_helpers = multiprocessing.active_children() or threading.active_count() > 2
        self._cores_used = (time.process_time() - cpu_s) / (time.perf_counter() - wall_s) + bool(has_helpers)
        return steps_ms

    def seek(self, place: int) -> None:
        """Run the script until it has taken `place` steps."""
        if place > self._pacer.counted:
            self._take(Order(place - self._pacer.counted))

    def turn(self, duration_ms: float, at_least: int, block: int) -> list[float]:
        with self._faults:
            self._turns.append(self._take_blocks(at_least))
        return list(map(fmean, self._turns[-1]))

    def steps_apart(self, count: int, block: int) -> list[float]:
        """Time steps without DDP's synchronization. From then on, the ranks have different weights."""
        if not any(isinstance(model, DistributedDataParallel) for model in self._ways.models):
            return []
        self._evidence = self._evidence_so_far(FEWEST_LOSSES)
        self.peers.rotate_cores()
        with mock.patch.object(
            DistributedDataParallel, "forward", lambda ddp, *args, **kwargs: ddp.module(*args, **kwargs)
        ):
            return list(map(fmean, self._take_blocks(count)))

    def ran(self, lead_in: bool) -> Ran:
        singles = [[step for sample in turn[lead_in:] for step in sample] for turn in self._turns]
        return Ran([] if self._clock.asynchronous else singles, self._pacer.compiling_ms, in_blocks=self._block > 1)

    def phases(self, duration_ms: float, lead_in: bool) -> list[dict[str, float]]:
        order = self._after_a_pause(Order(lead_in + self._block, stopwatch=Stopwatch(self._clock.read)))
        steps = order.phases_ns[lead_in:]
        means = {phase: fmean(step[phase] for step in steps) / NS_PER_MS for phase in PHASES}
        return [{phase: time_ms for phase, time_ms in means.items() if time_ms}]

    def usage(self) -> Usage:
        return self._usage(own_bytes=0)

    def device_peaks(self) -> DevicePeaks:
        return self._memory.device_peaks(lambda: self._take(Order(1)), 0)

    def environment(self) -> dict[str, Any]:
        """Describe the environment, with the variables that the script started with, which `resume` will find again."""
        return environment.describe(self._device) | {"variables": self._variables}

    def facts(self) -> Facts:
        seen, weights = self._seen, [weight for model in self._ways.models for weight in model.parameters()]
        uses_size = scripts.takes_batch_size(self._setup)
        rows = seen.in_a_step("rows") or self._setup.batch_size * (seen.in_a_step("backward") or 1) * uses_size
        anchor = None if seen.is_by_calls else seen.optimizers[(self._which_optimizer or 1) - 1]
        return Facts(
            rows=rows or None,
            mode=self._mode_facts(),
            gradients_expected=True,
            dtypes=sorted({str(one.dtype).removeprefix("torch.") for one in weights if one.is_floating_point()}),
            debug_switches=switches.debug_switches(self._device),
            compiled_inside=switches.compiled_parts() if self._setup.mode.is_eager else [],
            loader=Loader(seen.loader.num_workers, None) if seen.loader else None,
            has_convolutions=any(weight.dim() == 4 for weight in weights),
            weights_apart=self._weights_apart,
            has_optimizer=not seen.is_by_calls,
            script=FoundInScript(
                models=[_class_of(one) for one in self._ways.models],
                optimizer=type(anchor).__name__ if anchor else None,
                optimizers=[type(one).__name__ for one in seen.optimizers],
                backward_calls=seen.in_a_step("backward"),
                steps=seen.steps,
                left_out=dict(self._pacer.left_out),
                own_ways=sorted(self._ways.own),
            ),
        )

    def check(self, baseline: Baseline, is_baseline: bool, is_alone: bool, on_cpu: bool, evaluates: bool) -> Checked:
        ours, setup, first = self._evidence_so_far(0 if is_alone else FEWEST_LOSSES), self._setup, baseline.setup
        if self.peers.rank:
            return Checked(None, Inspection())
        for file in self._own_evidence, *([Path(baseline.recording)] if is_baseline and baseline.recording else []):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(codec.plain(ours)))
        if is_baseline or not baseline.recording:
            found = Inspection(not_compared="a script is compared only with the first cell" * setup.is_lossy or None)
        elif setup.processes != first.processes:
            found = Inspection(not_compared="another number of ranks trains on other batches")
        else:
            may_redraw = any(getattr(setup, key) != getattr(first, key) for key in scripts.REDRAWING_AXES)
            found = self._compared(ours, Path(baseline.recording), baseline.name, may_redraw)
        losses = [loss if math.isfinite(loss) else None for loss in ours.losses]
        return Checked(None, dataclasses.replace(found, losses=losses))

    def hand_over(self, folder: str, way: str, summary: str) -> HandedOver:
        """Check that the script with the lines added, which this replicate runs, computes what the timed one did."""
        self.seek(FEWEST_LOSSES)
        if self.peers.rank:
            return HandedOver(None, [], False)
        found = self._compared(self._seen.recorder.evidence(), self._own_evidence, way, may_redraw=False)
        if (
            (deviation := found.deviation)
            and not deviation.same
            and not (self._setup.is_lossy and deviation.error < 0.01)
        ):
            raise CellError("failed", f"with the lines added, it differs by {deviation.error:.2g} in {deviation.where}")
        lines = recipe.LINES if recipe.has_ways(self._setup) else []
        return HandedOver(None, [], False, lines=lines, command=scripts.command_of(self._setup), steps=self._seen.steps)

    def classify_error(self, error: BaseException) -> CellError:
        return error if isinstance(error, CellError) else super().classify_error(error)

    def _set_up(self, setup: Setup, resolved: Resolved) -> Running:
        """Prepare the process and the observer. Unlike `set_up`, it lets the script set its own threads."""
        if resolved.allocator == "steady":
            make_steady()
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
        else:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        if torch.get_num_threads() != resolved.threads:
            torch.set_num_threads(resolved.threads)
        self._memory, self._faults = MemoryMeter(self._device), PageFaultMeter()
        scratch, confinement = Path(tempfile.gettempdir()), entered()
        assert confinement
        self._own_evidence = scratch / BUILT / EVIDENCE
        trial, running = setup.task.options.get(scripts.TRIAL), Running(setup, confinement)
        which = setup.task.options["which_optimizer"]
        self._which_optimizer = None if which == "none" else 1 if which == "auto" else int(which)
        may_train = which != "auto" or bool(SIGNS_OF_TRAINING.search(running.script.read_text(errors="replace")))
        self._ways = _imported_ways(running.script.resolve().parent, Path(trial).stem) if trial else _ways_of(setup)
        self._seen = Observer(self._ways, self._pacer, self._which_optimizer, may_train)
        writes = Writes(confinement.mechanism, self._seen.note_checkpoint)
        self._endings = Endings(self._seen, running, writes, Children(scratch))
        silence_trackers(Path(tempfile.mkdtemp(prefix="trackers-")))
        shorten_socket_paths()
        if confinement.mechanism != "landlock":  # which would refuse every write there
            _use_temporary_folder(confinement.temporary)
        elif not confinement.copy:
            writes.foresee_refusals(confinement, self._on_refusal)
        writes.attach()
        self._seen.attach()
        if not trial:
            self._ways.apply()
        seed_everything(setup.seed + self.peers.rank)
        torch.manual_seed(setup.seed + self.peers.rank)  # for a GPU that the script has yet to start
        return running

    def _on_refusal(self, file: Path) -> None:
        self._pacer.fail(CellError("write_refused", "the script writes in its project", str(file)))

    def _evidence_so_far(self, fewest_steps: int) -> Evidence:
        with contextlib.suppress(CellError):  # fewer will do
            self.seek(fewest_steps)
        return self._evidence or self._seen.recorder.evidence()

    def _compared(self, ours: Evidence, file: Path, name: str, may_redraw: bool) -> Inspection:
        has_tf32 = self._device.type == "cuda"
        is_coarse = has_tf32 or "autocast" in self._ways.own or bool({"bfloat16", "float16"} & set(self.facts().dtypes))
        return compare(ours, Evidence(**json.loads(file.read_text())), self._setup, name, may_redraw, is_coarse)

    def _mode_facts(self) -> dict[str, Any]:
        if self._setup.mode.is_eager:
            return {}
        try:
            found = compiling.describe(lambda: None)
        except NotImplementedError as refusal:
            raise CellError("skipped", str(refusal)) from None
        return found | {"recompiles": [one for one in found["recompiles"] if not FOR_VALIDATION.search(one["reason"])]}

    @property
    def _patience_s(self) -> float:
        return 0.9 * self._setup.measure.timeout_s  # time out before the controller, which cannot say why

    def _first_step(self) -> Order:
        looks = math.ceil(self._patience_s / LOOK_FOR_CHILDREN_S)
        for _ in range(looks):
            if order := self._pacer.wait(self._patience_s / looks):
                return order
            if error := self._endings.in_a_child():
                raise error
        return self._arrived(None)

    def _take(self, order: Order) -> Order:
        return self._arrived(self._pacer.take(order, self._patience_s))

    def _take_blocks(self, count: int) -> list[list[float]]:
        """Take `count` blocks of steps after a pause, and return the step times of each block."""
        steps_ms = self._after_a_pause(Order(count * self._block, block=self._block)).steps_ms
        return [steps_ms[start : start + self._block] for start in range(0, len(steps_ms), self._block)]

    def _after_a_pause(self, order: Order) -> Order:
        """Use up the prefetched batches, then run the order: a worker that waited for a disk gained from the pause."""
        if self._ahead:
            self._take(Order(self._ahead, block=self._ahead))
        return self._take(order)

    def _arrived(self, order: Order | None) -> Order:
        if order is None:
            raise self._endings.timeout(self._patience_s)
        return order


def _ways_of(setup: Setup) -> Outside:
    """Build the cell's ways from the very source that `best` would hand over."""
    return as_module(recipe.source(setup)).ways()


def _use_temporary_folder(folder: str | None) -> None:
    """Give the script the user's own TMPDIR, where its data may be. Sockets stay in ours, which is removed."""
    multiprocessing.util.get_temp_dir()
    tempfile.tempdir = None
    if folder is None:
        del os.environ["TMPDIR"]
    else:
        os.environ["TMPDIR"] = folder


def _imported_ways(folder: Path, name: str) -> Outside:
    """Build the ways of the module `name` in the folder, and make the script get that same object."""
    sys.path.insert(0, str(folder))
    module: Any = importlib.import_module(name)
    del sys.path[0]
    ways = module.ways()
    module.ways = lambda: ways
    return ways


def _class_of(model: torch.nn.Module) -> str:
    model = getattr(model, "_orig_mod", model)
    return f"{_class_of(model.module)} in DDP" if isinstance(model, DistributedDataParallel) else type(model).__name__


def _is_sharded(model: torch.nn.Module) -> bool:
    is_wrapped = any(type(module).__name__ == "FullyShardedDataParallel" for module in model.modules())
    return is_wrapped or any(hasattr(weight, "to_local") for weight in model.parameters())
