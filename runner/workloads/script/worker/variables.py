"""Environment variables that a script sets for torch. Here torch has been imported already, and has read them."""

import builtins
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from runner.records.errors import CellError
from runner.workloads.script.command import OWN_VARIABLES

IMPORTERS = ("torch", "torchvision", "timm", "transformers")  # a template may have imported these
READ_WITH_TORCH = (
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "VECLIB_", "BLIS_", "DNNL_", "ONEDNN_", "ATEN_"),
    *("TORCH", "PYTORCH_", "THP_"),
)
READ_WITH_TRANSFORMERS = ("HF_", "TRANSFORMERS_")
READ_WITH_COMPILERS = ("TORCHINDUCTOR_", "TORCHDYNAMO_", "TORCH_COMPILE")  # `python` imports those only to compile
READ_WHEN_USED = ("_DIR", "TORCH_HOME")
THREAD_COUNTS = {"OMP_NUM_THREADS", "MKL_NUM_THREADS"}


def own_variables() -> list[str]:
    """The script's variables that this process was started with."""
    return os.environ.get(OWN_VARIABLES, "").split()


class Variables:
    """Ends a replicate whose script sets such a variable, so that the next starts with it in a new interpreter."""

    def __init__(self, fail: Callable[[CellError], None]) -> None:
        self._fail, self._before, self._import = fail, dict(os.environ), builtins.__import__
        builtins.__import__ = self._importing

    def at_the_first_call(self) -> None:
        self._stop_watching()
        self._restart_for(READ_WITH_COMPILERS)

    def _importing(self, name: str, *args: Any, **kwargs: Any) -> Any:
        is_relative = len(args) > 3 and args[3]
        if name.partition(".")[0] in IMPORTERS and not is_relative and builtins.__import__ == self._importing:
            self._stop_watching()
            self._restart_for(READ_WITH_TORCH + (READ_WITH_TRANSFORMERS if "transformers" in sys.modules else ()))
        return self._import(name, *args, **kwargs)

    def _stop_watching(self) -> None:
        if builtins.__import__ == self._importing:
            builtins.__import__ = self._import

    def _restart_for(self, prefixes: tuple[str, ...]) -> None:
        names = (name for name in os.environ if name.startswith(prefixes) and not name.endswith(READ_WHEN_USED))
        new = [name for name in names if os.environ[name] != self._before.get(name) and name not in own_variables()]
        if new:
            self._fail(CellError("sets_variables", json.dumps({name: os.environ[name] for name in new})))
