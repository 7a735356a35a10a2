"""The Hydra launcher that the user has configured, which takes a sweep's groups as its jobs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from runner.masking import names
from runner.masking.settings import concealed, concealed_override
from runner.matrix.spelling import escaped, key_of, literal

BASIC_LAUNCHER = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"


class Launcher:
    def __init__(self, context: HydraContext, config: DictConfig, overrides: list[str]) -> None:
        self._context, self._config, self._hydra = context, config, config.hydra
        # Each job is composed again. Without `sweep=`, that file's hydra.* settings would vanish.
        self._shared = [override for override in overrides if key_of(override) == "sweep"]

    @property
    def is_local(self) -> bool:
        """Whether groups run one after another in this process."""
        return self._hydra.launcher._target_ == BASIC_LAUNCHER

    @property
    def has_callbacks(self) -> bool:
        return bool(self._hydra.callbacks)

    @property
    def asks_for_gpus(self) -> bool:
        launcher = self._hydra.launcher
        return any(launcher.get(key) for key in ("gpus_per_node", "gpus_per_task")) or "gpu" in str(
            launcher.get("gres")
        )

    @property
    def hides_gpus(self) -> bool:
        launcher = self._hydra.launcher
        return launcher._target_.endswith("submitit_launcher.LocalLauncher") and not launcher.gpus_per_node

    def ask_for(self, ranks: int, cores: int) -> None:
        """Raise a job's requests to at least a GPU for each rank and `cores` CPUs. Unset requests stay unset."""
        launcher = self._hydra.launcher
        for key, least in {"gpus_per_node": ranks, "gpus_per_task": ranks, "cpus_per_task": cores}.items():
            if launcher.get(key) and launcher[key] < least:
                launcher[key] = least

    def slurm_folder(self, folder: Path) -> Path | None:
        """Where submitit keeps its files, if the launcher is its Slurm one."""
        self._hydra.sweep.dir, launcher = escaped(folder), self._hydra.launcher
        is_slurm = launcher._target_.endswith(".SlurmLauncher")
        return Path(launcher.submitit_folder.partition("%")[0]) if is_slurm else None

    def launch(self, run: Callable[[DictConfig], None], folder: Path, job_files: list[Path], first: int = 0) -> None:
        """Launch `run` once for each file, with the file as `config.job`. Re-raises the first failure."""
        self._hydra.sweep.dir = escaped(folder)
        self._config.tracking.uri = None  # a launcher may write its config to a file, and this may hold a password
        _conceal(self._config, "")
        launcher = Plugins.instance().instantiate_launcher(self._context, run, self._config)
        shared = [*self._shared, f"hydra.sweep.dir={literal(escaped(folder))}"]
        for job in launcher.launch([[*shared, f"+job={literal(escaped(file))}"] for file in job_files], first):
            _ = job.return_value

    def end_sweep(self) -> None:
        self._context.callbacks.on_multirun_end(config=self._config, config_name=self._hydra.job.config_name)


def _conceal(config: Any, name: str) -> None:
    """Take the secrets out of Hydra's own config, in place. A job reads its cells from a file, not from that."""
    plain: Any = OmegaConf.to_container(config)
    items = plain.items() if isinstance(plain, dict) else enumerate(plain)
    for key, value in items:
        own_name = names.below(name, key) if isinstance(key, str) else name
        if isinstance(value, dict | list):
            _conceal(config[key], own_name)
        elif own_name == "overrides.task":
            config[key] = concealed_override(value)
        elif own_name == "job.override_dirname":
            config[key] = ""
        elif (without := concealed(own_name, value)) != value:
            config[key] = without
