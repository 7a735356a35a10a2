"""Formatting shell commands for the user to paste."""

import os
import shutil
import sys
from pathlib import Path

from runner import system
from runner.records.text import printable

EXECUTABLE = "torch-matrix"


def command(*arguments: object) -> str:
    """Format a command of the runner, invoked the way that the user invoked this process."""
    return " ".join(map(quoted, [*_program(), *arguments]))


def split_at_dashes(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Split a command line into the runner's own arguments, and the rest from `--` on."""
    at = arguments.index("--") if "--" in arguments else len(arguments)
    return arguments[:at], arguments[at:]


def quoted(argument: object) -> str:
    """Quote an argument for the shell, escaping control characters and undecodable bytes.

    A path below the current folder is made relative.
    """
    if isinstance(argument, Path) and argument.is_relative_to(Path.cwd()):
        argument = argument.relative_to(Path.cwd())
    text = str(argument)
    if text.isprintable() and printable(text) == text:
        return system.quoted(text)
    spelled = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in "'\\" else f"\\x{byte:02x}" for byte in os.fsencode(text)
    )
    return f"$'{''.join(spelled)}'"


def _program() -> list[str]:
    started = Path(sys.argv[0])
    if started.stem == EXECUTABLE:
        is_on_the_path = Path(shutil.which(EXECUTABLE) or "nowhere").with_suffix("") == started.with_suffix("")
        return [EXECUTABLE if is_on_the_path else sys.argv[0]]
    interpreter, *options = sys.orig_argv[:4] or [sys.executable]
    return [interpreter if "runner" in options else sys.executable, "-m", "runner"]
