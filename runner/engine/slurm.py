"""Watching and cancelling our Slurm jobs. submitit's launcher waits for ever on one that was killed."""

import re
import subprocess
from pathlib import Path

ENDED = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)
FORGOTTEN = "gone from the queue"


class SlurmJobs:
    """The jobs that submitit files under a folder from now on, in the order of their submission."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._earlier = set(self._on_file())

    def ids(self) -> list[str]:
        return sorted(set(self._on_file()) - self._earlier, key=lambda id_: [int(n) for n in id_.split("_")])

    def ended(self) -> dict[int, str]:
        """For each job that has ended, by its index: how."""
        ids = self.ids()
        listing = _run("squeue", "--noheader", "--array", "--states=all", "--me", "--format=%i %T") if ids else None
        if listing is None:  # the controller did not answer, which says nothing about the jobs
            return {}
        states = dict(line.split()[:2] for line in listing.splitlines() if line.strip())
        return {
            int(
                id_.partition("_")[2] or 0
            ): f"Slurm job {id_}: {states.get(id_, FORGOTTEN).lower()}{self._last_error(id_)}"
            for id_ in ids
            if states.get(id_, FORGOTTEN) in (*ENDED, FORGOTTEN)
        }

    def cancel(self) -> None:
        if arrays := {id_.partition("_")[0] for id_ in self.ids()}:
            _run("scancel", *arrays)

    def _on_file(self) -> list[str]:
        names = (
            re.fullmatch(r"(\d+(?:_\d+)?)_submitted\.pkl", file.name) for file in self._folder.rglob("*_submitted.pkl")
        )
        return [name[1] for name in names if name]

    def _last_error(self, id_: str) -> str:
        for log in self._folder.rglob(f"{id_}_0_log.err"):
            if errors := re.findall(r"^[\w.]*Error: (.+)", log.read_text(errors="replace"), re.MULTILINE):
                return f" ({errors[-1][:200]})"
        return ""


def _run(*command: str) -> str | None:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return None
