"""Where replicates come from: a few templates for each interpreter, shared by all the groups of a sweep."""

import contextlib
import dataclasses
import itertools
import math
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar, cast

from runner import system
from runner.machine import gpu, host
from runner.machine.misfits import misfits
from runner.machine.scratch import Scratch
from runner.masking import vault
from runner.processes.activities import Activities, Watcher
from runner.processes.connection import Connection, LiveReplicate, OutOfTimeError, PausedError, connect
from runner.processes.forking import Forked, Template
from runner.processes.janitor import Janitor
from runner.processes.log import Log
from runner.processes.preloading import modules_to_preload, with_what_is_weighed
from runner.processes.process import ENTRY, Process, Spawned
from runner.processes.team import Ranks, Team
from runner.records import codec
from runner.records.errors import CellError, MadeRoomError, UserError
from runner.records.locks import Built
from runner.records.machine import Machine, Resolved, arguments_of
from runner.records.parts import EAGER
from runner.records.protocol import BUILT_FOLDER, GROUP_FOLDER, LOG, LOG_STAGE, SHARES_MAIN_THREAD
from runner.records.setup import CURRENT, Setup
from runner.records.text import URI_VARIABLE
from runner.records.workloads import Sandbox, Sandboxes, kind_of

T = TypeVar("T")

NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
PROBE_TIMEOUT_S = 600
BUILT = "built"
RECORDINGS = "recordings"  # the folder that the cells of a group share
COMPILE_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")  # a cell's replicates share these
KERNEL_CACHES = ("CUDA_CACHE_PATH", "PYTORCH_KERNEL_CACHE_PATH")  # NVRTC's are not shared, or call 2 would be warm


