"""Expanding the overrides into one resolved config for each combination of their values."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override as HydraOverride
from hydra.core.override_parser.types import RangeSweep, ValueType
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from runner.matrix import hints
from runner.matrix.schema import KEYS, SWEEP_WIDE_KEYS, open_schema
from runner.matrix.setups import SHARED_KEYS, declared_keys, with_implied_keys
from runner.records.axes import PARTS
from runner.records.errors import UserError, suggest

MOST_CELLS = 100_000


@dataclass(frozen=True)
class Override:
    """A key with the values that were typed for it."""

    key: str
    values: list[Any]
    is_group: bool
    as_typed: str  # the key with its `+`


@dataclass(frozen=True)
class Point:
    config: dict[str, Any]
    choices: dict[str, Any]  # the chosen file of each config group
    defaults: dict[str, Any] = field(default_factory=dict)  # the config as those files have it


class Composer:
    """Composes the cells' configs. A Hydra call takes 0.1 s, so it makes one per config group option, not per cell."""

    def __init__(self, loader: ConfigLoader, config_name: str, overrides: list[str], hydra: list[str]) -> None:
        self._loader, self._config_name, self._hydra = loader, config_name, hydra
        self._composed: dict[tuple[str, ...], Point] = {}
        parsed = {o.key_or_group: o for o in OverridesParser.create(loader).parse_overrides(overrides)}
        _refuse_huge(list(parsed.values()))
        self.axes = [self._axis(override) for override in parsed.values()]
        self._groups = [axis for axis in self.axes if axis.is_group]

    def points(self) -> list[Point]:
        """Every combination, in the order typed: the last axis varies fastest."""
        settings = [axis for axis in self.axes if not axis.is_group]
        points: dict[tuple[int, ...], Point] = {}
        declared: set[str] = set()
        mentions = [str(axis.values) for axis in settings]
        bases = [(options, self._combine(options)) for options in _index_product(self._groups)]
        # In `model=resnet18,custom model.inputs=...`, the inputs are meant for the model that asks for them.
        unclaimed = SHARED_KEYS.difference(*(declared_keys(base.config) for _, base in bases))
        for options, base in bases:
            keys = declared_keys(base.config) | unclaimed
            declared |= keys
            config = OmegaConf.merge(open_schema(), base.config)
            mentions.append(str(base.config))
            assert isinstance(config, DictConfig)
            applying = [axis for axis in settings if _applies(axis.key, keys)]
            for indices in _index_product(applying):
                for axis in applying:
                    OmegaConf.update(config, axis.key, axis.values[indices[axis.key]], merge=False)
                position = tuple((options | indices).get(axis.key, 0) for axis in self.axes)
                resolved: Any = OmegaConf.to_container(config, resolve=True)
                points[position] = Point(resolved, base.choices, base.config)
        for axis in settings:
            if not _applies(axis.key, declared):
                raise UserError(self._explain_unused(axis.key, declared))
        for key in {key for point in points.values() for key in point.config} - set(KEYS):
            if not any(re.search(rf"\$\{{[^}}]*\b{re.escape(str(key))}\b", text) for text in mentions):
                raise UserError(f"There is no key {key}, and no config refers to it. {suggest(key, KEYS)}")
        return [points[position] for position in sorted(points)]

    def options_of(self, group: str) -> dict[str, dict[str, Any]]:
        """Compose the config for each file of a config group, by the file's name."""
        return {option: self._compose((f"{group}={option}",)).config for option in self._group_options(group)}

    def _group_options(self, key: str) -> list[str]:
        """The names of a config group's files; empty if the key is not a config group."""
        if "." in key:
            return []
        return self._loader.get_group_options(key, config_name=self._config_name, overrides=self._hydra)

    def _axis(self, override: HydraOverride) -> Override:
        key = override.key_or_group
        if override.is_delete() or override.is_interval_sweep() or override.package:
            raise UserError(f"`{override.input_line}` is not supported. List the values: {key}=a,b.")
        options = self._group_options(key)
        convert: Any = HydraOverride._convert_value  # drops the quotes round text
        values: list[Any] = [*override.sweep_iterator(convert)] if override.is_sweep_override() else [override.value()]
        if not values:
            raise UserError(f"`{override.input_line}` gives {key} no values.")
        if hint := hints.decimal_comma(key, override.input_line or ""):
            raise UserError(hint)
        if len(values) > 1 and key.partition(".")[0] in (*SWEEP_WIDE_KEYS, "machine"):
            example = "[a,b]" if key == "versus" else values[0]
            raise UserError(f"{key} holds for the whole sweep and takes one value: '{key}={example}'.")
        for value in values:
            if options and str(value) not in options:
                raise UserError(hints.no_such_option(key, str(value), options))
        if override.value_type == ValueType.GLOB_CHOICE_SWEEP:
            default = self._compose(()).choices.get(key)
            values.sort(key=lambda value: value != default)
        return Override(key, values, bool(options), override.get_key_element())

    def _combine(self, options: dict[str, int]) -> Point:
        """The config for one option of each group. Hydra is needed only if two change the same top-level key."""
        first = self._compose_options(dict.fromkeys(options, 0))
        config, choices = dict(first.config), dict(first.choices)
        touched: set[str] = set()
        for key, index in options.items():
            alone = self._compose_options(dict.fromkeys(options, 0) | {key: index})
            changes = {name: value for name, value in alone.config.items() if value != first.config.get(name)}
            if touched & changes.keys():
                return self._compose_options(options)
            touched |= changes.keys()
            config |= changes
            choices |= {name: value for name, value in alone.choices.items() if value != first.choices.get(name)}
        return Point(config, choices)

    def _compose_options(self, options: dict[str, int]) -> Point:
        return self._compose(tuple(f"{axis.as_typed}={axis.values[options[axis.key]]}" for axis in self._groups))

    def _compose(self, overrides: tuple[str, ...]) -> Point:
        if overrides not in self._composed:
            composed = self._loader.load_configuration(self._config_name, [*self._hydra, *overrides], RunMode.RUN)
            config: Any = OmegaConf.to_container(composed)
            choices = config.pop("hydra")["runtime"]["choices"]
            self._composed[overrides] = Point(with_implied_keys(config), choices)
        return self._composed[overrides]

    def _explain_unused(self, key: str, declared: set[str]) -> str:
        part = key.partition(".")[0]
        owners = [name for name, config in self.options_of(part).items() if _applies(key, declared_keys(config))]
        if owners:
            return f"{key} applies to no cell of this sweep. It goes with {part}={' or '.join(owners)}."
        return f"There is no key {key}. {suggest(key, sorted(k for k in declared if k.startswith(f'{part}.')))}"


