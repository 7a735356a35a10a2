"""Starts a template, or a spawned replicate. It is run as a file, by any interpreter that has torch."""

import importlib
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    # The first argument is the folder of the user's own modules, if any. Our subpackages must shadow nothing.
    others = [entry for entry in sys.path if entry != str(Path(__file__).resolve().parent)]
    sys.path[:] = [*filter(None, sys.argv[1:2]), *others]
    # Import `runner` by path. Adding its folder to sys.path could shadow this interpreter's torch with ours.
    spec = importlib.util.spec_from_file_location("runner", Path(__file__).with_name("__init__.py"))
    assert spec and spec.loader
    sys.modules["runner"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["runner"])
    importlib.import_module("runner.worker.template").main(*sys.argv[2:])
