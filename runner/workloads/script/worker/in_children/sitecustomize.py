"""Python runs this in each interpreter that a script starts. It leaves a sign if an optimizer steps there."""

import importlib.machinery
import os
import runpy
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


def _watch(optimizer_module: Any) -> None:
    if sign := os.environ.get("TORCH_MATRIX_CHILD_TRAINS"):
        optimizer_module.register_optimizer_step_post_hook(lambda *_: Path(sign).touch())


runpy.run_path(str(HERE.parent / "import_hooks.py"))["when_imported"]("torch.optim.optimizer", _watch)

# This file hides the interpreter's own, so that is run too.
sys.path[:] = [entry for entry in sys.path if entry != str(HERE)]
if (hidden := importlib.machinery.PathFinder.find_spec("sitecustomize")) and hidden.origin:
    runpy.run_path(hidden.origin, run_name="sitecustomize")
