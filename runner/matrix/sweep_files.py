"""Finding and reading the file behind `sweep=NAME`."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf._utils import get_yaml_loader

from runner.matrix import hints
from runner.matrix.schema import KEYS
from runner.matrix.spelling import SINGLE_TEXT_KEYS, SWEEPABLE_TEXT_KEYS, as_override, literal, respell
from runner.matrix.yaml_limits import read_within_limits
from runner.records.axes import ARGUMENT_KEYS
from runner.records.errors import UserError, suggest
from runner.shipped import CONF, SWEEPS

SUFFIXES = (".yaml", ".yml")
# The name under which the file is registered. Under its real name, Hydra would parse it itself, more strictly.
LOADED = "_loaded"


def ready_sweeps() -> dict[str, Path]:
    return _files_in(SWEEPS)


def question(path: Path) -> str:
    """The comment on a built-in sweep's first line: the question that the sweep answers."""
    return path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")


def refuse_clashes(config_dir: Path) -> None:
    """Refuse a file in --config-dir that has the name of a built-in one, since Hydra would silently ignore it."""
    for folder, ours in [(path.name, path) for path in CONF.iterdir()] + [("sweep", SWEEPS)]:
        theirs = _files_in(config_dir / folder)
        for name in theirs.keys() & _files_in(ours).keys():
            if theirs[name].resolve() != _files_in(ours)[name]:
                raise UserError(f"{theirs[name]} has the name of the built-in {folder}={name}. Rename the file.")


def refuse_unreadable_configs(config_dir: Path, overrides: list[str]) -> None:
    """Refuse a chosen config file that Hydra would not find or would misread, and say why."""
    for key, _, values in (override.lstrip("+").partition("=") for override in overrides):
        chosen = {value.strip("'") for value in values.split(",")}
        for path in (path for name, path in _files_in(config_dir / key).items() if name in chosen and key != "sweep"):
            if not path.with_suffix(".yaml").exists():
                raise UserError(f"Hydra reads only files that end in .yaml. Rename {path} to {path.stem}.yaml.")
            raw = read_within_limits(path.with_suffix(".yaml"))
            hides_header = raw.startswith(codecs.BOM_UTF8) and b"@package" in raw
            if hides_header or raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise UserError(
                    f"Hydra cannot read {path} as it is encoded. Save it as UTF-8 without a byte-order mark."
                )


def load(name: str, config_dir: Path | None) -> list[str]:
    """Register a sweep file with Hydra. Returns the overrides that stand for it."""
    path = _find(name.strip("'\""), config_dir)
    content = _read(path)
    lifted = list(_lift_overrides(content))
    ConfigStore.instance().store(group="sweep", name=LOADED, node=content, package="_global_")
    return [f"sweep={LOADED}", *lifted]


def _files_in(folder: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.glob("*")) if path.suffix.lower() in SUFFIXES}


def _find(name: str, config_dir: Path | None) -> Path:
    named = ready_sweeps() | (_files_in(config_dir / "sweep") if config_dir else {})
    path = Path(name).expanduser()
    if name in named:
        return named[name]
    if path.is_file():
        return path
    if "," in name:
        raise UserError(f"sweep={name} names several sweeps. Run one at a time.")
    if path.suffix in SUFFIXES and path.name == name and path.stem in named:
        return named[path.stem]
    raise UserError(
        f"sweep={name} does not exist. {suggest(path.stem, named)} "
        "For your own, give its path, or put it in DIR/sweep/ and add --config-dir DIR."
    )


def _read(path: Path) -> dict[str, Any]:
    try:
        raw = read_within_limits(path)
        content = yaml.load(raw, _Loader)
        _keep_text_as_typed(content, yaml.load(raw, yaml.BaseLoader))
    except yaml.reader.ReaderError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(hints.invalid_yaml(str(path), error)) from error
    if not content or not isinstance(content, dict):
        raise UserError(f"{path} holds no settings. A sweep file has lines such as `mode: [eager, trace]`.")
    return content


class _Loader(get_yaml_loader()):  # type: ignore[misc]
    """OmegaConf's YAML loader, except that 010 is ten and 1:30 is text. YAML would read them in base 8 and base 60."""

    def _integer(self, node: yaml.ScalarNode) -> int | str:
        if re.fullmatch(r"[-+]?\d[\d_]*", node.value):
            return int(node.value.replace("_", ""))
        return node.value if ":" in node.value else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader._integer)
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"^0\d+$"), ["0"])  # 008 is no octal number


def _keep_text_as_typed(content: Any, as_text: Any, prefix: str = "") -> None:
    """Restore text values, since YAML reads the label `no` as false and the revision `0123456` as a number."""
    if isinstance(content, dict) and isinstance(as_text, dict):
        for key, value in content.items():
            name = f"{prefix}{key}".removeprefix("hydra.sweeper.params.")
            is_text = name in SWEEPABLE_TEXT_KEYS | SINGLE_TEXT_KEYS or name in ("model", "mode", "task", "tracking")
            if is_text and not isinstance(value, dict | None) and key in as_text:
                content[key] = as_text[key]
            else:
                _keep_text_as_typed(value, as_text.get(key), f"{prefix}{key}.")


def _lift_overrides(content: dict[str, Any]) -> Iterator[str]:
    """Remove the settings from `content` and yield them as overrides, to be checked as on the command line."""
    for key in [key for key in content if key not in ("defaults", "hydra")]:
        for path, value in _leaves(str(key), content.pop(key)):
            # A list or a comma string sweeps an axis, but is one value to the user's own function.
            is_argument = path.startswith(tuple(f"{mapping}." for mapping in ARGUMENT_KEYS))
            is_own_key = "." in path and key not in KEYS and path[0] != "+"  # for the user's configs to refer to
            if is_argument:
                yield respell(f"{path}={literal(value)}")
            else:
                yield as_override(f"++{path}" if is_own_key else path, value)
    hydra = content.get("hydra") or {}
    sweeper = hydra.get("sweeper") or {} if isinstance(hydra, dict) else None
    if not isinstance(sweeper, dict) or not isinstance(content.get("defaults", []), list):
        raise UserError("In a sweep file, `hydra` and `hydra.sweeper` take `key: value` lines, and `defaults` a list.")
    params = sweeper.pop("params", None) or {}
    if not isinstance(params, dict):
        raise UserError("hydra.sweeper.params takes one `key: values` line for each axis, without dashes.")
    for key, values in params.items():
        yield from (as_override(path, leaf) for path, leaf in _leaves(str(key), values))


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{path}.{key}", item)
    else:
        yield path, value
