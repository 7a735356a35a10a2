"""Is a model faster on an input that it has had before? Then steps on repeated inputs do not show its real time."""

from statistics import median

from runner.worker import error_kinds
from runner.worker.data.source import Batch
from runner.worker.state.snapshot import Snapshot
from runner.worker.tasks.task import Task
from runner.worker.timing.clock import Clock

SMALLEST_GAIN = 1.5
CONFIRMATIONS, MOST_MISSES = 6, 1
FIRST_INPUT = 2000


def repeat_speedup(task: Task, clock: Clock, varied: bool) -> float | None:
    """Return how many times faster a call is on a repeated input than on a new one.

    None unless every new input, or all but one, takes far longer than both a timed input and its own second call.
    """
    try:
        return _repeat_speedup(task, clock, varied)
    except Exception as error:  # the user's data may have run out; the model itself was checked already
        if error_kinds.is_infrastructure_error(error):
            raise
        return None


def _repeat_speedup(task: Task, clock: Clock, varied: bool) -> float | None:
    gains: list[float] = []
    for trial in range(CONFIRMATIONS + MOST_MISSES):
        new = task.copy_of(task.sample((FIRST_INPUT + trial) * len(task.batches), varied))
        if [tensor.shape for tensor in new.tensors] != [tensor.shape for tensor in task.batches[0].tensors]:
            return None  # the first call on a new shape is slow for good reasons
        with task.running():
            for _ in range(1 + trial % 2):  # to warm the caches, and out of step with any periodic cost
                _call_ns(task, None, clock)
            timed_ns, new_ns, again_ns = (_call_ns(task, batch, clock) for batch in (None, new, new))
        gains.append(new_ns / max(timed_ns, again_ns))
        if sum(gain < SMALLEST_GAIN for gain in gains) > MOST_MISSES:
            return None
    return median(gains)


def _call_ns(task: Task, batch: Batch | None, clock: Clock) -> int:
    """Time one forward call, on `batch` or else on the input that the next timed step would get."""
    timed, _ = task.next_step()
    batch = batch or timed
    arguments = Snapshot(batch) if task.mutates_inputs else None
    start = clock.read()
    task.forward(batch)
    elapsed = clock.read() - start
    if arguments:
        arguments.restore()
    return max(1, elapsed)
