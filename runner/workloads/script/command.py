"""A script's command line, which follows `--` and may hold placeholders."""

import os
import re
from pathlib import Path

from runner.records.setup import Setup

BATCH_SIZE = "batch_size"
PLACEHOLDER = re.compile(r"\{(\{\w+\})\}|\{([A-Za-z_]\w*)\}")  # `{name}`, or `{{name}}` for a literal `{name}`
OWN_VARIABLES = "TORCH_MATRIX_OWN_VARIABLES"  # names those of a script that its interpreter was started with
TRIAL = "trial"  # an option of the task, while `best` tries its lines: the file that they import


def placeholders(command: list[str]) -> set[str]:
    return {name for word in command for _, name in PLACEHOLDER.findall(word) if name}


def takes_batch_size(setup: Setup) -> bool:
    return BATCH_SIZE in placeholders(setup.model.options["command"])


def is_protected(setup: Setup) -> bool:
    return setup.task.options.get("protect", True)


def file_of(setup: Setup) -> Path:
    """Where the script is in the user's working tree."""
    return Path(os.path.normpath(Path(setup.model.options["folder"]).resolve() / setup.model.options["place"]))


def command_of(setup: Setup) -> list[str]:
    """Return the script's arguments to `python`, with this cell's values in the placeholders."""
    values = setup.task.options["args"] | {BATCH_SIZE: setup.batch_size}

    def filled(placeholder: re.Match[str]) -> str:
        escaped, name = placeholder.groups()
        return escaped or str(values[name])

    words = []
    for typed in setup.model.options["command"]:
        word = PLACEHOLDER.sub(filled, typed)
        if word or not typed:  # an empty value stands for no flag
            words.append(word)
    return words


def where_they_part(usual: Path, given: Path) -> tuple[Path, Path]:
    """The script's path in the working tree and in a revision or a stored sweep, without the ending that they share."""
    while usual.name and usual.name == given.name:
        usual, given = usual.parent, given.parent
    return usual, given
