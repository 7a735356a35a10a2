"""Starts a template, or a spawned replicate. Run as a script, by any interpreter that has torch."""

import importlib
import importlib.util
import sys
from pathlib import Path


def import_this_package() -> None:
    """By its path: putting its folder on sys.path would also bring in our torch, where another's is wanted."""
    spec = importlib.util.spec_from_file_location("runner", Path(__file__).with_name("__init__.py"))
    assert spec and spec.loader
    sys.modules["runner"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["runner"])


if __name__ == "__main__":
    # As under `python -m`: the user's modules are found from the current folder, and our rooms shadow nothing.
    sys.path[:] = [str(Path.cwd()), *(entry for entry in sys.path if entry != str(Path(__file__).resolve().parent))]
    import_this_package()
    importlib.import_module("runner.worker.template").main(*sys.argv[1:])