class Pool:
    def __init__(
        self,
        setups: list[Setup],
        say: Callable[[str], None],
        import_folder: Path | None = None,
        templates: int | None = None,
        built: Mapping[str, Built] | None = None,
        folder: Path | None = None,
    ) -> None:
        """Start the templates without waiting. They import in the background, looking in `import_folder` first.

        `built` has the environments that the setups need, by interpreter. `folder` becomes the current one.
        """
        self._folder = folder
        self._scratch = Scratch()
        self.scratch, self._log_numbers = self._scratch.path, itertools.count()
        self._import_folder, self._janitor = import_folder, Janitor(str(self.scratch))
        self._unforkable: set[str] = set()  # interpreters whose imports start CUDA
        self._machines: dict[str, Machine] = {}
        self._templates: dict[tuple[str, int], Template] = {}
        self._preload: set[str] = set()
        self._built: dict[str, Built] = {}
        self.take_on(setups, say, import_folder, templates, built)

    def take_on(
        self,
        setups: list[Setup],
        say: Callable[[str], None],
        import_folder: Path | None,
        templates: int | None = None,
        built: Mapping[str, Built] | None = None,
    ) -> bool:
        """Prepare for these setups, reusing the running templates. Returns False if their import folder differs."""
        if import_folder != self._import_folder:
            return False
        self._say, self.activities = say, Activities()
        self._built |= {setup.interpreter: Built(_executable(setup.python)) for setup in setups} | dict(built or {})
        self._unbuilt = {one.interpreter for one in setups if self._built[one.interpreter].problem}
        setups = [setup for setup in setups if setup.interpreter not in self._unbuilt]
        self._sandboxes: dict[str, Sandboxes | None] = {}  # by workload
        self._snapshots: dict[str, str] = {}
        self.deadline = math.inf  # after it, replicates raise OutOfTimeError
        self.builds: Path | None = None  # a folder in which cells' builds outlive the pool
        self._machines = {python: dataclasses.replace(one, own_devices={}) for python, one in self._machines.items()}
        if self._preload_too(modules_to_preload(setups)):
            self._machines = {}  # those imports may start CUDA
        self._to_follow = [setup for setup in setups if kind_of(setup).is_whole_program and setup.device == "auto"]
        self._first_setup = {setup.interpreter: setup for setup in reversed(setups)}
        counts = ((setup.interpreter, templates or setup.measure.templates) for setup in filter(self._forks, setups))
        self._wanted = {(python, index): None for python, count in counts for index in range(count)}
        # Start only as many as there are free cores, so that the first is soon ready to validate the sweep.
        for python, index in self._wanted:
            if index < max(1, host.usable_cores() - 1):
                self._template(python, index)
        return True

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        for template in self._templates.values():
            template.release()
        for template in self._templates.values():
            template.close()
        self._scratch.close()
        self._janitor.dismiss()

    def machines(self) -> dict[str, Machine]:
        """The machine as each interpreter sees it."""
        for python, setup in self._first_setup.items():
            if python not in self._machines:
                self._machines[python] = self._describe_machine(setup)
        for python in self._unbuilt:
            other = self._machines[next(iter(self._first_setup))]
            self._machines[python] = dataclasses.replace(other, packages={}, problem=self._built[python].problem)
        to_follow, self._to_follow = self._to_follow, []
        for setup in to_follow:
            self._note_own_device(setup)
        return self._machines

    def validate(self, setups: Iterable[Setup]) -> None:
        """Refuse names that do not exist, and download what is needed, before anything is timed."""
        seen: set[str] = set()
        architectures: set[str] = set()
        for setup in setups:
            where, own_task = (setup.interpreter, setup.revision), [setup.task] if setup.task.functions else []
            work, mode = codec.dumps([*where, setup.model, *own_task]), codec.dumps([*where, setup.mode])
            if not {work, mode} <= seen and setup.interpreter not in self._unbuilt:
                only_its_mode = work in seen
                seen |= {work, mode}
                # Code that crashes or hangs on import is reported later by its cells, which keep the log.
                with contextlib.suppress(CellError):
                    mistake, imported = self._validated(setup, only_its_mode)
                    architectures.update(imported if setup.model.code == "hf" else ())
                    if mistake:
                        suspects = misfits(self.machines()[setup.interpreter].packages, setup)
                        raise UserError("\n".join([mistake, *suspects]))
        if self._preload_too(architectures):
            for python in self._first_setup:
                self._stop_forking_if_cuda_has_started(python)

    def start_all_templates(self) -> list[Template]:
        return [self._template(*key) for key in self._wanted if key[0] not in self._unforkable]

    def wait_until_idle(self) -> None:
        for template in self.start_all_templates():
            self._wait_for(template)

    def start(
        self,
        setup: Setup,
        template: int,
        log: Path,
        name: str,
        copies: Mapping[str, str] | None = None,
        team: list[Resolved] | None = None,
        outputs: Sequence[Path] = (),
        title: str = "",
    ) -> LiveReplicate:
        """Start a replicate. Replicates with the same `name` share their caches, until `forget`.

        `copies` has the user's files as they were when the sweep began.
        A `team` gets a process for each of its members. All but the first have numbered log files.
        `outputs` are folders that it must be able to write to, even in a sandbox. `title` names it in the progress.
        """
        if problem := self._built[setup.interpreter].problem:
            raise CellError("failed", problem, code="missing")
        self._link_builds(name)
        copies = {file: self._snapshot(file) if copy == file else copy for file, copy in (copies or {}).items()}
        builds = [self.builds / name] if self.builds else []
        sandbox = self._sandbox(setup, copies, [self.scratch, *(path.resolve() for path in (*builds, *outputs))], name)
        variables = {SHARES_MAIN_THREAD: "1"} if kind_of(setup).is_whole_program else {}
        logs = [log, *(log.with_suffix(f".{number}.log") for number in range(1, len(team or ())))]
        with contextlib.ExitStack() as on_error:
            members = []
            for own in logs:
                timeout_s = setup.measure.timeout_s
                members.append(self._connect(setup, template, own, name, timeout_s, sandbox, variables, title))
                on_error.callback(members[-1].close)
                if copies and not sandbox:  # which shows its process the copies themselves
                    members[-1].pin_sources(copies)
            on_error.pop_all()
        if not team:
            return members[0]
        kind = Ranks if setup.ranks else Team
        return cast(LiveReplicate, kind(cast(list[Connection], members), team, self.scratch / name))

    def built_by(self, name: str) -> Path:
        """The folder for what replicates of this name save or compile.

        It links to the one in `builds`, since compilers fail on a space in the user's path. Few may link on Windows.
        """
        return self.builds / name if self.builds and system.IS_WINDOWS else self.scratch / name / BUILT

    def discarded(self, name: str) -> list[str]:
        """The paths that replicates of this name have written in their sandboxes."""
        return [
            path for sandboxes in self._sandboxes.values() if sandboxes for path in sandboxes.discarded.get(name, [])
        ]

    def forget(self, name: str, builds_too: bool = True) -> None:
        shutil.rmtree(self.scratch / name, ignore_errors=True)
        if self.builds and builds_too:
            shutil.rmtree(self.builds / name, ignore_errors=True)

    def _describe_machine(self, setup: Setup) -> Machine:
        interpreter = self._built[setup.interpreter].executable
        try:
            self._stop_forking_if_cuda_has_started(setup.interpreter)
            machine = self._probe(setup, PROBE_TIMEOUT_S, lambda replicate: replicate.describe_machine())
        except CellError as error:
            raise UserError(f"{interpreter} cannot run torch: {error.reason}") from error
        threads = min(machine.threads, host.usable_cores())
        return dataclasses.replace(machine, threads=threads, gpu_problem=machine.gpu_problem or gpu.why_unseen(machine))

    def _note_own_device(self, setup: Setup) -> None:
        """A whole program chooses its device itself. If it has a choice, let it take one step to show that."""
        machine = self._machines[setup.interpreter]
        if len(machine.devices) == 1 or arguments_of(setup) in machine.own_devices:
            return
        alone = setup.changed(mode=EAGER, ranks=setup.ranks and 1)
        resolved, log = machine.resolve(alone), self.scratch / "own-device.log"
        device = resolved.device

        def start() -> LiveReplicate:
            return self.start(alone, 0, log, "probe", team=[resolved] if alone.ranks else None)

        def ask(replicate: LiveReplicate) -> str:
            replicate.set_up(alone, resolved)
            return replicate.own_device()

        with contextlib.suppress(CellError):  # its cells report that, with their logs
            device = _ask_once(start, ask)
        machine.own_devices[arguments_of(setup)] = device if device in machine.devices else resolved.device

    def _stop_forking_if_cuda_has_started(self, python: str) -> None:
        if (python, 0) not in self._wanted or python in self._unforkable:
            return
        template = self._template(python, 0)
        self._wait_for(template)
        if template.ask("has_started_cuda"):
            self._unforkable.add(python)
            self._say(
                f"A library starts CUDA when {self._built[python].executable} imports it, and CUDA does not survive "
                "a fork. So each measurement starts a new interpreter, which takes longer."
            )

    def _wait_for(self, template: Template) -> None:
        template.wait_until_ready(self.deadline - time.monotonic())
        if time.monotonic() >= self.deadline:
            raise OutOfTimeError

    def _forks(self, setup: Setup) -> bool:
        # macOS can fork, but its frameworks, Metal among them, do not work in the child.
        is_wanted = setup.measure.start == "fork" or (setup.measure.start == "auto" and system.IS_LINUX)
        return is_wanted and setup.interpreter not in self._unforkable

    def _snapshot(self, file: str) -> str:
        """A private copy of a file that the sweep may not store, so that an edit cannot mix two programs in a cell."""
        if file not in self._snapshots:
            self._snapshots[file] = shutil.copy(file, tempfile.mkdtemp(dir=self.scratch))
        return self._snapshots[file]

    def _sandbox(self, setup: Setup, copies: Mapping[str, str], writable: list[Path], name: str) -> Sandbox | None:
        workload = setup.model.workload
        if workload not in self._sandboxes:
            self._sandboxes[workload] = kind_of(setup).sandboxes(self.scratch, self._say)
        sandboxes = self._sandboxes[workload]
        return sandboxes.open(setup, copies, writable, name) if sandboxes else None

    def _link_builds(self, name: str) -> None:
        if not self.builds:
            return
        place = self.built_by(name)
        for folder in self.builds / name, place.parent:
            folder.mkdir(parents=True, exist_ok=True)
        if not place.exists():
            place.symlink_to(self.builds / name)

    def _connect(
        self,
        setup: Setup,
        template: int,
        stored_log: Path | None,
        name: str,
        timeout_s: float,
        sandbox: Sandbox | None = None,
        more: Mapping[str, str] | None = None,
        title: str = "",
    ) -> LiveReplicate:
        log = Log(self.scratch / f"replicate-{next(self._log_numbers)}.log", stored_log)
        variables = {LOG: str(log.raw), **(more or {})} | vault.variables()
        if sandbox:
            variables |= sandbox.variables_for_a_process()
        process: Process
        if self._forks(setup) and not (sandbox and sandbox.needs_an_interpreter):
            process = Forked(self._template(setup.interpreter, template), log.raw, self._caches(name) | variables)
        else:
            command = self._command(setup.interpreter, "spawn", with_what_is_weighed(modules_to_preload([setup])))
            process = Spawned(command, self._environment(name) | variables, log.raw, self._janitor.note, self._folder)
        watcher = Watcher(self.activities, title, log.raw.with_suffix(LOG_STAGE))
        return connect(process, log, timeout_s, lambda: self.deadline, sandbox, watcher)

    def _validated(self, setup: Setup, only_its_mode: bool) -> tuple[str | None, list[str]]:
        """The setup's mistake, if any, and the architectures that had to be imported."""

        def ask(replicate: LiveReplicate) -> tuple[str | None, list[str]]:
            return replicate.validate(setup, only_its_mode), replicate.imported_architectures()

        return self._probe(setup, setup.measure.timeout_s, ask)

    def _preload_too(self, modules: set[str]) -> bool:
        """Have the running templates, and later ones, import these. Returns whether any are new."""
        more = modules - self._preload
        if not more:
            return False
        self._preload |= more
        for template in self._templates.values():
            self._wait_for(template)
            with contextlib.suppress(CellError):
                template.ask("preload", modules=",".join(sorted(more)))
        return True

    def _probe(self, setup: Setup, timeout_s: float, ask: Callable[[LiveReplicate], T]) -> T:
        return _ask_once(lambda: self._connect(setup, 0, None, "probe", timeout_s), ask)

    def _template(self, python: str, index: int) -> Template:
        template = self._templates.get((python, index))
        if template is None or not template.alive:
            if template:
                template.close()
            log = self.scratch / f"template-{len(self._templates)}.log"
            preload = self._preload if index else with_what_is_weighed(self._preload)  # one template is enough
            template = Template(
                self._command(python, "fork", preload), self._environment("template"), log, self._folder
            )
            self._templates[python, index] = template
        return template

    def _command(self, python: str, how: str, preload: set[str]) -> list[str]:
        return [
            self._built[python].executable,
            str(ENTRY),
            str(self._import_folder or ""),
            how,
            ",".join(sorted(preload)),
        ]

    def _environment(self, name: str) -> dict[str, str]:
        inherited = {k: v for k, v in os.environ.items() if k != URI_VARIABLE and not k.startswith("MLFLOW_")}
        inherited |= {"PWD": str(self._folder)} if self._folder else {}
        return inherited | NO_TELEMETRY | self._caches(name)

    def _caches(self, name: str) -> dict[str, str]:
        """Variables that redirect the compile caches, so that the user's own are neither used nor changed."""
        folder = self.scratch / name
        folder.mkdir(parents=True, exist_ok=True)
        compilers = {variable: str(folder / BUILT / variable.lower()) for variable in COMPILE_CACHES}
        folders = {
            "TMPDIR": str(folder),
            BUILT_FOLDER: str(self.built_by(name)),
            GROUP_FOLDER: str(self.scratch / RECORDINGS),
        }
        return folders | compilers | dict.fromkeys(KERNEL_CACHES, tempfile.mkdtemp(dir=folder))


def _ask_once(start: Callable[[], LiveReplicate], ask: Callable[[LiveReplicate], T]) -> T:
    while True:
        with contextlib.closing(start()) as replicate, contextlib.suppress(PausedError, MadeRoomError):
            return ask(replicate)


def _executable(python: str) -> str:
    return sys.executable if python == CURRENT else python
