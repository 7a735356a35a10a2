"""Variations that may bring a candidate within a limit, if it needs too much memory or loses too much accuracy."""

from collections.abc import Collection, Iterator

from runner.analysis import blame
from runner.records.results import Cell
from runner.search.candidates import Candidates, Changes
from runner.search.race import Race
from runner.search.standings import OVER_MEMORY, obstacle

SAVING_MEMORY = ("checkpointing", "batch_size", "task.accumulate")
MORE_SPARED = 3  # times as many modules, in a second try


class Remedies:
    def __init__(self, candidates: Candidates, race: Race, typed: Collection[str]) -> None:
        self._candidates, self._race, self._typed = candidates, race, typed
        self._blamed: set[str] = set()

    def for_memory(self, first: Cell) -> Iterator[list[Cell]]:
        """If training needs too much memory, try checkpointing, then smaller micro-batches; if neither fits, both."""
        measured = self._measured(first)
        if not (first.setup.limit.memory_mb and measured) or not (measured.status == "oom" or _is_too_large(measured)):
            return
        has_blocks = "checkpointing" not in self._typed and (not measured.facts or measured.facts.blocks)
        recomputing: list[Changes] = [{"checkpointing": "blocks"}] * bool(has_blocks)
        splits = list(_micro_batches(measured))
        has_fitted = False
        for ladder in recomputing, splits, [both | split for both in recomputing for split in splits]:
            for changes in [] if has_fitted and ladder is not splits else ladder:
                yield (stage := self._candidates.varied(first, changes))
                tried = [cell for cell in map(self._measured, stage) if cell]
                if not any(cell.status == "oom" or _is_too_large(cell) for cell in tried):
                    has_fitted |= any(cell.ok for cell in tried)
                    break

    def for_accuracy(self) -> Iterator[list[Cell]]:
        """If the fastest candidate of all has missed the limit on its results, keep its worst modules in float."""
        missed = self._race.fastest_to_miss_its_limit()
        if not missed or missed.id in self._blamed or missed.setup.keep_float or not missed.setup.has_lossy_layers:
            return
        self._blamed.add(missed.id)
        if not blame.can_spare(missed := self._race.with_layer_errors(missed)):
            return
        few = blame.to_spare(missed)
        more = blame.to_spare(missed, min(MORE_SPARED * len(few), len(missed.layer_errors) // 2))
        for names in [few, *[more] * (len(more) > len(few))]:
            yield (stage := self._candidates.varied(missed, {"keep_float": names if names[1:] else names[0]}))
            if not any(cell and cell.status == "wrong" for cell in map(self._measured, stage)):
                return

    def _measured(self, planned: Cell) -> Cell | None:
        return next((cell for cell in self._race.cells if cell.id == planned.id), None)


def _is_too_large(cell: Cell) -> bool:
    return cell.ok and obstacle(cell, is_final=False) == OVER_MEMORY


def _micro_batches(cell: Cell) -> Iterator[Changes]:
    """Yield micro-batch sizes, each at most half the last, with the accumulation that keeps a step's rows the same."""
    setup, facts = cell.setup, cell.facts
    if setup.task.code != "train" or setup.goal != "latency" or (facts and not facts.batch_size_used):
        return
    rows, last = setup.batch_size * setup.task.options.get("accumulate", 1), setup.batch_size
    for size in range(last // 2, 1 if not facts or facts.has_batch_norm else 0, -1):
        if rows % size == 0 and 2 * size <= last:
            yield {"batch_size": (last := size), "task.accumulate": rows // size}
