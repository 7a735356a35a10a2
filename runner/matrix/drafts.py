"""Building the `Matrix`, with a draft for each combination of values, from the config that Hydra composed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from runner.masking.settings import concealed, concealed_setup
from runner.matrix.expand import Composer, Point
from runner.matrix.launcher import Launcher
from runner.matrix.schema import KEYS, open_schema
from runner.matrix.setups import to_setup
from runner.matrix.spelling import key_of
from runner.matrix.values import clean
from runner.records import applicability
from runner.records.axes import PARTS, WAY_AXES, WORK_AXES, value_of
from runner.records.errors import UserError, suggest
from runner.records.settings import NO_PART_OF_THE_WORK, flattened
from runner.records.setup import LOCAL, Setup
from runner.records.workloads import kind_of

# These options are always part of a cell's id. Any other option of a built-in part is left out of the id while it has
# its default, so that adding an option changes no id.
FIRST_OPTIONS = {
    "model": (
        *("name", "weights", "pretrained", "input_shape", "image_size", "sequence_length", "path"),
        *("factory", "kwargs", "inputs", "targets", "loss", "checkpoint"),
    ),
    "mode": ("reload", "backend", "compile_mode", "dynamic", "fullgraph"),
    "task": ("optimizer", "lr", "samples"),
}
METRIC_KEYS = ("model.metric", "model.eval_rows", "model.output")  # in no id: a metric changes nothing that is timed


@dataclass(frozen=True)
class Draft:
    """One point of the matrix, which may yet turn out to be a duplicate."""

    setup: Setup
    swept: dict[str, Any]  # the value of each swept key; None where it does not apply
    not_in_id: list[str]
    skip_reason: str | None = None
    to_run: Setup | None = None  # `setup` with its paths moved into its git revision; ids and axes use `setup`


@dataclass(frozen=True)
class Matrix:
    drafts: list[Draft]
    versus: list[str]
    dry_run: bool
    gate: bool
    details: bool
    tracking: dict[str, Any]
    folder: Path
    launcher: Launcher
    typed: frozenset[str]  # the keys that the user has set


def to_matrix(
    context: HydraContext,
    config: DictConfig,
    overrides: list[str],
    command: str,
    defaults: Sequence[str],
    model_options: dict[str, Any],
) -> Matrix:
    """Expand the composed config into a `Matrix`. `model_options` come from what follows `--`."""
    hydra, typed = config.hydra, frozenset(filter(None, map(key_of, overrides)))
    overrides = [*(default for default in defaults if key_of(default) not in typed), *overrides]
    composer = Composer(context.config_loader, hydra.job.config_name, overrides, [*hydra.overrides.hydra])
    points = composer.points()
    if "measure.min_sets" in typed and "measure.max_sets" not in typed:  # otherwise the maximum wins
        for effort in (point.config["measure"] for point in points):
            effort["max_sets"] = max(effort["max_sets"], effort["min_sets"])
    swept = [axis.key for axis in composer.axes if len(axis.values) > 1]
    for point in points:
        model = point.config["model"]
        model |= {key: value for key, value in model_options.items() if key in model}  # another model is refused below
    first, launcher = points[0].config, Launcher(context, config, overrides)
    if command == applicability.BEST and clean("goal", first["goal"]) == "batch":
        command = applicability.LARGEST_BATCH
    setups = [to_setup(point.config, point.choices, point.defaults) for point in points]
    setups = _with_one_machine_named(setups)
    if not launcher.is_local and any(setup.host != LOCAL for setup in setups):
        raise UserError("host= and hydra/launcher= both say where the cells run. Leave one out.")
    applicability.refuse(_keys_that_are_set(points, typed, launcher), setups, command)
    drafts = [_draft(point, setup, swept, typed) for point, setup in zip(points, setups, strict=True)]
    _refuse_unknown_strategies(drafts, points, composer)
    return Matrix(
        drafts=drafts,
        versus=_versus(first["versus"], swept),
        dry_run=first["dry_run"],
        gate=first["gate"],
        details=first["details"],
        tracking=first["tracking"],
        folder=Path(os.path.abspath(Path(hydra.sweep.dir).expanduser())),  # noqa: PTH100  without `..`
        launcher=launcher,
        typed=typed,
    )


def _with_one_machine_named(setups: list[Setup]) -> list[Setup]:
    """Among several hosts, `machine` names this one."""
    hosts = {setup.host for setup in setups}
    if len(hosts) == 1 or not setups[0].machine:
        return setups
    if LOCAL not in hosts:
        raise UserError("machine= names one machine, and there are several hosts. Name those in ~/.ssh/config.")
    return [setup if setup.host == LOCAL else setup.changed(machine="") for setup in setups]


def _keys_that_are_set(points: list[Point], typed: frozenset[str], launcher: Launcher) -> list[str]:
    """The keys of ours that differ from their defaults. An option counts only if typed, as a file serves many tasks."""
    schema: Any = OmegaConf.to_container(open_schema())
    defaults = flattened(schema)
    found = {key: None for key in sorted(typed) if key in (*PARTS, "measure", "tracking")}
    for point in points:
        for key, value in flattened({key: one for key, one in point.config.items() if key in schema}).items():
            part = key.partition(".")[0]
            if part not in PARTS and value != defaults.get(key):
                found[key] = None
    for key in sorted(typed):
        part, *words = key.split(".")
        if part in PARTS and words and any(point.config[part].get(words[0]) is not None for point in points):
            found[key] = None
    return [*found] if launcher.is_local else [*found, "hydra/launcher"]


def _skip_reason(setup: Setup, strategies: list[str], swept: list[str]) -> str | None:
    if setup.requires_grad not in strategies:
        return f"requires_grad={setup.requires_grad} means nothing for task={setup.task.name}"
    if setup.task.options.get("function", "") is None:
        reason = f"task={setup.task.name} needs your step: add task.function=path/to/file.py:name"
        if "task" not in swept:
            raise UserError(f"{reason}.")
        return reason
    return applicability.skip_reason(setup)


def _draft(point: Point, setup: Setup, swept: list[str], typed: frozenset[str]) -> Draft:
    own_config = concealed("", {key: value for key, value in point.config.items() if key not in KEYS})
    setup = concealed_setup(kind_of(setup).checked(setup, typed))
    skip_reason = _skip_reason(setup, point.config["task"]["strategies"], swept)
    values = {key: point.choices[key] if key in point.choices else value_of(setup, key) for key in swept}
    for key in swept:  # the arguments of a `_target_` have moved into kwargs
        if values[key] is None and key.startswith("model."):
            values[key] = value_of(setup, key.replace("model.", "model.kwargs.", 1))
        if key == "model.checkpoint" and setup.model.options.get("checkpoint_key"):
            values[key] += f":{setup.model.options['checkpoint_key']}"
        if key.startswith("model.sizes."):  # as typed, since the setup has `dim0` under the name `batch`
            values[key] = (point.config["model"].get("sizes") or {}).get(key.removeprefix("model.sizes."))
        if key not in point.choices and key.partition(".")[0] not in KEYS:  # a key of the user's own configs
            values[key] = OmegaConf.select(OmegaConf.create(own_config), key)
    not_in_id = [
        f"{part}.{key}"
        for part in PARTS
        for key, default in point.defaults[part].items()
        if getattr(setup, part).built_in and key not in FIRST_OPTIONS[part] and point.config[part][key] == default
    ]
    return Draft(setup, values, [*not_in_id, *METRIC_KEYS, *NO_PART_OF_THE_WORK], skip_reason)


def _refuse_unknown_strategies(drafts: list[Draft], points: list[Point], composer: Composer) -> None:
    offered = {strategy for point in points for strategy in point.config["task"]["strategies"]}
    unused = {draft.setup.requires_grad for draft in drafts} - offered
    if unused:
        known = {name: None for config in composer.options_of("task").values() for name in config["task"]["strategies"]}
        for strategy in sorted(unused - known.keys()):
            raise UserError(f"requires_grad={strategy} does not exist. {suggest(strategy, ['auto', *known])}")


def _versus(value: Any, swept: list[str]) -> list[str]:
    keys = [str(key) for key in (value if isinstance(value, list) else [value])]
    for key in keys:
        if key.partition(".")[0] == "measure":
            raise UserError(f"versus cannot include {key}: the cells of a group share their measure settings.")
        if key == "host":
            raise UserError("versus cannot include host: cells on different machines cannot take turns.")
        if key not in (*swept, *WORK_AXES, *WAY_AXES):
            raise UserError(f"versus names {key}, which is not swept. {suggest(key, swept)}".strip())
    return keys
