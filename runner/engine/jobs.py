"""Measuring one group, here or wherever a launcher has put it."""

import contextlib
import signal
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from runner.analysis.allocation import assess, best_rounds
from runner.analysis.steady_state import settled_at
from runner.machine import lock
from runner.processes.pool import Pool
from runner.records import codec
from runner.records.results import Job
from runner.scheduling.seams import Judge
from runner.scheduling.testbed import LocalSite
from runner.storage.folder import SweepFolder, read_job, write_atomically

JUDGE = Judge(settled_at, assess, best_rounds)


@dataclass(frozen=True)
class Lent:
    """What a sweep lends to the jobs that run in its own process."""

    pool: Pool
    on_progress: Callable[[int, float], None] = lambda sets, share: None
    on_wait: Callable[[str], None] = print


lent: ContextVar[Lent | None] = ContextVar("lent", default=None)


def run(job_file: Path) -> None:
    job = read_job(job_file)
    if means := lent.get():
        measure(job, means)
        return
    with contextlib.suppress(ValueError):  # not in the main thread
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it, so a cancelled job would linger
    setups = [cell.setup for cell in job.cells]
    with contextlib.ExitStack() as stack:
        with lock.holding(["cpu"], "a job that is starting", print):
            pool = stack.enter_context(Pool(setups))
            pool.validate(setups)
            pool.wait_until_idle()
        measure(job, Lent(pool))


def measure(job: Job, means: Lent) -> None:
    folder = SweepFolder(Path(job.folder))
    site = LocalSite(means.pool, folder, job.cells)
    with lock.holding(site.devices_to_lock(), f"the sweep in {folder.path}", means.on_wait):
        samples = site.measure(JUDGE, means.on_progress, means.on_wait)
    write_atomically(folder.samples(job.group), codec.dumps(samples))
