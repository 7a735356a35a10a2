"""The order in which `best` tries candidates. It does not cross everything: each stage builds on the leaders so far."""

from collections.abc import Collection, Iterator

from runner.records.grouping import grouped
from runner.records.results import Cell
from runner.records.setup import AXES
from runner.search import variations
from runner.search.candidates import Candidates, Changes
from runner.search.race import Race
from runner.search.standings import obstacle

LARGEST_BATCH = 4096
INT8_LEAD = 1.5  # over the fastest way without it
# A model is cast, or autocast, or quantized: doing two of them gains nothing more.
RIVALS = {"dtype": "precision", "quantize": "precision"}

Stage = list[Cell]


class Stages:
    def __init__(self, seeds: list[Cell], candidates: Candidates, race: Race, typed: Collection[str]) -> None:
        self._seeds, self._candidates, self._race, self._typed = seeds, candidates, race, typed
        self._paid: Changes = {}  # what has made a torch mode faster
        self._has_paid: dict[variations.Setting, bool] = {}  # in any mode
        self.passed_over: list[str] = []

    def __iter__(self) -> Iterator[Stage]:
        """The cheap ones come first, so that a time limit or an interrupt costs the least."""
        first, *others = self._seeds
        yield [first]
        yield from self._batch_sizes()
        size = self._batch_size()
        yield self._at([seed for seed in others if not seed.setup.mode.compiles], size)
        compiling = [seed for seed in others if seed.setup.mode.compiles]
        yield self._at([seed for seed in compiling if not seed.setup.mode.uses_inductor], size)
        yield self._on_parts([seed for seed in others if not seed.setup.mode.uses_inductor], size)
        modes = ((cell.setup.mode, cell) for cell in self._ranked() if not cell.setup.mode.uses_inductor)
        leaders = grouped((mode.traits.own_kernels and mode.code, cell) for mode, cell in modes)
        parents = [cells[0] for cells in leaders.values()]
        if first.setup.limit.allows_loss and variations.emulates_bfloat16(first):
            self.passed_over.append("bfloat16, for which this CPU has no instructions")
        if first.setup.limit.allows_loss and first.axes["device"] == "cpu":  # their int8 may settle it
            yield from self._vary([cell for cell in parents if cell.setup.mode.traits.own_kernels])
        if not self._is_settled_by_int8():
            yield from self._vary(parents)
            for seeds in grouped((s.setup.mode.code, s) for s in self._seeds if s.setup.mode.uses_inductor).values():
                if not seeds[0].setup.mode.traits.for_short_steps or self._has_short_compiled_steps(seeds[0]):
                    yield from self._compile(seeds, size)
        yield from self._batch_sizes()

    def _is_settled_by_int8(self) -> bool:
        """Where int8 gains so much, matrix products are most of the step, and no compiler makes those faster."""
        merits, able = self._merits(), [cell for cell in self._ranked() if not obstacle(cell)]
        in_floats = [merits[cell.id] for cell in self._ranked() if cell.setup.quantize == "none"]
        if "mode" in self._typed or not (able and in_floats) or merits[able[0].id] < INT8_LEAD * in_floats[0]:
            return False
        lead = f"{merits[able[0].id] / in_floats[0]:.1f}"
        why = f"since int8 is {lead}× ahead of every other way (mode=eager,onnx,compile tries them)"
        self.passed_over.append(f"compile and torch's own settings, {why}")
        return True

    def _on_parts(self, seeds: list[Cell], size: Changes) -> Stage:
        """If no mode has captured the whole model, those that failed get its largest parts, one at a time."""
        facts = next((cell.facts for cell in self._race.cells if cell.ok), None)
        if "apply_to" in self._typed or not facts or any(not cell.setup.mode.is_eager for cell in self._ranked()):
            return []
        capturing = [seed for seed in seeds if not seed.setup.mode.is_eager]
        return [cell for part in facts.largest_parts for cell in self._at(capturing, size | {"apply_to": part})]

    def _vary(self, parents: list[Cell]) -> Iterator[Stage]:
        """One setting at a time, and then together those that have paid."""
        children = [
            (parent, changes, child)
            for parent in parents
            for changes in variations.worth_trying(parent)
            if not any(key in self._typed or _clashes(key, self._candidates.changes(parent)) for key in changes)
            if not self._is_in_vain(parent, changes)
            for child in self._candidates.varied(parent, changes)
        ]
        yield [child for *_, child in children]
        merits, combined = self._merits(), []
        for parent in parents:
            least = merits.get(parent.id, 0) * (1 + parent.setup.measure.margin)
            gains = [(merits.get(child.id, 0), changes) for own, changes, child in children if own is parent]
            paid: Changes = {}
            for merit, changes in sorted(gains, key=lambda gain: -gain[0]):
                if merit > least and not any(_clashes(key, paid) for key in changes):
                    paid |= changes
            for setting in (setting for _, changes in gains for setting in changes.items()):
                self._has_paid[setting] = self._has_paid.get(setting) or setting in paid.items()
            combined += self._candidates.varied(parent, paid)
            if not parent.setup.mode.traits.own_kernels:
                self._paid |= paid
        yield combined

    def _is_in_vain(self, parent: Cell, changes: Changes) -> bool:
        """A compilation for the CPU is too dear for a setting that has been tried, and has paid in no other mode."""
        is_dear = parent.setup.mode.uses_inductor and parent.axes["device"] == "cpu"
        return is_dear and not any(self._has_paid.get(setting, True) for setting in changes.items())

    def _compile(self, seeds: list[Cell], size: Changes) -> Iterator[Stage]:
        """With what has paid so far. On the CPU, Inductor packs the weights for its kernels only if it may freeze."""
        paid = {key: value for key, value in self._paid.items() if key != "requires_grad"} | size
        exact = {key: value for key, value in paid.items() if key not in AXES or not AXES[key].is_lossy}
        is_on_cpu = seeds[0].axes["device"] == "cpu"
        freezes = is_on_cpu and seeds[0].setup.is_inference and "mode.freezing" not in self._typed
        for freezing in [{"mode.freezing": True}] * freezes + [{}]:
            yield (tried := self._at(seeds, exact | freezing))
            if parent := next((cell for cell in self._ranked() if cell.id in {one.id for one in tried}), None):
                yield from self._vary([parent])
                return

    def _batch_sizes(self) -> Iterator[Stage]:
        """Double the leader's batch for as long as that pays. If nothing is within the limits, halve it."""
        if self._seeds[0].setup.goal != "throughput" or "batch_size" in self._typed:
            return
        while working := self._ranked() or [cell for cell in self._race.cells if cell.ok][-1:]:
            leader = working[0]
            size = leader.setup.batch_size
            sizes = [2 * size, 4 * size] if self._ranked() else [size // 2]
            possible = [
                one for one in sizes if 1 <= one <= LARGEST_BATCH and leader.facts and leader.facts.batch_size_used
            ]
            if not (
                stage := [cell for one in possible for cell in self._candidates.varied(leader, {"batch_size": one})]
            ):
                return
            before = self._merits().get(leader.id, 0)
            yield stage
            if max(self._merits().values(), default=1) < before * (1 + leader.setup.measure.margin):
                return

    def _batch_size(self) -> Changes:
        changes = self._candidates.changes(self._ranked()[0]) if self._ranked() else {}
        return {key: value for key, value in changes.items() if key == "batch_size"}

    def _has_short_compiled_steps(self, seed: Cell) -> bool:
        if "mode" in self._typed:
            return True
        if not self._seeds[0].setup.is_inference or self._seeds[0].setup.task.code == "generate":
            return False
        if any(cell.setup.mode.uses_inductor and variations.has_short_steps(cell) for cell in self._race.cells):
            return True
        self.passed_over.append(f"{seed.setup.mode.name}, which runs compile's kernels and gains only on short steps")
        return False

    def _at(self, seeds: list[Cell], changes: Changes) -> Stage:
        if changes:
            return [cell for seed in seeds for cell in self._candidates.varied(seed, changes)]
        return [seed for seed in seeds if seed.id not in {cell.id for cell in self._race.cells}]

    def _merits(self) -> dict[str, float]:
        """Of the cells that may still win."""
        working = [cell for cell in self._race.cells if cell.ok]
        return {cell.id: cell.merit(working[0]) for cell in working if not obstacle(cell, is_final=False)}

    def _ranked(self) -> list[Cell]:
        merits = self._merits()
        return sorted((cell for cell in self._race.cells if cell.id in merits), key=lambda cell: -merits[cell.id])


def _clashes(key: str, changes: Changes) -> bool:
    return RIVALS.get(key, key) in {RIVALS.get(other, other) for other in changes}
