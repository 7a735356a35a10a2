"""Finding out, by trying them, which way of protecting the user's files this machine allows."""

import contextlib
import functools
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from runner.machine.scratch import Scratch
from runner.records import codec
from runner.records.errors import UserError
from runner.records.setup import Setup
from runner.sandbox import confinement
from runner.sandbox.confinement import Confinement, Mechanism
from runner.workloads.script.command import is_protected
from runner.workloads.script.sandboxes.keeper import Keeper, bare_python


@dataclass(frozen=True)
class Offered:
    mechanism: Mechanism
    obstacles: str = ""  # why it is not a better one


@functools.cache
def offered() -> Offered:
    if sys.platform != "linux":
        return Offered("none", "that needs Linux")
    if not (no_overlay := _why_no_overlay()):
        return Offered("overlay")
    obstacles = f"an overlay in a namespace is refused ({no_overlay})"
    if no_landlock := _why_not_entered(Confinement("landlock")):
        return Offered("none", f"{obstacles}, and so is Landlock ({no_landlock})")
    return Offered("landlock", obstacles)


def for_script(setup: Setup) -> Mechanism:
    """The mechanism for this cell. Refuses a script that should be protected, and cannot be."""
    if not is_protected(setup):
        return "none"
    if offered().mechanism == "none":
        raise UserError(
            f"This system cannot keep a script from changing your files: {offered().obstacles}. The script would run "
            "many times, and could replace a checkpoint with one of a few steps. If it writes nothing that you need, "
            "add task.protect=false."
        )
    return offered().mechanism


def _why_no_overlay() -> str | None:
    with Scratch() as folder:
        try:
            keeper = Keeper({"folder": str(folder), "writable": [], "open_paths": [], "replacements": {}})
        except OSError as error:
            return error.strerror
        with contextlib.closing(keeper):
            return _why_not_entered(Confinement("overlay", keeper=keeper.pid))


def _why_not_entered(trial: Confinement) -> str | None:
    command = bare_python("from runner.sandbox import confinement; confinement.entered()")
    environment = os.environ | {confinement.VARIABLE: codec.dumps(trial)}
    done = subprocess.run(command, cwd=Path("/"), env=environment, capture_output=True, text=True)
    if not done.returncode:
        return None
    return re.sub(r"^\w+: \[Errno \d+\] ", "", done.stderr.strip().rpartition("\n")[2]) or "its trial died"
