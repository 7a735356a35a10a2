"""What follows `--`: finding the script, and checking the settings that go with it."""

import argparse
import os
import re
from pathlib import Path
from typing import Any

from runner.records import scripts
from runner.records.errors import UserError
from runner.records.setup import Setup

EXAMPLE = "-- python train.py --epochs 10"
# A script keeps the system's allocator, so that it is timed as it would run without us.
DEFAULTS = ("model=script", "task=script", "allocator=system")
HARMLESS_FLAGS = ("-u", "-B")
IGNORED_BY_RANKS = ("master-addr", "master-port", "node-rank", "rdzv-backend", "rdzv-endpoint", "rdzv-id")
# Any other axis skips the cell, so that a new setting is never timed under its name without having been applied.
SCRIPT_AXES = (
    *("model", "task", "batch_size", "device", "requires_grad", "bailout_depth", "label", "python", "revision"),
    *("mode", "precision", "memory_format", "tf32", "cudnn_benchmark", "apply_to"),
    *("threads", "instances", "ranks", "allocator"),
)


def respelled(override: str) -> str:
    """Rewrite `+args.NAME` as the task's option `task.args.NAME`."""
    return re.sub(r"^\+{0,2}args\.", "task.args.", override)


def without_torchrun(program: list[str]) -> tuple[list[str], list[str]]:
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
    return [python, *["-m"] * given.module, *given.command], [f"ranks={given.nproc_per_node}"]


def defaults(program: list[str]) -> list[str]:
    """Return the default overrides for a script. A bare `python` means this interpreter; a path sets `python=`."""
    interpreter = program[0] if program else ""
    if not re.fullmatch(r"python[\d.]*", Path(interpreter).name):
        raise UserError(f"After `--` comes python and your script, as in: {EXAMPLE}")
    return [*DEFAULTS, *[f"python='{interpreter}'"] * (os.sep in interpreter)]


def options(program: list[str]) -> dict[str, Any]:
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
    if setup.model.is_script != (setup.task.code == "script") or not setup.model.options.get("script"):
        raise UserError(f"A script brings its own model and task. Leave those out, and end the command with: {EXAMPLE}")
    used, given = scripts.placeholders(setup.model.options["command"]), set(setup.task.options["args"])
    given |= {scripts.BATCH_SIZE} & typed
    for name in sorted(used - given):
        key = name if name == scripts.BATCH_SIZE else f"+args.{name}"
        raise UserError(
            f"The command has {{{name}}}. Give it values with {key}=a,b, or write {{{{{name}}}}} for that text."
        )
    for name in sorted(given - used):
        raise UserError(f"{name} has values, but the script would not get them. Put {{{name}}} into its command.")
    unusable = {key: getattr(setup, key) for key in ("explain", "layers", "profile")}
    unusable[f"goal={setup.goal}"] = setup.goal != "latency"
    for key in (key for key, is_set in unusable.items() if is_set):
        raise UserError(f"{key} is not available for a script. It needs model=custom.")


def skip_reason(setup: Setup) -> str | None:
    if setup.mode.code not in ("eager", "compile") or setup.mode.options.get("freezing"):
        way = "mode.freezing" if setup.mode.options.get("freezing") else f"mode={setup.mode.name}"
        return f"{way} cannot be applied to a script from outside; mode=compile can"
    key = next((key for key in setup.non_default_axes if key not in SCRIPT_AXES), None)
    return key and f"{key} cannot be applied to a script from outside; sweep its own flag with +args.NAME=a,b"


def _file_of(module: str) -> Path:
    place = Path(*module.split("."))
    folders = [".", *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), "src"]
    files = (Path(folder, name) for folder in folders for name in (place / "__main__.py", f"{place}.py"))
    return next((file for file in files if file.is_file()), Path(f"{place}.py"))
