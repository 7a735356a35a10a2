"""What the runner keeps on disk and can make again. No result is among it."""

import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from runner.engine.hosts.loader import PROGRAMS
from runner.engine.hosts.receiving import FILES
from runner.engine.stored.lookup import LATEST, RECEIVED
from runner.environments import cache
from runner.environments.building import DESCRIPTION, ENVIRONMENTS
from runner.machine import scratch
from runner.records.errors import UserError
from runner.storage import leftovers
from runner.storage.claim import occupying
from runner.storage.folder import SweepFolder

IN_THE_CACHE = {
    ENVIRONMENTS: "an environment",
    PROGRAMS: "a program, for use as a host",
    FILES: "a file that was sent to this host",
    RECEIVED: "a sweep, unpacked to be read",
}


@dataclass(frozen=True)
class Kept:
    what: str
    path: Path
    bytes: int
    is_in_use: bool
    sweep: SweepFolder | None = None  # whose builds it is

    def remove(self) -> None:
        if self.sweep:
            leftovers.remove_builds(self.sweep)
        else:
            scratch.remove(self.path)


def kept() -> list[Kept]:
    return [*_in_the_cache(), *_builds()]


def _in_the_cache() -> Iterator[Kept]:
    for name, what in IN_THE_CACHE.items():
        for folder in sorted((cache.root() / name).glob("*/")):
            described = folder / DESCRIPTION
            title = (
                f"{what} for {described.read_text().strip()}" if name == ENVIRONMENTS and described.exists() else what
            )
            is_in_use = any(node != platform.node() or psutil.pid_exists(pid) for pid, node in cache.users(folder))
            yield Kept(title, folder, _bytes_in(folder), is_in_use)


def _builds() -> Iterator[Kept]:
    """Those of the searches below the current folder."""
    for sweep in (SweepFolder(path.absolute()) for path in sorted(LATEST.parent.glob("*/*/"))):
        if sweep.builds.is_dir() and not sweep.link_leading_out():
            yield Kept("builds of a search", sweep.builds, _bytes_in(sweep.builds), _is_running(sweep), sweep)


def _is_running(sweep: SweepFolder) -> bool:
    try:
        with occupying(sweep.path):
            return False
    except UserError:
        return True


def _bytes_in(folder: Path) -> int:
    return sum(Path(parent, name).lstat().st_size for parent, _, names in os.walk(folder) for name in names)
