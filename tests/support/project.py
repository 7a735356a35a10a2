"""A user's folder, and the real command line run in it."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support import calm, forks

CASES = Path(__file__).parent.parent / "cases"
ONCE = ("measure.max_sets=1",)  # where no interval is needed
BRIEF = (
    "measure=quick",
    "measure.min_sets=2",
    "measure.max_sets=2",
    "measure.set_ms=10",
    "measure.turn_ms=3",
    "measure.budget_s=0.01",
    "measure.warmup_s=0.01",
)
TRAINING = """
import torch
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
while True:
    model(torch.ones(2)).sum().backward()
    optimizer.step()
"""
READ_LATE = {"XDG_STATE_HOME", "MKL_CBWR", "MALLOC_TOP_PAD_", "MLFLOW_ALLOW_FILE_STORE", "COMP_LINE", "WHO", "CXX"}
PROGRAM = (sys.executable, "-m", "runner")


@dataclass
class Finished:
    status: int
    out: str
    err: str
    folder: Path | None = None

    @property
    def results(self):
        assert self.folder and (self.folder / "results.json").exists(), self.err
        return json.loads((self.folder / "results.json").read_text())

    @property
    def cells(self):
        return {cell["name"]: cell for cell in self.results["cells"]}

    @property
    def statuses(self):
        return {name: cell["status"] for name, cell in self.cells.items()}

    @property
    def said(self):
        """Both streams, with the line wrapping undone."""
        return " ".join((self.out + self.err).split())


class Project:
    cold = False  # whether commands start in a new interpreter; conftest.py sets it for each test

    def __init__(self, path):
        self.path = path
        self._sweeps, self.has_started = 0, False

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"))
        return file

    def add_case(self, name, settings=""):
        """`model=NAME`, under --config-dir conf."""
        shutil.copy(CASES / f"{name}.py", self.path)
        self.write(f"conf/model/{name}.yaml", f"factory: {name}.py:build\ninputs: {name}.py:inputs\n{settings}")

    def start(self, *arguments, env=None, **options):
        """Start a command. Most variables in `env` make it start cold, since libraries read them when imported."""
        popen = subprocess.Popen if self.cold or set(env or ()) - READ_LATE else forks.Popen
        self.has_started = True
        return popen(
            [*((sys.executable, calm.__file__) if self.cold else PROGRAM), *map(str, arguments)],
            cwd=self.path,
            env=os.environ | {forks.MARK: str(self.path)} | (env or {}),
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **options,
        )

    def finish(self, process, folder=None):
        try:
            out, err = process.communicate(timeout=300)
        finally:
            process.kill()
        assert "Traceback" not in err, err
        return Finished(process.returncode, out, err, folder and self.path / folder)

    def run(self, *arguments, folder=None, **options):
        return self.finish(self.start(*arguments, **options), folder)

    def sweep_arguments(self, *overrides):
        """A brief sweep into a new folder, untracked unless the overrides say otherwise."""
        self._sweeps += 1
        return [*overrides, *brief(overrides, "tracking=none", f"hydra.sweep.dir=out{self._sweeps}")]

    def sweep(self, *overrides, **options):
        return self.run(*self.sweep_arguments(*overrides), folder=f"out{self._sweeps}", **options)

    def processes(self):
        """Whatever a command of this project has started, however far it has detached itself."""
        found = psutil.process_iter(["environ", "status"])
        return [p for p in found if (p.info["environ"] or {}).get(forks.MARK) == str(self.path)]


def brief(overrides, *more):
    """Those of BRIEF and `more` whose keys the overrides leave alone."""
    given = {str(override).partition("=")[0] for override in overrides}
    return [usual for usual in (*BRIEF, *more) if usual.partition("=")[0] not in given]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)


def codes(cell):
    return [finding["code"] for finding in cell["findings"]]


def finding(cell, code):
    return next(found for found in cell["findings"] if found["code"] == code)
