"""Groups that a launcher runs elsewhere. Their results come back through files."""

import concurrent.futures
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from runner.engine.jobs.group import run_launched
from runner.engine.jobs.slurm import SlurmJobs
from runner.matrix.launcher import Launcher
from runner.records.errors import UserError
from runner.storage.folder import SweepFolder

POLL_S = 1
QUEUE_POLL_S = 5
FILE_LAG_S = 5  # on a shared disk, a file may show up after its job has ended


def launch_and_watch(
    launcher: Launcher, folder: SweepFolder, groups: list[str], missing: Callable[[], set[str]]
) -> dict[str, str]:
    """Run a job for each group, and return why each job that left no samples ended.

    `missing` collects the samples that have arrived, and returns the groups that still have none.
    """
    logging.getLogger("submitit").setLevel(logging.CRITICAL)
    submitit_folder = launcher.slurm_folder(folder.path)
    slurm = SlurmJobs(submitit_folder) if submitit_folder else None
    launch = _in_background(launcher, folder.path, [folder.job(group) for group in groups])
    lost: dict[str, tuple[float, str]] = {}
    next_look = 0.0
    try:
        while waiting := missing():
            now = time.monotonic()
            if slurm and slurm.ids():
                if now >= next_look:
                    next_look = now + QUEUE_POLL_S
                    # Rebuilt each time, since Slurm may put a pre-empted job back in the queue.
                    lost = {groups[i]: (lost.get(groups[i], (now,))[0], why) for i, why in slurm.ended().items()}
            elif launch.done():
                error = (str(launch.exception() or "").strip().splitlines() or ["it left no message"])[-1]
                if slurm:
                    raise UserError(f"The jobs could not be submitted: {error}")
                return dict.fromkeys(missing(), f"its job ended without a result: {error}")
            if all(group in lost and now - lost[group][0] > FILE_LAG_S for group in waiting):
                return {group: lost[group][1] for group in waiting}
            time.sleep(POLL_S)
    except BaseException:
        if slurm:
            if not slurm.ids():  # sbatch may be just under way
                concurrent.futures.wait([launch], timeout=3)
            slurm.cancel()
        raise
    return {}


def _in_background(launcher: Launcher, folder: Path, job_files: list[Path]) -> concurrent.futures.Future[None]:
    """Launch from a daemon thread, since Python would wait at exit for an executor's thread."""
    outcome: concurrent.futures.Future[None] = concurrent.futures.Future()

    def launch() -> None:
        try:
            launcher.launch(run_launched, folder, job_files)
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=launch, daemon=True).start()
    return outcome
