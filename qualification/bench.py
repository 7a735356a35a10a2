"""Running the real command line for a step, within the step's time, and keeping what it printed."""

import importlib.util
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from runner.records import shell
from runner.records.results import Cell, Results
from runner.storage.folder import SweepFolder, read_results

CHECKOUT = Path(__file__).resolve().parent.parent
BRIEF = ("measure=quick", "measure.min_sets=2", "measure.max_sets=2")
ENVIRONMENT_KEYS = ("gpu", "gpu_memory_mb", "driver", "driver_cuda", "torch_build", "cuda", "cudnn", "python", "cpu")
LOG_ENDING = 1200
SAYS_WHAT_TO_INSTALL = re.compile("pip install|needs the CUDA toolkit")


class StepError(Exception):
    pass


class NotApplicableError(Exception):
    pass


class Bench:
    def __init__(self, device: str, scratch: Path) -> None:
        self.device, self.on_gpu, self._scratch = device, device.startswith("cuda"), scratch
        self.environment: dict[str, Any] = {}
        self._sweeps = 0

    def begin(self, deadline: float) -> None:
        self._deadline, self.output = deadline, ""

    def python(self, *arguments: str, statuses: tuple[int, ...] = (0,)) -> str:
        """Run Python with these arguments before the step's deadline, and return its standard output."""
        path = os.pathsep.join(filter(None, [str(CHECKOUT), os.environ.get("PYTHONPATH")]))
        command, limit_s = [sys.executable, *arguments], self._deadline - time.monotonic()
        self.output += f"$ python {' '.join(arguments)}\n"
        try:
            done = subprocess.run(
                command,
                cwd=self._scratch,
                env=os.environ | {"PYTHONPATH": path},
                capture_output=True,
                errors="replace",
                timeout=limit_s,
            )
        except subprocess.TimeoutExpired:
            raise StepError(f"it did not end in the {limit_s:.0f} s that it has") from None
        self.output += done.stderr + done.stdout
        if done.returncode not in statuses:
            raise StepError(f"exit status {done.returncode}: {done.stderr.strip()[-200:]}")
        return done.stdout

    def require(self, *modules: str) -> None:
        if missing := [module for module in modules if not importlib.util.find_spec(module)]:
            raise NotApplicableError(f"it needs {' and '.join(missing)}")

    def run(self, *arguments: str) -> tuple[SweepFolder, Results]:
        self._sweeps += 1
        folder = SweepFolder(self._scratch / f"sweep{self._sweeps}")
        settings = [f"device={self.device}", "tracking=none", f"hydra.sweep.dir={folder.path.name}"]
        own, script = shell.split_at_dashes([*arguments])
        if script:  # it must be followed to its device
            settings = settings[1:]
        self.python("-m", "runner", *own, *settings, *script, statuses=(0, 3, 5))
        results = read_results(folder.results)
        self.environment = self.environment or {key: results.environment.get(key) for key in ENVIRONMENT_KEYS}
        return folder, results

    def sweep(self, *overrides: str, effort: tuple[str, ...] = BRIEF) -> dict[str, Cell]:
        """Run a sweep and return its cells by name. The step fails unless every cell is ok and was checked."""
        folder, results = self.run(*effort, *overrides)
        bad = [cell for cell in results.cells if not cell.ok or cell.unchecked]
        for log in (log for cell in bad if (log := folder.log(cell.id)).exists()):
            self.output += log.read_text(errors="replace")[-LOG_ENDING:]
        if bad:
            lack_software = all(c.status == "unsupported" and SAYS_WHAT_TO_INSTALL.search(str(c.reason)) for c in bad)
            reasons = "; ".join(f"{c.name} is {c.status}: {c.reason or c.unchecked}" for c in bad)
            raise (NotApplicableError if lack_software else StepError)(reasons)
        return {cell.name: cell for cell in results.cells}

    def without_paths(self, text: str) -> str:
        """Replace this machine's paths with short names, since the report is meant to be posted."""
        for path, name in {self._scratch: "SCRATCH", CHECKOUT: ".", Path.home(): "~"}.items():
            text = text.replace(f"{path}{os.sep}", f"{name}{os.sep}") if path.name else text
        return text
