"""The command line's entry point: runs a sweep or a command, and prints user errors."""

import argparse
import gc
import importlib
import io
import os
import signal
import sys
import textwrap
from typing import NoReturn

from runner.commands import COMMANDS
from runner.records.errors import UserError, suggest
from runner.records.text import without_secrets
from runner.records.version import VERSION

BAD_CONFIG, INTERRUPTED, BROKEN_PIPE = 1, 130, 141


def main() -> NoReturn:
    gc.set_threshold(50_000)  # Hydra makes many objects and little garbage
    for name in "SIGTERM", "SIGHUP":  # shut down as on Ctrl-C, unless the signal is ignored, as under nohup
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        status = dispatch(sys.argv[1:])
        sys.stdout.flush()
    except UserError as error:
        for line in f"Error: {without_secrets(str(error))}".splitlines():
            print(textwrap.fill(line, 80, break_long_words=False, break_on_hyphens=False), file=sys.stderr)
        status = BAD_CONFIG
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = BROKEN_PIPE
    sys.exit(status)


def dispatch(arguments: list[str]) -> int:
    first = arguments[0] if arguments else ""
    if first == "--version":
        print(f"torch-matrix-runner {VERSION}")
        return 0
    if first in COMMANDS:
        command = importlib.import_module(f"runner.commands.{first}")
        parser = argparse.ArgumentParser(prog=f"torch-matrix {first}", description=COMMANDS[first])
        command.add_arguments(parser)
        return command.run(parser.parse_intermixed_args(arguments[1:]))
    if first.isalpha():
        raise UserError(f"`{first}` is not a command. {suggest(first, COMMANDS)} A sweep takes key=value; see --help.")
    from runner.commands import sweep  # it imports Hydra, which most commands do not need

    return sweep.run(arguments)
