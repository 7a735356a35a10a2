"""Work that a script hands to a pool faster than that does it. Steps then look short, and the script waits later."""

from concurrent.futures import process, thread

from runner.records.errors import CellError

FEWEST_WAITING, LEAST_FOR_EACH_STEP = 8, 0.2


class Backlog:
    def __init__(self) -> None:
        self._waiting: dict[int, int] = {}  # by the steps that had been taken

    def note(self, steps: int) -> None:
        of_threads = sum(queue.qsize() for queue in set(thread._threads_queues.values()))
        self._waiting[steps] = of_threads + sum(len(one.pending_work_items) for one in process._threads_wakeups)

    def refuse_growth(self) -> None:
        counts = list(self._waiting.values())
        if len(set(counts)) < 3 or counts != sorted(counts):  # a burst of prefetching rises once, and then falls
            return
        first, last = min(self._waiting), max(self._waiting)
        growth = self._waiting[last] - self._waiting[first]
        if growth >= max(FEWEST_WAITING, LEAST_FOR_EACH_STEP * (last - first)):
            raise CellError(
                "unsupported",
                f"it hands work to a pool faster than that does it: {self._waiting[last]} tasks wait after {last} "
                "steps, so its steps hide time that it will spend later. Bound that queue, or time the whole script",
            )
