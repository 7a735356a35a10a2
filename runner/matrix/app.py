"""The Hydra application: its registration, its command line and its error messages."""

import contextlib
import importlib
import os
import re
import secrets
import sys
import traceback
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.matrix import help, hints, sweep_files
from runner.matrix.drafts import Matrix, to_matrix
from runner.matrix.launcher import Launcher
from runner.matrix.schema import KEYS, SweeperConfig, open_schema
from runner.matrix.spelling import as_override, key_of, respell
from runner.records import shell
from runner.records.applicability import BEST, SWEEP
from runner.records.errors import UserError, suggest
from runner.records.text import URI_VARIABLE, without_secrets
from runner.shipped import CONF, PACKAGE, searched_modes

INFORMATION_FLAGS = ("--cfg", "-c", "--info", "-i", "--help", "-h", "--hydra-help")
COMPLETION_FLAGS = ("--shell-completion", "-sc")


class HandBack(BaseException):
    """Raised by our sweeper to return the composed config, since Hydra discards a sweeper's return value."""


def load_matrix(
    arguments: list[str],
    command: str = SWEEP,
    defaults: Sequence[str] = (),
    listed_in_help: dict[str, str] | None = None,
) -> Matrix | None:
    """Parse a command's arguments into a `Matrix`. Returns None if Hydra only printed something, as for --help.

    `defaults` are overrides that hold unless the user has set their keys.
    """
    arguments, rest = shell.split_at_dashes(arguments)
    script = _script(arguments, rest, command)
    if script:
        arguments, defaults = script.arguments, [*defaults, *script.defaults]
    with _explaining_errors():
        composed = _compose(arguments, listed_in_help or {})
        if composed is None:
            return None
        if command == BEST and not script:
            _, config, overrides = composed
            generates = config.task.step == "generate" or "task=generate" in overrides
            defaults = [*defaults, f"mode={','.join(searched_modes(generates))}"]
        return to_matrix(*composed, command, defaults, script.model_options() if script else {})


def load_launcher(arguments: list[str]) -> Launcher | None:
    arguments, rest = shell.split_at_dashes(arguments)
    script = _script(arguments, rest, SWEEP)
    with _explaining_errors():
        composed = _compose(script.arguments if script else arguments, {})
    return Launcher(*composed) if composed else None


def _script(arguments: list[str], rest: list[str], command: str) -> Any:
    """What follows `--`, if anything. Its package builds on this one, and so is found by name."""
    if not rest:
        return None
    return importlib.import_module("runner.workloads.script.program").read(arguments, rest, command)


def _compose(arguments: list[str], commands: dict[str, str]) -> tuple[HydraContext, DictConfig, list[str]] | None:
    _register(commands)
    typed = sys.argv
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach us instead of being printed
    try:
        sys.argv = ["torch-matrix", *_for_hydra(arguments)]
        hydra.main(config_path=str(CONF), config_name="config", version_base="1.3")(_refuse_single_run)()
    except HandBack as handed:
        context, config, overrides = handed.args
        params: Any = OmegaConf.to_container(config.hydra.sweeper)
        return context, config, [as_override(*item) for item in (params["params"] or {}).items()] + overrides
    finally:
        sys.argv = typed
    return None


def _refuse_single_run(config: DictConfig) -> None:
    raise UserError("Every invocation is a sweep. Leave out hydra.mode=RUN.")


@contextlib.contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
        raise UserError(_explain(error)) from error
    except RecursionError as error:
        raise UserError("A setting is nested too deeply, or refers to itself.") from error
    except (ValueError, TypeError, AssertionError, AttributeError, OverflowError) as error:
        # Hydra and OmegaConf refuse some settings with these. If our own code has raised one, it is a bug.
        if Path(traceback.extract_tb(error.__traceback__)[-1].filename).is_relative_to(PACKAGE):
            raise
        raise UserError(f"Hydra cannot read these settings: {str(error) or type(error).__name__}") from error


def _explain(error: Exception) -> str:
    """Reword an error from Hydra, OmegaConf or YAML for the user."""
    text, missing = str(error), str(getattr(error, "missing_cfg_file", ""))
    if isinstance(error, UnicodeDecodeError):
        return f"A config file is not valid YAML in UTF-8: {text}"
    if isinstance(error, yaml.YAMLError):
        return hints.invalid_yaml("A config file", error)
    if "submitit" in missing and not find_spec("submitit"):
        return 'This launcher needs `pip install hydra-submitit-launcher`, or `pip install ".[slurm]"` in the checkout.'
    if isinstance(error, MissingConfigException) and (error.options or missing.startswith("model/")):
        group, _, option = missing.partition("/") if missing.startswith("model/") else missing.rpartition("/")
        return hints.no_such_option(group, option, list(error.options or []))
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read `{error.override}`. Write key=value or key=a,b with no spaces round the commas, "
            "and quote unusual text twice, for the shell and for Hydra: key=\"'a (b)'\"."
        )
    cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else error
    key, problem = getattr(cause, "full_key", None), str(cause).partition("\n")[0]
    if unknown := re.match(r"Could not override '([^']+)'", text):
        key = unknown[1]
    if unknown or re.match(r"Key '.*' (is )?not in", problem):
        return f"There is no key {key}. {suggest(key, KEYS)}"
    return hints.bare_number(key, problem) or f"{key} is not valid: {problem}." if key else text.strip()


