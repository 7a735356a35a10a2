"""The files that a script's arguments name."""

import os
from pathlib import Path

from runner.masking import names
from runner.masking.settings import flags_of
from runner.records import scripts
from runner.records.parts import split_reference
from runner.records.setup import Setup
from runner.storage.file_secrets import CONFIG_SUFFIXES, LARGEST_CONFIG


def configs(setup: Setup) -> set[Path]:
    """The config files, in the same revision as the script."""
    files = (_beside(setup, path) for path in _config_paths(setup) if not path.is_absolute())
    return {file for file in files if file.is_file() and file.stat().st_size <= LARGEST_CONFIG}


def configs_anywhere(setup: Setup) -> set[Path]:
    """The same, and those that are named by absolute paths, which a sweep does not store."""
    return configs(setup) | {path for path in _config_paths(setup) if path.is_absolute()}


def _config_paths(setup: Setup) -> list[Path]:
    words = scripts.command_of(setup) if setup.model.is_script else []
    return [path for word in words if (path := Path(word.rpartition("=")[2])).suffix in CONFIG_SUFFIXES]


def credentials(setup: Setup) -> dict[Path, str]:
    """The files that a flag names as credentials, each with its path as it was typed."""
    found = {}
    for flag, typed in flags_of(scripts.command_of(setup)) if setup.model.is_script else ():
        if typed and names.names_credentials(flag):
            in_the_working_tree = Path(os.path.abspath(os.path.expanduser(typed)))  # noqa: PTH100, PTH111  no `..`
            in_the_revision = _beside(setup, Path(typed))
            is_relative = not typed.startswith((os.sep, "~"))
            if is_relative and os.path.isfile(in_the_revision):  # noqa: PTH113  it never raises
                found[in_the_revision] = typed
            elif os.path.isfile(in_the_working_tree):  # noqa: PTH113
                found[in_the_working_tree] = typed
    return found


def _beside(setup: Setup, path: Path) -> Path:
    """The file that a relative path means in the tree that the cell's script is in."""
    script, place = Path(split_reference(setup.model.options["script"])[0]), Path(setup.model.options["place"])
    return Path(os.path.normpath(script.parent / os.path.relpath(path, place.parent)))
