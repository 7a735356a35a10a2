"""The files that a script's arguments name."""

import os
from pathlib import Path

from runner.masking import names
from runner.masking.settings import flags_of
from runner.records.parts import split_reference
from runner.records.setup import Setup
from runner.records.workloads import NamedFiles
from runner.storage.file_secrets import CONFIG_SUFFIXES, LARGEST_CONFIG
from runner.workloads.script.command import command_of


def of(setup: Setup) -> NamedFiles:
    command = command_of(setup)
    paths = [Path(word.rpartition("=")[2]) for word in command]
    configs = [path for path in paths if path.suffix in CONFIG_SUFFIXES]
    beside = [_beside(setup, path) for path in configs if not path.is_absolute()]
    return NamedFiles(
        configs={file for file in beside if file.is_file() and file.stat().st_size <= LARGEST_CONFIG},
        outside_configs={path for path in configs if path.is_absolute()},
        credentials=_credentials(setup, command),
    )


def _credentials(setup: Setup, command: list[str]) -> dict[Path, str]:
    found = {}
    for flag, typed in flags_of(command):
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
