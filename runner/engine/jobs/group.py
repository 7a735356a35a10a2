"""Measuring one group, here or wherever a launcher has put it."""

import contextlib
import math
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

from omegaconf import DictConfig

from runner.engine import environments
from runner.machine import lock
from runner.processes.pool import Pool
from runner.records import codec
from runner.records.errors import UserError
from runner.records.results import Job
from runner.records.samples import GroupSamples
from runner.render.progress import Progress
from runner.scheduling.scheduler import Scheduler
from runner.scheduling.testbed import LocalTestbed
from runner.storage import set_log, trust
from runner.storage.folder import SweepFolder, read_record, write_atomically


def measure_group(
    job: Job, pool: Pool, on_progress: Callable[[int, float], None], say: Callable[[str], None], end_s: float = math.inf
) -> GroupSamples:
    """Measure a group, or the rest of it, under its devices' locks, and write the samples to the sweep's folder."""
    folder = SweepFolder(Path(job.folder))
    finished_sets = folder.finished_sets(job.group)
    with testbed_for(job, pool, say) as testbed:
        scheduler = Scheduler(job.cells, testbed, testbed.monitor(say), end_s=end_s)
        if earlier := set_log.read(finished_sets):
            scheduler.add_to(earlier)

        def keep(samples: GroupSamples, set_number: int) -> None:
            set_log.append(finished_sets, testbed.completed(samples), set_number)

        samples = testbed.completed(scheduler.run(on_progress, say, keep))
    write_atomically(folder.samples(job.group), codec.dumps(samples))
    finished_sets.unlink(missing_ok=True)
    return samples


@contextlib.contextmanager
def testbed_for(job: Job, pool: Pool, say: Callable[[str], None]) -> Iterator[LocalTestbed]:
    """Yield the job's testbed once its devices are locked and its templates are idle."""
    testbed = LocalTestbed(pool, SweepFolder(Path(job.folder)), job.cells, job.copies)
    with lock.holding(testbed.devices_to_lock(), f"the sweep in {job.folder}", say), contextlib.closing(testbed):
        pool.wait_until_idle()
        yield testbed


def run_launched(config: DictConfig) -> None:
    """The function that a Hydra launcher runs for each job, on another machine or in another process."""
    job = read_record(Job, Path(config.job))
    with contextlib.suppress(ValueError):  # not in the main thread
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it, so a cancelled job would linger
    setups = [cell.setup for cell in job.cells]
    built = environments.build_all(environments.requests_for(setups, {}), setups, Progress())
    with contextlib.ExitStack() as stack:
        with lock.holding_all("a job that is starting", print):
            pool = stack.enter_context(Pool(setups, print, trust.import_folder(setups), built=built))
            machines = pool.machines()
            pool.wait_until_idle()
        for setup in (setup for setup in setups if job.needs_gpu and setup.device == "auto"):
            machine = machines[setup.interpreter]
            if not machine.gpu_names:
                raise UserError(f"the job asked for a GPU, but {machine.gpu_problem or 'torch finds none'}")
        pool.validate(setups)
        measure_group(job, pool, lambda sets, share: None, print)
