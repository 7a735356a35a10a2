"""Watching and cancelling our Slurm jobs, since submitit's launcher waits for ever on a job that was killed."""

import re
import subprocess
from pathlib import Path

FORGOTTEN = "gone from the queue"
FAILURES = ("BOOT_FAIL", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT")
ENDED = ("COMPLETED", "CANCELLED", "PREEMPTED", *FAILURES, FORGOTTEN)


class SlurmJobs:
    """The jobs that submitit records in a folder after this object is made, in order of submission."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._earlier = self._submitted()

    def ids(self) -> list[str]:
        return sorted(self._submitted() - self._earlier, key=lambda id_: [int(n) for n in id_.split("_")])

    def ended(self) -> dict[int, str]:
        """A description of how each ended job ended, by the job's index."""
        ids = self.ids()
        listing = _run("squeue", "--noheader", "--array", "--states=all", "--me", "--format=%i %T") if ids else None
        if listing is None:  # Slurm did not answer, which says nothing about the jobs
            return {}
        queue = dict(line.split()[:2] for line in listing.splitlines() if line.strip())
        return {
            int(id_.partition("_")[2] or 0): f"Slurm job {id_}: {state.lower()}{self._last_error(id_)}"
            for id_ in ids
            if (state := queue.get(id_, FORGOTTEN)) in ENDED
        }

    def cancel(self) -> None:
        if arrays := {id_.partition("_")[0] for id_ in self.ids()}:
            _run("scancel", *arrays)

    def _submitted(self) -> set[str]:
        names = (file.name for file in self._folder.rglob("*_submitted.pkl"))
        return {match[1] for name in names if (match := re.fullmatch(r"(\d+(?:_\d+)?)_submitted\.pkl", name))}

    def _last_error(self, id_: str) -> str:
        for log in self._folder.rglob(f"{id_}_0_log.err"):
            if errors := re.findall(r"^[\w.]*Error: (.+)", log.read_text("utf-8", errors="replace"), re.MULTILINE):
                return f" ({errors[-1][:200]})"
        return ""


def _run(*command: str) -> str | None:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return None
