"""Changing a library when a script imports it. A script's children run this file too, so it needs nothing of ours."""

import importlib.abc
import sys
from collections.abc import Callable
from typing import Any


def when_imported(name: str, change: Callable[[Any], object]) -> None:
    if name in sys.modules:
        change(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, change))


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, change: Callable[[Any], object]) -> None:
        self._name, self._change = name, change

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != self._name:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _Finder))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_change(module: Any) -> None:
                run(module)
                self._change(module)

            spec.loader.exec_module = run_and_change
        return spec
