"""One run of the script under a cell's ways: started in the main thread, and told from another to take steps."""

import functools
import importlib
import math
import multiprocessing.util
import os
import re
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import torch
from torch import nn

from runner.records.errors import CellError
from runner.records.machine import Resolved
from runner.records.samples import RecipeInputs
from runner.records.setup import Setup
from runner.sandbox.confinement import entered
from runner.ways.submodules import call_as, called_as
from runner.worker import error_kinds, main_thread
from runner.worker.data.feed import shorten_socket_paths
from runner.worker.data.source import seed_everything
from runner.worker.recipe import as_module
from runner.worker.timing.clock import Clock
from runner.worker.together.peers import Peers
from runner.worker.user_code.reads import Reads
from runner.workloads.script import recipe
from runner.workloads.script.command import TRIAL
from runner.workloads.script.ways.outside import Outside
from runner.workloads.script.ways.patching import wrap
from runner.workloads.script.worker.children import Children
from runner.workloads.script.worker.endings import Endings
from runner.workloads.script.worker.observer import Observer
from runner.workloads.script.worker.own_settings import OwnSettings
from runner.workloads.script.worker.pacer import Order, Pacer
from runner.workloads.script.worker.running import Running
from runner.workloads.script.worker.streams import Streams
from runner.workloads.script.worker.trackers import silence_trackers
from runner.workloads.script.worker.variables import Variables
from runner.workloads.script.worker.writes import Writes

LOOK_FOR_CHILDREN_S = 0.5
SIGNS_OF_TRAINING = re.compile(r"optim|Trainer|\.fit\(|\.train\(\)|backward")


class Run:
    def __init__(self, setup: Setup, resolved: Resolved, clock: Clock, peers: Peers) -> None:
        """Prepare the process for the script. Call this in the main thread."""
        self.setup, self.recipe_inputs = setup, RecipeInputs(resolved)
        self.pacer = Pacer(clock, peers)
        self.has_called_a_part = False  # of those that `apply_to` names
        self._patience_s = 0.9 * setup.measure.timeout_s  # it times out before the controller, which cannot say why
        self._confinement = entered()
        assert self._confinement
        self._running = Running(setup, self._confinement)

        self.reads = Reads()
        trial = setup.task.options.get(TRIAL)
        self.is_on_trial = bool(trial)
        self.ways = self._imported_ways(Path(trial).stem) if trial else self._built_ways()
        which = setup.task.options["which_optimizer"]
        self.which_optimizer = {"none": None, "auto": 1}.get(which, which)
        self.text = self._running.script.read_text("utf-8", errors="replace")
        may_train = which != "auto" or bool(SIGNS_OF_TRAINING.search(self.text))
        self.observer = Observer(self.ways, self.pacer, self.which_optimizer, may_train)

        self._watch_files_and_children()
        self.observer.attach()
        if setup.layers or setup.profile:
            self.observer.keep_profiles_nested()
        if not trial:
            self.ways.apply()
        self.own_settings = OwnSettings(self.ways, lambda: self.observer.recorder.is_early)
        self.streams = Streams()
        self.called: dict[nn.Module, None] = {}  # the outermost modules, also those that get no ways
        wrap(self.ways, "adopt", self._adopt)
        wrap(self.ways, "meet", self._meet)
        seed_everything(setup.seed + peers.rank)
        torch.manual_seed(setup.seed + peers.rank)  # for a GPU that the script has yet to start

    def first_step(self) -> Order:
        """Start the script, and wait until it has taken a step."""
        main_thread.submit(self._run_to_its_end)
        looks = math.ceil(self._patience_s / LOOK_FOR_CHILDREN_S)
        for _ in range(looks):
            if order := self.pacer.wait(self._patience_s / looks):
                return order
            if error := self._endings.in_a_child():
                raise error
        raise self._endings.timeout(self._patience_s)

    def take(self, order: Order) -> Order:
        if self.pacer.take(order, self._patience_s) is None:
            raise self._endings.timeout(self._patience_s)
        return order

    def _run_to_its_end(self) -> None:
        self._variables = Variables(self.pacer.fail)
        try:
            self._running.run()
            sys.exit()
        except BaseException as error:
            was_changed = recipe.has_ways(self.setup, self.recipe_inputs) and bool(self.ways.models)
            self.pacer.fail(self._endings.ended(error, was_changed))
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # the workers of the script's loader may exit now

    def _built_ways(self) -> Outside:
        """Build the cell's ways from the very source that `best` would hand over."""
        return as_module(recipe.source(self.setup, self.recipe_inputs)).ways()

    def _imported_ways(self, name: str) -> Outside:
        """Build the ways of the module of that name beside the script, and make the script get that same object."""
        sys.path.insert(0, str(self._running.script.resolve().parent))
        module: Any = importlib.import_module(name)
        del sys.path[0]
        ways = module.ways()
        if not isinstance(ways, list):
            module.ways = lambda: ways
            return ways
        watching = as_module(recipe.only_watching(self.setup)).ways()  # those settings look for no model, and we must
        wrap(module, "apply", lambda apply: (apply(), watching.apply()))
        return watching

    def _watch_files_and_children(self) -> None:
        confinement = self._confinement
        assert confinement
        writes = Writes(confinement.mechanism, self.observer.note_checkpoint)
        self._endings = Endings(self.observer, self._running, writes, Children(Path(tempfile.gettempdir())))
        silence_trackers(Path(tempfile.mkdtemp(prefix="trackers-")))
        shorten_socket_paths()
        if confinement.mechanism != "landlock":  # which would refuse every write there
            _use_temporary_folder(confinement.temporary)
        elif not confinement.copy:
            writes.foresee_refusals(confinement, self._on_refused_write)
        writes.attach()

    def _on_refused_write(self, file: Path) -> None:
        self.pacer.fail(CellError("write_refused", "the script writes in its project", str(file)))

    def _meet(self, meet: Callable[[nn.Module], None], module: nn.Module) -> None:
        self.called[module] = None
        meet(module)

    def _adopt(self, adopt: Callable[[nn.Module], None], model: nn.Module) -> None:
        """Let the ways have a model. If they fail, so does the cell: the script might catch that, and run without."""
        self._variables.at_the_first_call()
        self.own_settings.note_model(model)
        try:
            if "compile" in self.own_settings.names and self.ways.runtime:
                self.ways.runtime = None  # the cell will be skipped, so compiling twice would only take time
            adopt(model)
        except Exception as error:
            if error_kinds.is_refusal(error):
                self.pacer.fail(CellError(cast(Any, error).status, str(error)))
            else:
                self.pacer.fail(CellError("unsupported", f"its ways cannot be applied: {error_kinds.one_line(error)}"))
            raise
        if self.setup.apply_to:
            for part in self.ways.parts_of(model):
                call_as(part, functools.partial(self._first_call_of_a_part, part, called_as(part)))
        self.observer.watch(model)

    def _first_call_of_a_part(self, part: nn.Module, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.has_called_a_part = True
        call_as(part, call)
        return call(*args, **kwargs)


def _use_temporary_folder(folder: str | None) -> None:
    """Give the script the user's own TMPDIR, where its data may be. Sockets stay in ours, which is removed."""
    multiprocessing.util.get_temp_dir()
    tempfile.tempdir = None
    if folder is None:
        del os.environ["TMPDIR"]
    else:
        os.environ["TMPDIR"] = folder
