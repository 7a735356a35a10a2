"""Real replicates under the real scheduler, but in this process, which saves the seconds that an import takes."""

import contextlib
import gc
import json
import os
import sys
import tempfile
import textwrap
import time
import uuid
from dataclasses import replace

from runner.processes.connection import connect
from runner.processes.log import Log
from runner.processes.process import Process
from runner.records.machine import Resolved
from runner.records.protocol import BUILT_FOLDER
from runner.render.formats import terminal
from runner.search.handing_over import hand_over
from runner.storage.folder import SweepFolder
from runner.worker.dispatch import answer
from runner.worker.replicate import TorchReplicate
from tests.support import caches
from tests.support.project import CASES, brief
from tests.support.records import planned
from tests.support.scripted import measured

PREAMBLE = "import torch\nfrom torch import nn\n"


class Measured:
    def __init__(self, results):
        self.results = results
        self.cells = {cell.name: cell for cell in results.cells}
        self.statuses = {cell.name: cell.status for cell in results.cells}
        self.said = " ".join(terminal.render(results).split())

    def __repr__(self):
        return terminal.render(self.results)


class InProcess:
    card = None  # a simulated GPU to run on
    as_shipped = False  # as the candidates of `best` are
    cold_starts = 0

    def __init__(self, project, monkeypatch):
        self._project, self._monkeypatch = project, monkeypatch
        gc.freeze()  # as a template does, or each replicate's collection would go through all of torch
        monkeypatch.setattr(sys, "path", list(sys.path))
        (project.path / "conf").mkdir(exist_ok=True)

    def file(self, text):
        """Under a name that no other test imports."""
        return self._project.write(f"user_{uuid.uuid4().hex}.py", PREAMBLE + textwrap.dedent(text))

    def add_modes(self, text, *names, settings=""):
        file = self.file(text)
        for name in names:
            self._project.write(f"conf/mode/{name}.yaml", f"prepare: {file}:{name}\n{settings}")
        return file

    def case(self, name, *overrides):
        return self.model(CASES / f"{name}.py", *overrides)

    def net(self, text, *overrides):
        """`text` defines `build`, and `inputs` unless they are rows of 16."""
        default = "" if "def inputs" in text else "\ndef inputs(batch_size):\n    return torch.randn(batch_size, 16)\n"
        self.last_file = self.file(textwrap.dedent(text) + default)
        return self.model(self.last_file, *(override.replace("FILE", str(self.last_file)) for override in overrides))

    def model(self, file, *overrides):
        size = [] if any(override.startswith("batch_size=") for override in overrides) else ["batch_size=8"]
        return self.sweep(
            "model=custom", f"model.factory={file}:build", f"model.inputs={file}:inputs", *size, *overrides
        )

    def sweep(self, *overrides):
        plan = planned("--config-dir", str(self._project.path / "conf"), *overrides, *brief(overrides))
        if any(cell.setup.mode.traits.own_kernels for cell in plan.cells):
            caches.for_onnx()
        cells = [replace(cell, setup=cell.setup.changed(as_shipped=self.as_shipped)) for cell in plan.cells]
        return Measured(measured(replace(plan, cells=cells), self))

    def hand_over(self, model, *overrides):
        """The last cell, what `best` would say of it as its winner, and its folder. `model` is a text or a case."""
        self.as_shipped = True
        return self.handed_over((self.net if "\n" in model else self.case)(model, *overrides))

    def handed_over(self, done):
        cell, folder = done.results.cells[-1], SweepFolder(self._project.path / uuid.uuid4().hex)
        assert cell.ok, done
        folder.path.mkdir()
        found = hand_over(cell, done.results, folder, self, print)
        assert "folder" in found, found
        return cell, found["folder"], folder.handed_over

    @property
    def on_accelerator(self):
        return self.card is not None

    def start(self, cell, template, cold):
        self.cold_starts += cold
        replicate = self._connect(cell)
        return replicate, replicate.start(cell.setup, self._resolved, "")

    def without_model(self, cell, template):
        replicate = self._connect(cell)
        replicate.set_up(cell.setup, self._resolved)
        return replicate

    def _connect(self, cell):
        process = ThisProcess(self._project.path / "scratch" / cell.id, self._monkeypatch, self.card)
        return connect(process, Log(self._project.path / "log"), 600)

    @property
    def _resolved(self):
        return Resolved(str(self.card.device).replace("mps:0", "mps") if self.card else "cpu", 1, "system")

    def start_side_by_side(self, cells, template):
        return {}

    def until(self, deadline_s):
        return contextlib.nullcontext()

    def recording_file(self, cell):
        return str(self._project.path / "scratch" / f"{cell.id}.pt")

    def answers_file(self, cell):
        return f"{self.recording_file(cell)}.answers"

    def has_room(self, for_mb):
        return True

    def share_a_core(self, replicates):
        pass

    def now_s(self):
        return self.card.now_ns / 1e9 if self.card else time.monotonic()


class ThisProcess(Process):
    pid = os.getpid()

    def __init__(self, scratch, monkeypatch, card):
        self._context = card and card.new_context()
        scratch.mkdir(parents=True, exist_ok=True)
        self._replicate, self._scratch, self._monkeypatch = TorchReplicate(), scratch, monkeypatch

    def send(self, line):
        self._monkeypatch.setattr(tempfile, "tempdir", str(self._scratch))
        self._monkeypatch.setenv(BUILT_FOLDER, str(self._scratch / "built"))
        self._monkeypatch.setenv("TMPDIR", os.environ.get("TMPDIR", "/tmp"))  # so that a change is undone
        with self._context.answering(json.loads(line)[0]) if self._context else contextlib.nullcontext():
            self._reply = answer(self._replicate, line)

    def end(self):
        if self._context:
            self._context.end()

    def receive(self, timeout_s):
        return self._reply
