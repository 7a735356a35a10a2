"""Asking git which of the user's files it ignores. Those are not for other people."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from runner.machine.scratch import Scratch
from runner.records.grouping import grouped


def among(files: Iterable[Path]) -> set[Path]:
    """The files that git ignores, or that link to such a file. Where git cannot tell, all count as ignored."""
    places = {file: {file.parent.resolve() / file.name, file.resolve()} for file in files}
    by_top = grouped((top, place) for own in places.values() for place in own if (top := _top_of(place)))
    ignored = {place for top, inside in by_top.items() for place in _ignored_in(top, inside)}
    return {file for file, own in places.items() if own & ignored}


def _top_of(file: Path) -> Path | None:
    """The file's repository or, in a project that was copied without `.git`, the folder of its first `.gitignore`."""
    repositories = (folder for folder in file.parents if os.path.exists(folder / ".git"))  # noqa: PTH110  never raises
    projects = (folder for folder in reversed(file.parents) if os.path.exists(folder / ".gitignore"))  # noqa: PTH110
    return next(repositories, None) or next(projects, None)


def _ignored_in(top: Path, files: list[Path]) -> list[Path]:
    try:
        if (top / ".git").exists():
            return _check(top / ".git", top, files)
        with Scratch() as empty:
            subprocess.run(["git", "init", "--bare", empty], env=_environment(), capture_output=True, check=True)
            return _check(empty, top, files)
    except (OSError, subprocess.CalledProcessError):
        return files


def _check(repository: Path, top: Path, files: list[Path]) -> list[Path]:
    # Naming the repository makes git answer in one that another user owns. No program of its config may run then.
    git = ["git", "-c", "core.fsmonitor=", f"--git-dir={repository}", f"--work-tree={top}"]
    names = b"\0".join(b"./" + os.fsencode(file.relative_to(top)) for file in files)
    command = [*git, "check-ignore", "--stdin", "-z"]
    done = subprocess.run(command, cwd=top, env=_environment(), input=names, capture_output=True)
    if done.returncode != 1:  # which means that none is ignored
        done.check_returncode()
    return [top / os.fsdecode(name) for name in done.stdout.split(b"\0") if name]


def _environment() -> dict[str, str]:
    """Without the variables by which a git hook is told about its own repository."""
    return {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
