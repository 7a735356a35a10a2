"""What our sweeper knows: the matrix that was asked for, and the launcher that takes its groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from runner.matrix.cells import Draft
from runner.matrix.expand import Composer, Point
from runner.matrix.parts import to_setup
from runner.matrix.spelling import as_override, key_of, literal
from runner.records.axes import WAY_AXES, WORK_AXES, value_of
from runner.records.errors import UserError, suggest

BASIC_LAUNCHER = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"


@dataclass(frozen=True)
class Matrix:
    drafts: list[Draft]
    versus: list[str]
    dry_run: bool
    gate: bool
    tracking: dict[str, Any]
    folder: Path


class Sweeper:
    def __init__(self, context: HydraContext, task: TaskFunction, config: DictConfig, arguments: list[str]) -> None:
        self._context, self._task, self._config = context, task, config
        params: Any = OmegaConf.to_container(config.hydra.sweeper)
        self._overrides = [as_override(*item) for item in (params["params"] or {}).items()] + arguments

    @property
    def launches_here(self) -> bool:
        """Whether groups run one after another in this process."""
        return self._config.hydra.launcher._target_ == BASIC_LAUNCHER

    def slurm_folder(self, folder: Path) -> Path | None:
        """Where submitit keeps its files, if the launcher is its Slurm one."""
        hydra = self._config.hydra
        hydra.sweep.dir = _escaped(folder)
        return (
            Path(hydra.launcher.submitit_folder.partition("%")[0])
            if hydra.launcher._target_.endswith(".SlurmLauncher")
            else None
        )

    @property
    def hides_gpus(self) -> bool:
        launcher = self._config.hydra.launcher
        return launcher._target_.endswith("submitit_launcher.LocalLauncher") and not launcher.gpus_per_node

    def matrix(self) -> Matrix:
        hydra = self._config.hydra
        composer = Composer(
            self._context.config_loader, hydra.job.config_name, self._overrides, [*hydra.overrides.hydra]
        )
        points = composer.points()
        typed = {axis.key for axis in composer.axes}
        if "measure.min_sets" in typed and "measure.max_sets" not in typed:  # otherwise the maximum wins
            for effort in (point.config["measure"] for point in points):
                effort["max_sets"] = max(effort["max_sets"], effort["min_sets"])
        swept = [axis.key for axis in composer.axes if len(axis.values) > 1]
        drafts = [_draft(point, swept) for point in points]
        _refuse_unknown_strategies(drafts, points, composer)
        first = points[0].config
        return Matrix(
            drafts=drafts,
            versus=_versus(first["versus"], swept),
            dry_run=first["dry_run"],
            gate=first["gate"],
            tracking=first["tracking"],
            folder=Path(hydra.sweep.dir).expanduser().absolute(),
        )

    def launch(self, folder: Path, job_files: Sequence[Path], first_index: int = 0) -> None:
        """Run each job through the configured launcher, and raise what the first failed one raised."""
        self._config.hydra.sweep.dir = _escaped(folder)
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=self._context, task_function=self._task, config=self._config
        )
        # Each job is composed again. Without `sweep=`, that file's hydra.* settings would vanish.
        shared = [o for o in self._overrides if key_of(o) == "sweep"] + [f"hydra.sweep.dir={literal(_escaped(folder))}"]
        for job in launcher.launch([[*shared, f"job={literal(_escaped(file))}"] for file in job_files], first_index):
            _ = job.return_value


def _escaped(path: Path) -> str:
    return str(path).replace("${", "\\${")


def _draft(point: Point, swept: list[str]) -> Draft:
    setup = to_setup(point.config, point.choices)
    strategies = point.config["task"]["strategies"]
    skip_reason = None
    if setup.requires_grad not in strategies:
        skip_reason = f"requires_grad={setup.requires_grad} means nothing for task={setup.task.name}"
    values = {key: point.choices[key] if key in point.choices else value_of(setup, key) for key in swept}
    for key in swept:  # the arguments of a `_target_` have moved into kwargs
        if values[key] is None and key.startswith("model."):
            values[key] = value_of(setup, key.replace("model.", "model.kwargs.", 1))
    return Draft(setup, values, skip_reason)


def _refuse_unknown_strategies(drafts: list[Draft], points: list[Point], composer: Composer) -> None:
    unused = {draft.setup.requires_grad for draft in drafts} - {
        s for p in points for s in p.config["task"]["strategies"]
    }
    if unused:
        known = {name: None for config in composer.options_of("task").values() for name in config["task"]["strategies"]}
        for strategy in sorted(unused - known.keys()):
            raise UserError(f"requires_grad={strategy} does not exist. {suggest(strategy, ['auto', *known])}")


def _versus(value: Any, swept: list[str]) -> list[str]:
    keys = [str(key) for key in (value if isinstance(value, list) else [value])]
    for key in keys:
        if key.partition(".")[0] == "measure":
            raise UserError(f"versus cannot hold {key}: the cells of a group are measured with one effort.")
        if key not in (*swept, *WORK_AXES, *WAY_AXES):
            raise UserError(f"versus names {key}, which is not swept. {suggest(key, swept)}".strip())
    return keys
