"""Hydra accepts a sweeper only from a package under this name. The work is done in `runner`."""

from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class MatrixSweeper(Sweeper):
    def __init__(self, params: Any = None) -> None:
        """`params` is read from the config, which `setup` gets whole."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._hydra = hydra_context, task_function, config

    def sweep(self, arguments: list[str]) -> None:
        # Every Hydra application in this environment imports this file, so it stays light.
        from runner.engine.application import run_sweeper
        from runner.matrix import launcher

        run_sweeper(launcher.Sweeper(*self._hydra, arguments))
