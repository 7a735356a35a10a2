"""The extra measurements of `explain=true`. They run in separate processes, so times and memory are unaffected."""

import contextlib
import dataclasses

from runner.analysis.summary import described
from runner.processes.connection import LiveReplicate
from runner.records.errors import CellError
from runner.records.explanation import Blame, Ceiling, Counted, PhaseProfile
from runner.records.parts import Model, Part
from runner.records.protocol import Started
from runner.records.results import PlannedCell
from runner.records.samples import DATA, CellSamples
from runner.records.setup import AXES, Setup
from runner.scheduling.testbed import Testbed

SETS_WITH_CEILINGS = 3


class Ceilings(contextlib.ExitStack):
    """Measures peak FLOP/s in every round, with one process for each data type, runtime and thread count in a heat."""

    def __init__(self, testbed: Testbed, template: int) -> None:
        super().__init__()
        self._testbed, self._template = testbed, template
        self._keys: dict[str, str] = {}  # by cell id
        self._running: dict[str, tuple[LiveReplicate, Ceiling]] = {}

    @property
    def replicates(self) -> list[LiveReplicate]:
        return [replicate for replicate, _ in self._running.values()]

    def add(self, cell: PlannedCell, started: Started) -> None:
        setup = cell.setup
        lossy = setup.precision, setup.quantize, setup.tf32
        runtime = setup.mode.traits.own_kernels and setup.mode.code
        place = setup.interpreter, cell.axes["device"], cell.axes["threads"], runtime
        key = repr((*place, *lossy, started.dtype, started.convolves))
        if key not in self._keys.values():
            with contextlib.suppress(CellError):  # as on a full device; the cell then has no ceiling
                probing = dataclasses.replace(cell, setup=_for_probes(setup))
                replicate = self.enter_context(contextlib.closing(self._testbed.without_model(probing, self._template)))
                self._running[key] = replicate, Ceiling(replicate.find_ceiling(started.dtype, started.convolves), [])
        self._keys[cell.id] = key

    def take_turns(self, duration_ms: float) -> None:
        for key, (replicate, ceiling) in list(self._running.items()):
            try:
                ceiling.flops_per_s.append(replicate.ceiling_turn(duration_ms))
            except CellError:
                del self._running[key]

    def forget_last(self, turns: int) -> None:
        for _, ceiling in self._running.values():
            del ceiling.flops_per_s[-turns:]

    def of(self, cell: PlannedCell) -> Ceiling | None:
        found = self._running.get(self._keys.get(cell.id, ""))
        return found[1] if found else None


def explained(testbed: Testbed, cell: PlannedCell, samples: CellSamples) -> CellSamples:
    """Add functions and the FLOP count to a checked cell's samples and, if its results are off, modules to blame."""
    if samples.status == "ok":
        samples = _studied_in_eager(testbed, cell, samples)
    overflows = samples.reason_code == "not_finite" and cell.setup.has_lossy_layers
    differs = samples.status == "ok" and described(cell, samples).differs
    if (overflows or differs or samples.status == "wrong") and not samples.blame:
        return blamed(testbed, cell, samples)
    return samples


def blamed(testbed: Testbed, cell: PlannedCell, samples: CellSamples) -> CellSamples:
    blames_mode = not cell.setup.is_lossy or described(cell, samples).results_code == "fails_check"
    try:
        with contextlib.closing(testbed.without_model(cell, 0)) as replicate:
            blame = replicate.layer_errors(blames_mode)
    except CellError as error:
        blame = Blame(problem=error.reason)
    return dataclasses.replace(samples, blame=blame)


def _studied_in_eager(testbed: Testbed, cell: PlannedCell, samples: CellSamples) -> CellSamples:
    """A failure becomes the `problem` of what is missing, and does not fail the cell."""
    functions = None
    try:
        with contextlib.closing(testbed.without_model(cell, 0)) as replicate:
            functions = replicate.profile_functions()
            counted = replicate.count_work()
    except CellError as error:
        counted = Counted(problem=error.reason)
        if functions is None and samples.facts and samples.facts.loader:
            functions = [PhaseProfile(DATA, 0, [], problem=error.reason)]
    return dataclasses.replace(samples, functions=functions or [], counted=counted)


def _for_probes(setup: Setup) -> Setup:
    """The cell's runtime and data types, without what concerns its model or its work."""
    of_the_model = ["apply_to", "keep_float", "attention", *(key for key, axis in AXES.items() if axis.setting)]
    work = {"model": Model("", ""), "task": Part("inference", "inference"), "requires_grad": "no_grad"}
    return setup.changed(**work, **{key: AXES[key].default for key in of_the_model}, as_shipped=False)
