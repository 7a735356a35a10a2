"""The entry point. It fixes up `sys.path` before importing any module that Python has not already loaded."""

import os
import sys

from runner.records.current_folder import is_in_a_sweeps_folder

INTERRUPTED = 130
# These compose the user's own config, which may name a Hydra plugin in the current folder.
CONFIG_COMMANDS = ("bisect", "doctor")


def main() -> None:
    first = "".join(sys.argv[1:2])
    if (first.isalpha() and first not in CONFIG_COMMANDS) or is_in_a_sweeps_folder():
        _forget_current_folder()
    try:
        from runner import cli

        cli.main()
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(INTERRUPTED)


def _forget_current_folder() -> None:
    """Remove the current folder from `sys.path` and PYTHONPATH, unless it is this package's checkout.

    `python -m`, or an empty entry in PYTHONPATH, would otherwise import a `numpy.py` that came with a sweep.
    """
    here, checkout = os.path.realpath("."), os.path.dirname(os.path.dirname(os.path.realpath(__file__)))

    def is_kept(entry: str) -> bool:
        return os.path.realpath(entry) != here or here == checkout

    sys.path[:] = filter(is_kept, sys.path)
    if "PYTHONPATH" in os.environ:
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(is_kept, os.environ["PYTHONPATH"].split(os.pathsep)))


if __name__ == "__main__":
    main()
