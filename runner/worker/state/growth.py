"""Finding the attributes that make each call do more work than the one before, such as a cache of keys and values."""

import contextlib
import gc
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.overrides import TorchFunctionMode

from runner.records import codec
from runner.records.samples import Growth
from runner.ways.structures import tensors
from runner.worker.data.source import seed_everything
from runner.worker.state.snapshot import Snapshot
from runner.worker.tasks.build import build_reference
from runner.worker.tasks.task import Task

CALLS = 3
MOST_CALLS, MOST_WORK = 40, 10**9  # not a time, so that all cells of a model come to the same conclusion


class WorkMeter(TorchFunctionMode):
    """Counts the elements that torch's operations produce. Unlike a time, that count is exact."""

    elements = 0

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.elements += sum(tensor.numel() for tensor in tensors(result))
        return result


def known_growth(task: Task) -> Growth:
    """Return which attributes make the work grow. Call this after the task's first step.

    The cell's first replicate finds them on a separate model, and caches the result.
    """
    if not task.state.changed_attributes():
        return Growth()
    known = Path(tempfile.gettempdir(), "growth.json")  # in the cell's own folder
    if not known.exists():
        known.write_text(codec.dumps(find_growth(build_reference(task.setup, task.device))))
        gc.collect()  # a task is a reference cycle
    return codec.decode(Growth, json.loads(known.read_text()))


def find_growth(eager: Task) -> Growth:
    """Find the fewest attributes to restore for constant work. Others stay, as they may trigger a periodic cost."""
    with eager.running():
        _work(eager)  # lazy initialization in the first call is not growth
        snapshot = eager.state.snapshot(only_counters=True)
        sizes = [snapshot.sizes()]
        try:
            for _ in range(2):
                _work(eager)
                sizes.append(snapshot.sizes())
        except Exception:  # the timed calls will raise it again
            return Growth()
        changed = snapshot.changed()
        longer = {name for name in changed if sizes[0][name] < sizes[1][name] < sizes[2][name]}
        if not changed or _is_steady(eager, snapshot, set()):
            return Growth(left=sorted(longer))
        if calls := _calls_until_growth_stops(eager, snapshot):
            return Growth(ends_after=calls)
        if not _is_steady(eager, snapshot, changed):
            return Growth(left=sorted(longer or changed))
        for name in sorted(changed):
            if _is_steady(eager, snapshot, changed - {name}):
                changed.remove(name)
    return Growth(put_back=sorted(changed), left=sorted(longer - changed))


def _calls_until_growth_stops(eager: Task, snapshot: Snapshot) -> int | None:
    """The calls until the work stops growing, as when a sliding window is full. None if it keeps growing."""
    snapshot.restore()
    work = [0]
    with contextlib.suppress(Exception):  # the model has outgrown a table of positions, say
        while len(work) < MOST_CALLS and sum(work) < MOST_WORK:
            work.append(_work(eager))
            if work[-1] <= work[-2]:
                return len(work)
    return None


def _is_steady(eager: Task, snapshot: Snapshot, put_back: set[str]) -> bool:
    snapshot.restore()
    work = []
    for _ in range(CALLS):
        try:
            work.append(_work(eager))
        except Exception:  # a cache was put back without the attribute that notes its length
            return False
        snapshot.restore(put_back)
    return not work[0] < work[1] < work[2]


def _work(eager: Task) -> int:
    batch = eager.example()
    seed_everything(eager.setup.seed)
    with WorkMeter() as meter:
        eager.forward(batch)
    return meter.elements
