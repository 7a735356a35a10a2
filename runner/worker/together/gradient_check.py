"""Do the ranks end up with the gradients that one process computes on all their rows?"""

import functools
import traceback
from typing import Any

import torch
import torch.distributed as dist

from runner.records.errors import CellError
from runner.records.together import GradientCheck
from runner.ways.structures import fill, tensors
from runner.worker import error_kinds
from runner.worker.check.against_baseline import LARGEST_ERROR
from runner.worker.check.differences import differences, largest
from runner.worker.check.recording import Recording
from runner.worker.check.references import HALF
from runner.worker.data.source import Batch
from runner.worker.describe.facts import has_batch_norm
from runner.worker.tasks.build import build_reference
from runner.worker.tasks.task import Task, ignore_phase
from runner.worker.together.data_parallel import DataParallel, gradients_of
from runner.worker.together.peers import Peers

Gradients = dict[str, torch.Tensor]

TOLERANCE, TOLERANCE_IN_HALF = 1e-3, 0.03
OWN_SPREAD = 3
HINT = "; DDP synchronizes only what goes through a call of the model itself"


def check_gradients(parallel: DataParallel, peers: Peers) -> GradientCheck | None:
    """Check that DDP gives the ranks the mean of their gradients. Only the first rank returns a result.

    All ranks take one step, each on its own batch. The first rank then repeats all those steps alone.
    """
    task = parallel.task
    batch = task.unseen(peers.rank, varied=False)
    with parallel.synchronizing(every=1):
        synchronized = gradients_of(task, task.copy_of(batch), seed=peers.rank)
        _refuse_parting_weights(task, batch, peers)
    gathered: list[Any] = [None] * peers.size
    dist.all_gather_object(gathered, tensors(batch))
    if peers.rank:
        return None
    batches = [fill(batch, own) for own in gathered]
    dtypes = {weight.dtype for weight in task.written.parameters()} | {getattr(torch, task.setup.precision)}
    tolerance = TOLERANCE_IN_HALF if dtypes & HALF else TOLERANCE
    with parallel.synchronizing(every=None):
        one_by_one = _mean_over(task, batches)
        error, where = _error(synchronized, one_by_one)
        off = f"{where} is off by {error:.2g}"
        if error > tolerance and error > OWN_SPREAD * _error(_mean_over(task, batches), one_by_one)[0]:
            raise CellError(
                "wrong",
                f"its ranks do not get the mean of their gradients: {off}{_hint(task)}",
            )
    rows = sum(map(task.rows_of, batches))
    whole_error, why = _on_the_whole_batch(task, batches, synchronized, tolerance)
    return GradientCheck(rows, error, whole_error, why)


def _refuse_parting_weights(task: Task, batch: Batch, peers: Peers) -> None:
    """Raise if the ranks' weights differ after a whole step. The gradient check sees only the first backward."""
    with task.running():
        task.restore()  # the optimizer's state too, which steps without synchronizing have left different
        task.step(task.copy_of(batch), ignore_phase)
        apart = peers.differing(task.state.parameters())
        task.result = None
        task.state.rewind()
    if apart:
        raise CellError("wrong", f"after one step its ranks have different weights in {apart[0]}{_hint(task)}")


def _mean_over(task: Task, batches: list[Batch]) -> Gradients:
    mean: Gradients = {}
    for rank, batch in enumerate(batches):
        for name, gradient in gradients_of(task, task.copy_of(batch), seed=rank).items():
            mean[name] = gradient / len(batches) + mean[name] if name in mean else gradient / len(batches)
    return mean


def _on_the_whole_batch(
    task: Task, batches: list[Batch], synchronized: Gradients, tolerance: float
) -> tuple[float | None, str | None]:
    """The error against eager on all rows at once, and why it is large or unknown."""
    try:
        eager = build_reference(task.setup, task.device)
        eager.take_weights_of(task)
        whole = fill(batches[0], map(torch.cat, zip(*map(tensors, batches), strict=True)))
        on_whole = functools.partial(gradients_of, eager, eager.copy_of(whole))
        expected = on_whole()
        error = _error(synchronized, expected)[0]
        is_random = error > tolerance and _error(on_whole(seed=1), expected)[0] > tolerance
    except Exception as failure:
        traceback.print_exc()
        is_too_large = error_kinds.is_out_of_memory(failure)
        return None, "it does not fit" if is_too_large else f"their joined batches raise {type(failure).__name__}"
    if error <= tolerance:
        return error, None
    if has_batch_norm(task.written):
        return error, "BatchNorm takes its statistics from one rank's rows"
    return (
        error,
        "the model draws random numbers" if is_random else "the loss is no plain mean over rows, or rounding adds up",
    )


def _error(found: Gradients, expected: Gradients) -> tuple[float, str]:
    recordings = Recording(), Recording()
    for recording, gradients in zip(recordings, (found, expected), strict=True):
        recording.add({"gradients": gradients})
    worst = largest(differences(*recordings))
    return min(worst.error, LARGEST_ERROR), worst.where


def _hint(task: Task) -> str:
    return HINT if task.needs_model else ""