def _applies(key: str, declared: set[str]) -> bool:
    words = key.split(".")
    return words[0] not in PARTS or ".".join(words[:2]) in declared


def _index_product(axes: list[Override]) -> Iterator[dict[str, int]]:
    for indices in itertools.product(*(range(len(axis.values)) for axis in axes)):
        yield {axis.key: index for axis, index in zip(axes, indices, strict=True)}


def _refuse_huge(overrides: list[HydraOverride]) -> None:
    sizes = {}
    for override in overrides:
        sweep = override.value()
        if isinstance(sweep, RangeSweep) and not sweep.step:
            raise UserError(f"`{override.input_line}` has a step of 0.")
        if isinstance(sweep, RangeSweep):  # counted, not listed: it may be astronomically long
            count = (sweep.stop - sweep.start) / sweep.step  # type: ignore
            if not 0 < count <= MOST_CELLS:
                problem = "no values" if count <= 0 else f"more than {MOST_CELLS:,} values, which is the limit"
                raise UserError(f"`{override.input_line}` gives {override.key_or_group} {problem}.")
            sizes[override.key_or_group] = math.ceil(count)
        elif override.is_choice_sweep():
            sizes[override.key_or_group] = len(list(override.sweep_iterator()))
    total = math.prod(sizes.values())
    if total > MOST_CELLS:
        factors = " × ".join(f"{key} ({size:,})" for key, size in sizes.items() if size > 1)
        raise UserError(
            f"This matrix has {total:,} cells: {factors}. The limit is {MOST_CELLS:,}. Give some axes fewer values."
        )
