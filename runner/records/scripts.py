"""A script's command line, which follows `--` and may hold placeholders."""

import os
import re
from pathlib import Path

from runner.records.setup import Setup

SEPARATOR = "--"
BATCH_SIZE = "batch_size"
PLACEHOLDER = re.compile(r"\{(\{\w+\})\}|\{([A-Za-z_]\w*)\}")  # `{name}`, or `{{name}}` for a literal `{name}`
TRIAL = "trial"  # an option of the task, while `best` tries its lines: the file that they import
LACKING = ".lacking"  # the suffix of a file beside a revision's tree: the files that git tracks now, and not in it
REDRAWING_AXES = ("mode", "memory_format", "precision", "apply_to", "revision", "python")  # may change dropout's masks


def split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Split a command line into the runner's arguments and the script's, which keep their leading `--`."""
    at = arguments.index(SEPARATOR) if SEPARATOR in arguments else len(arguments)
    return arguments[:at], arguments[at:]


def placeholders(command: list[str]) -> set[str]:
    return {name for word in command for _, name in PLACEHOLDER.findall(word) if name}


def takes_batch_size(setup: Setup) -> bool:
    return BATCH_SIZE in placeholders(setup.model.options["command"])


def is_protected(setup: Setup) -> bool:
    return setup.task.options.get("protect", True)


def file_of(setup: Setup) -> Path:
    """Where the script is in the user's working tree."""
    return Path(os.path.normpath(Path(setup.model.options["folder"]).resolve() / setup.model.options["place"]))


def project_of(folder: Path) -> Path:
    """The repository that the folder is in, or else the folder."""
    return next((one for one in (folder, *folder.parents) if (one / ".git").exists()), folder)


def command_of(setup: Setup) -> list[str]:
    """Return the script's arguments to `python`, with this cell's values in the placeholders."""
    values = setup.task.options["args"] | {BATCH_SIZE: setup.batch_size}
    filled = [
        (word, PLACEHOLDER.sub(lambda m: m[1] or str(values[m[2]]), word)) for word in setup.model.options["command"]
    ]
    return [word for typed, word in filled if word or not typed]  # an empty value stands for no flag
