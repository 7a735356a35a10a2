"""What follows `--`: finding the script, and checking the settings that go with it."""

import argparse
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.machine import windows
from runner.masking.settings import concealed, concealed_command, flags_of
from runner.records.applicability import BEST
from runner.records.errors import UserError
from runner.records.setup import Setup
from runner.shipped import searched_modes
from runner.workloads.script.command import BATCH_SIZE, placeholders

EXAMPLE = "-- python train.py --epochs 10"
# A script keeps the system's allocator, so that it is timed as it would run without us.
DEFAULTS = ("model=script", "task=script", "allocator=system")
HARMLESS_FLAGS = ("-u", "-B")
IGNORED_BY_RANKS = ("master-addr", "master-port", "node-rank", "rdzv-backend", "rdzv-endpoint", "rdzv-id")


@dataclass(frozen=True)
class Program:
    arguments: list[str]  # the runner's own, as Hydra needs them
    defaults: list[str]  # overrides that hold unless the user has set their keys
    model_options: Callable[[], dict[str, Any]]  # it looks for the file, which a stored sweep may no longer have


def read(arguments: list[str], rest: list[str], command: str) -> Program:
    """Read the runner's own `arguments` together with the `rest` of the command line, which starts with `--`."""
    windows.refuse("A script")
    words, ranks = _without_torchrun(rest[1:])
    defaults = [*DEFAULTS, *ranks, *_interpreter(words)]
    if command == BEST:
        defaults.append(f"mode={','.join(name for name, traits in searched_modes().items() if traits.in_place)}")
    return Program([_respelled(argument) for argument in arguments], defaults, lambda: _model_options(words))


def _respelled(override: str) -> str:
    """Rewrite `+args.NAME` as the task's option `task.args.NAME`."""
    return re.sub(r"^\+{0,2}args\.", "task.args.", override)


def _without_torchrun(program: list[str]) -> tuple[list[str], list[str]]:
    """The program as `python` would start it, and the override that stands for torchrun's options."""
    is_module = program[1:3] == ["-m", "torch.distributed.run"]
    if not (is_module or (program and Path(program[0]).name == "torchrun")):
        return program, []
    parser = argparse.ArgumentParser("torchrun", add_help=False, exit_on_error=False, allow_abbrev=False)
    for option in "nproc-per-node", "nnodes", *IGNORED_BY_RANKS:
        parser.add_argument(*dict.fromkeys([f"--{option}", f"--{option.replace('-', '_')}"]), default="1")
    parser.add_argument("--standalone", action="store_true")
    parser.add_argument("-m", "--module", action="store_true")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    try:
        given, unknown = parser.parse_known_args(program[3 if is_module else 1 :])
    except argparse.ArgumentError as error:
        raise UserError(f"torchrun: {error}.") from None
    if unknown or given.nnodes not in ("1", "1:1") or not given.nproc_per_node.isdecimal():
        raise UserError(
            "Ranks stay on one node. Give torchrun only their number, as in: -- torchrun --nproc-per-node 2 train.py"
        )
    python = program[0] if is_module else program[0].removesuffix("torchrun") + "python"
    command = ["-m", *given.command] if given.module else given.command
    return [python, *command], [f"ranks={given.nproc_per_node}"]


def _interpreter(program: list[str]) -> list[str]:
    """Return the override for the interpreter. A bare `python` means this interpreter; a path sets `python=`."""
    interpreter = program[0] if program else ""
    if not re.fullmatch(r"python[\d.]*", Path(interpreter).name):
        raise UserError(f"After `--` comes python and your script, as in: {EXAMPLE}")
    return [f"python='{interpreter}'"] if os.sep in interpreter else []


def _model_options(program: list[str]) -> dict[str, Any]:
    """Check the script's command line, and return the options of `model=script`."""
    command = program[1:]
    while command[:1] and command[0] in HARMLESS_FLAGS:
        command = command[1:]
    if not command or (command[0].startswith("-") and (command[0] != "-m" or len(command) < 2)):
        raise UserError(f"After `python` comes a file, or -m and a module, as in: {EXAMPLE}")
    file = _file_of(command[1]) if command[0] == "-m" else Path(command[0]).expanduser()
    if file.suffix != ".py" or not file.is_file():
        raise UserError(f"There is no Python file {file} in {Path.cwd()}.")
    place = os.path.relpath(file.absolute().parent.resolve() / file.name)
    return {"script": f"{place}:__main__", "place": place, "command": command, "folder": str(Path.cwd())}


def refuse_mistakes(setup: Setup, typed: frozenset[str]) -> None:
    if setup.task.code != "script" or not setup.model.options.get("script"):
        raise UserError(f"A script brings its own model and task. Leave those out, and end the command with: {EXAMPLE}")
    used, given = placeholders(setup.model.options["command"]), set(setup.task.options["args"])
    given |= {BATCH_SIZE} & typed
    for name in sorted(used - given):
        key = name if name == BATCH_SIZE else f"+args.{name}"
        raise UserError(
            f"The command has {{{name}}}. Give it values with {key}=a,b, or write {{{{{name}}}}} for that text."
        )
    for name in sorted(given - used):
        raise UserError(f"{name} has values, but the script would not get them. Put {{{name}}} into its command.")


def without_secrets(setup: Setup) -> Setup:
    """Put variables in the place of the secrets in the script's command, and in the values of its placeholders."""
    command = setup.model.options["command"]
    flags = {name: flag for flag, value in flags_of(command) for name in placeholders([value])}
    args = {}
    for name, value in setup.task.options["args"].items():
        args[name] = concealed(flags.get(name, ""), concealed(name, value))  # either name may show it to be a secret
    return setup.with_values({"model.command": concealed_command(command), "task.args": args})


def _file_of(module: str) -> Path:
    place = Path(*module.split("."))
    folders = [".", *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), "src"]
    files = (Path(folder, name) for folder in folders for name in (place / "__main__.py", f"{place}.py"))
    return next((file for file in files if file.is_file()), Path(f"{place}.py"))
