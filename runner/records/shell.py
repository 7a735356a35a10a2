"""Commands that run as pasted."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from runner.records.text import printable

SCRIPT = "torch-matrix"


def command(*arguments: object) -> str:
    """Our command line, starting as the user started this process."""
    return " ".join(map(quoted, [*_program(), *arguments]))


def quoted(argument: object) -> str:
    """A path is shortened to the current folder. Control characters and other encodings are spelled out."""
    if isinstance(argument, Path) and argument.is_relative_to(Path.cwd()):
        argument = argument.relative_to(Path.cwd())
    text = str(argument)
    if text.isprintable() and printable(text) == text:
        return shlex.quote(text)
    spelled = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in "'\\" else f"\\x{byte:02x}" for byte in os.fsencode(text)
    )
    return f"$'{''.join(spelled)}'"


def _program() -> list[str]:
    if Path(sys.argv[0]).stem == SCRIPT:
        return [SCRIPT if shutil.which(SCRIPT) == sys.argv[0] else sys.argv[0]]
    interpreter, *options = sys.orig_argv[:4] or [sys.executable]
    return [interpreter if "runner" in options else sys.executable, "-m", "runner"]
