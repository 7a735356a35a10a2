"""The sweeper that hands Hydra's composed config back to `runner`. Hydra accepts plugins only in `hydra_plugins`."""

from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class MatrixSweeper(Sweeper):
    def __init__(self, params: Any = None) -> None:
        """Ignore `params`: they are read later from the whole config, which `setup` receives."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._hydra = hydra_context, config

    def sweep(self, arguments: list[str]) -> None:
        from runner.matrix.app import HandBack  # not at the top: every Hydra application imports this file

        raise HandBack(*self._hydra, arguments)