def _for_hydra(arguments: list[str]) -> list[str]:
    """The command line as Hydra needs it: flags first, values quoted, and a sweep file's settings as overrides."""
    if any(argument in COMPLETION_FLAGS for argument in arguments):
        return arguments
    flags, overrides = _split(arguments)
    config_dir = next((Path(value) for flag, value in pairwise(flags) if flag in ("--config-dir", "-cd")), None)
    if config_dir:
        sweep_files.refuse_clashes(config_dir)
    sweeps = [override for override in overrides if key_of(override) == "sweep"]
    typed = [respell(override) for override in overrides if override not in sweeps]
    from_file = sweep_files.load(",".join(s.partition("=")[2] for s in sweeps), config_dir) if sweeps else []
    typed_keys = {key_of(override) for override in typed}
    as_params = {str(key).removeprefix("hydra.sweeper.params.") for key in typed_keys} - typed_keys
    from_file = [override for override in from_file if key_of(override) not in as_params]
    # The command line wins, and keeps the file's order of axes.
    overrides = list({key_of(override) or override: override for override in from_file + typed}.values())
    if config_dir:
        sweep_files.refuse_unreadable_configs(config_dir, overrides)
    flags = [flag for flag in flags if flag not in ("-m", "--multirun", "-r", "--run")]
    if any(flag in INFORMATION_FLAGS for flag in flags):
        overrides = [_first_value(override) for override in overrides]
    else:
        flags.append("-m")  # without it, Hydra reports any mistake as a missing --multirun
    return flags + [_hide_uri(override) for override in overrides]


def _hide_uri(override: str) -> str:
    if key_of(override) != "tracking.uri" or without_secrets(override) == override:
        return override
    os.environ[URI_VARIABLE] = str(OverridesParser.create().parse_overrides([override])[0].value())
    return f"tracking.uri=${{oc.env:{URI_VARIABLE}}}"


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Separate the flags from the overrides, which argparse accepts only if they are consecutive."""
    flags: list[str] = []
    overrides: list[str] = []
    for argument in arguments:
        if argument.startswith("-"):
            flags += argument.split("=", 1)
        elif key_of(argument) or argument.startswith("~") or not flags or flags[-1] in ("-m", "--multirun"):
            overrides.append(argument)
        else:
            flags.append(argument)
    for flag, value in zip(flags, [*flags[1:], ""], strict=False):
        if flag.startswith("--") and (hint := hints.flag_for_key(flag, value)):
            raise UserError(hint)
    keys = [key for override in overrides if (key := key_of(override)) and key != "sweep"]
    if repeated := next((key for key in keys if keys.count(key) > 1), None):
        raise UserError(f"{repeated} is given twice. To sweep over it, type {repeated}=a,b.")
    if stray := next((o for o in overrides if not key_of(o) and not o.startswith("~")), None):
        raise UserError(f"`{stray}` is neither key=value nor a command. Leave out spaces round commas; see --help.")
    return flags, overrides


def _first_value(override: str) -> str:
    """The override with only its first value, since `--cfg job` shows a single cell."""
    parsed = OverridesParser.create().parse_overrides([override])[0]
    if not parsed.is_sweep_override() or "glob(" in override:
        return override
    return f"{parsed.get_key_element()}={next(parsed.sweep_string_iterator())}"


def _register(commands: dict[str, str]) -> None:
    store = ConfigStore.instance()
    # As plain values, so that the user's own config groups can add keys. `Composer` checks the types.
    store.store(name="schema", node=OmegaConf.to_container(open_schema()))
    store.store(group="hydra/sweeper", name="matrix", node=SweeperConfig)
    for name in sweep_files.ready_sweeps():  # for --help and tab completion; `sweep_files.load` reads them
        store.store(group="sweep", name=name, node={}, package="_global_")
    OmegaConf.register_new_resolver("random_suffix", lambda: secrets.token_hex(2), use_cache=True, replace=True)
    OmegaConf.register_new_resolver("commands", lambda: help.columns(commands, 11), replace=True)
    OmegaConf.register_new_resolver("ready_sweeps", help.ready_sweeps, replace=True)
    OmegaConf.register_new_resolver("axes", help.axes, replace=True)
    OmegaConf.register_new_resolver("exceptions", help.exceptions, replace=True)
