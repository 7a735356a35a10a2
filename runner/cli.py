"""The command line: runs a sweep or a command, and prints user errors."""

import argparse
import gc
import importlib
import io
import signal
import sys
import textwrap
from typing import NoReturn

from runner import system
from runner.commands import COMMANDS
from runner.records import shell
from runner.records.errors import UserError, suggest
from runner.records.text import printable, scrubbed
from runner.records.version import VERSION
from runner.render import output

BAD_CONFIG, BROKEN_PIPE = 1, 141


def main() -> NoReturn:
    gc.set_threshold(50_000)  # Hydra makes many objects and little garbage
    for number in system.stopping_signals():  # shut down as on Ctrl-C, unless the signal is ignored, as under nohup
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = "utf-8" if system.IS_WINDOWS else None  # into a file too, which would get a code page
        sys.stdout.reconfigure(encoding=encoding, errors="replace", line_buffering=True)
    try:
        status = dispatch(sys.argv[1:])
    except UserError as error:
        _print_error(error)
        status = BAD_CONFIG
    except BrokenPipeError:  # from Hydra's --help
        output.discard(sys.stdout.fileno())
        status = BROKEN_PIPE
    sys.exit(status)


def _print_error(error: UserError) -> None:
    """Print the error wrapped to 80 columns. Indented lines are commands or paths, so they are not wrapped."""
    for line in map(printable, f"Error: {scrubbed(str(error))}".split("\n")):
        wrapped = textwrap.fill(line, 80, break_long_words=False, break_on_hyphens=False)
        print(line if line.startswith("  ") else wrapped, file=sys.stderr)


def dispatch(arguments: list[str]) -> int:
    first = arguments[0] if arguments else ""
    if first == "--version":
        print(f"torch-matrix-runner {VERSION}")
        return 0
    if first in COMMANDS:
        command = importlib.import_module(f"runner.commands.{first}")
        parser = argparse.ArgumentParser(prog=f"torch-matrix {first}", description=COMMANDS[first])
        command.add_arguments(parser)
        own, rest = shell.split_at_dashes(arguments[1:]) if first in ("best", "bisect") else (arguments[1:], [])
        parsed = parser.parse_intermixed_args(own, argparse.Namespace(rest=rest))
        leftovers = importlib.import_module("runner.storage.leftovers")
        leftovers.remove(builds_too=first != "resume")  # which first takes hold of those that it needs
        return command.run(parsed)
    if first.isalpha():
        raise UserError(f"`{first}` is not a command. {suggest(first, COMMANDS)} A sweep takes key=value; see --help.")
    from runner.commands import sweep  # it imports Hydra, which most commands do not need

    return sweep.run(arguments)
