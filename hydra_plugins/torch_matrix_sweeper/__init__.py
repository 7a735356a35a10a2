"""Hydra accepts a sweeper only from a package under this name. Ours hands what Hydra has composed back to `runner`."""

from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class MatrixSweeper(Sweeper):
    def __init__(self, params: Any = None) -> None:
        """`params` is read from the config, which `setup` gets whole."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._hydra = hydra_context, config

    def sweep(self, arguments: list[str]) -> None:
        from runner.matrix.app import HandBack  # not at the top: every Hydra application imports this file

        raise HandBack(*self._hydra, arguments)
