"""Adding up a loss over the inputs of a generator, each of which counts by its tokens or words."""

import math
from collections.abc import Iterator

from runner.masking.texts import masked
from runner.records.samples import ADDED_ROWS, SideBySide
from runner.worker import stages
from runner.worker.check import evaluation
from runner.worker.check.looks import SURE
from runner.worker.data.source import Batch
from runner.worker.data.user_data import GENERATED_ROWS, evaluated_rows
from runner.worker.tasks.generate import Generate

EXAMPLES, LONGEST_EXAMPLE = 3, 200  # characters
RESOLVING = 2.1  # standard errors: a little more than the interval's reach


class Tally:
    def __init__(self, is_count: bool, is_baseline: bool) -> None:
        self._is_baseline = is_baseline
        self.losses: list[float] = []
        self.sizes: list[int] = []
        self._added = ADDED_ROWS * is_count

    def add(self, loss: float, size: int) -> None:
        self.losses.append(loss)
        self.sizes.append(size)

    @property
    def size(self) -> int:
        return max(1, sum(self.sizes))

    @property
    def mean(self) -> float:
        return sum(self.losses) / self.size

    @property
    def squares(self) -> float:
        mean = self.mean
        return sum((loss - mean * size) ** 2 for loss, size in zip(self.losses, self.sizes, strict=True))

    @property
    def _error(self) -> float:
        return math.sqrt(self.squares + self._added) / self.size

    def is_enough(self, task: Generate) -> bool:
        """Whether it has the usual number of rows, and an interval that is narrow enough for the limit."""
        if task.setup.model.options.get("eval_rows") or len(self.losses) < GENERATED_ROWS:
            return False
        return RESOLVING * self._error <= (task.setup.limit.on_metric or math.inf)

    def rules_out_the_limit(self, task: Generate, fewest_rows: int) -> bool:
        """Only a search ends early, and only on a sample in random order. Its baseline is not evaluated again."""
        setup, rows = task.setup, len(self.losses)
        may_end = setup.as_shipped and setup.model.options.get("dataset") and setup.limit.on_metric is not None
        if self._is_baseline or not (may_end and fewest_rows <= rows < evaluation.expected_rows(task)):
            return False
        return self.mean - SURE * self._error > (setup.limit.on_metric or 0)

    def examples(self) -> list[int]:
        """The row that loses most, and the first others."""
        rows = range(len(self.losses))
        worst = max(rows, key=lambda row: self.losses[row] / max(1, self.sizes[row]))
        return list(dict.fromkeys([worst, *rows]))[:EXAMPLES]


def evaluated_batches(task: Generate, is_fixed: bool) -> Iterator[Batch]:
    done, most = 0, evaluation.expected_rows(task)
    for _, batch in evaluation.evaluation_set(task, is_fixed):
        if done >= evaluated_rows(task.setup):
            return
        stages.announce("evaluating", f"{done:,} of {most:,} rows")
        done += task.rows_of(batch)
        yield batch


def side_by_side(prompt: str, baseline: str, answer: str) -> SideBySide:
    """Masked before they are cut, since half a secret would not be recognized."""
    prompt, baseline, answer = (" ".join(masked(text).split()) for text in (prompt, baseline, answer))
    return SideBySide(prompt[-LONGEST_EXAMPLE:], baseline[:LONGEST_EXAMPLE], answer[:LONGEST_EXAMPLE])
