"""Variations that may bring a candidate within a limit, if it needs too much memory or loses too much accuracy."""

from collections.abc import Collection, Generator, Iterator

from runner.analysis.explanation import blame
from runner.records.results import Cell
from runner.search.candidates import Candidates, Changes
from runner.search.race import Race
from runner.search.standings import lasting_obstacle

SAVING_MEMORY = ("checkpointing", "batch_size", "task.accumulate")
MORE_SPARED = 3  # times as many modules, in a second try


class Remedies:
    def __init__(self, candidates: Candidates, race: Race, typed: Collection[str]) -> None:
        self._candidates, self._race, self._typed = candidates, race, typed
        self._blamed: set[str] = set()

    def for_memory(self, first: Cell) -> Iterator[list[Cell]]:
        """If training needs too much memory, try checkpointing, then smaller micro-batches; if neither fits, both."""
        measured = self._measured(first)
        if not (first.setup.limit.memory_mb and measured and _is_too_large(measured)):
            return
        recomputing: list[Changes] = []
        if "checkpointing" not in self._typed and (not measured.facts or measured.facts.blocks):
            recomputing.append({"checkpointing": "blocks"})
        splits = list(_micro_batches(measured))
        fits_by_recomputing = yield from self._until_one_fits(first, recomputing)
        fits_by_splitting = yield from self._until_one_fits(first, splits)
        if not (fits_by_recomputing or fits_by_splitting):
            yield from self._until_one_fits(first, [changes | split for changes in recomputing for split in splits])

    def _until_one_fits(self, first: Cell, ladder: list[Changes]) -> Generator[list[Cell], None, bool]:
        """Yield a stage for each of the changes, until one is not too large. Return whether that one works."""
        for changes in ladder:
            stage = self._candidates.varied(first, changes)
            yield stage
            tried = [cell for cell in map(self._measured, stage) if cell]
            if not any(map(_is_too_large, tried)):
                return any(cell.ok for cell in tried)
        return False

    def for_accuracy(self) -> Iterator[list[Cell]]:
        """If the fastest candidate of all has missed the limit on its results, keep its worst modules in float."""
        missed = self._race.fastest_to_miss_its_limit()
        if not missed or missed.id in self._blamed or missed.setup.keep_float or not missed.setup.has_lossy_layers:
            return
        if missed.setup.mode.traits.own_loop:  # its converter takes the whole model
            return
        self._blamed.add(missed.id)
        missed = self._race.with_layer_errors(missed)
        if not blame.can_spare(missed):
            return
        few = blame.to_spare(missed)
        more = blame.to_spare(missed, min(MORE_SPARED * len(few), len(missed.layer_errors) // 2))
        tries = [few, more] if len(more) > len(few) else [few]
        for names in tries:
            stage = self._candidates.varied(missed, {"keep_float": names if len(names) > 1 else names[0]})
            yield stage
            if not any(cell and cell.status == "wrong" for cell in map(self._measured, stage)):
                return

    def _measured(self, planned: Cell) -> Cell | None:
        return next((cell for cell in self._race.cells if cell.id == planned.id), None)


def _is_too_large(cell: Cell) -> bool:
    return cell.status == "oom" or (cell.ok and lasting_obstacle(cell) == "over_memory_limit")


def _micro_batches(cell: Cell) -> Iterator[Changes]:
    """Yield micro-batch sizes, each at most half the last, with the accumulation that keeps a step's rows the same."""
    setup, facts = cell.setup, cell.facts
    if setup.task.code != "train" or setup.goal != "latency" or (facts and not facts.batch_size_used):
        return
    rows, last = setup.batch_size * setup.task.options.get("accumulate", 1), setup.batch_size
    smallest = 2 if not facts or facts.has_batch_norm else 1  # BatchNorm cannot train on one row
    for size in reversed(range(smallest, last // 2 + 1)):
        if rows % size == 0 and 2 * size <= last:
            last = size
            yield {"batch_size": size, "task.accumulate": rows // size}
