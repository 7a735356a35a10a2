"""The order in which `best` tries candidates. It does not cross everything: each stage builds on the leaders so far."""

import itertools
from collections.abc import Callable, Collection, Iterator

from runner.records.grouping import grouped
from runner.records.results import Cell
from runner.records.samples import Facts
from runner.records.setup import AXES
from runner.render.numbers import listed
from runner.search import variations
from runner.search.candidates import Candidates, Changes
from runner.search.race import Race
from runner.search.remedies import SAVING_MEMORY, Remedies
from runner.search.standings import doubt_about_results, lasting_obstacle, obstacle

LARGEST_BATCH = 4096
INT8_LEAD = 1.25  # int8's speedup over the fastest unquantized cell, at which the search ends early
LOOP_LEAD = 1.5  # of a runtime's own loop over torch's, which torch's settings and compilers do not make up
LOOP_OUT_OF_REACH = 4  # over another loop: more than reading weights of a quarter of the size can make up
OUT_OF_REACH = 2.5  # another runtime's speedup over a compiled cell, from which no further compilation is tried
# A model is cast, or autocast, or quantized: doing two of them gains nothing more.
RIVALS = {"dtype": "precision", "quantize": "precision"}

Stage = list[Cell]


class Stages:
    def __init__(self, seeds: list[Cell], candidates: Candidates, race: Race, typed: Collection[str]) -> None:
        self._seeds, self._candidates, self._race, self._typed = seeds, candidates, race, typed
        self._size: Changes = {}  # the batch size at which modes are tried, and the settings that make it fit
        self._remedies = Remedies(candidates, race, typed)
        self._paid: Changes = {}  # the settings that have made a torch mode faster
        self._has_paid: dict[variations.Setting, bool] = {}  # for each setting tried: has it helped in any mode?
        self._offered: set[str] = set()
        self.passed_over: list[str] = []

    def __iter__(self) -> Iterator[Stage]:
        for stage in self._in_order():
            yield [cell for cell in stage if cell.id not in self._offered]
            self._offered |= {cell.id for cell in stage}

    def _in_order(self) -> Iterator[Stage]:
        """Yield the stages, likeliest winners first, so that a time limit or an interrupt costs the least."""
        first = self._seeds[0]
        yield [first]
        self._leave_out_what_cannot_apply()
        if self._work() == "train":
            yield from self._remedies.for_memory(first)
        most_doublings = 1 if first.setup.limit.time_s else None  # the modes must get their share of the time
        yield from itertools.islice(self._batch_sizes(), most_doublings)
        leading = self._candidates.changes(self._able()[0]) if self._able() else {}
        self._size = {key: value for key, value in leading.items() if key in SAVING_MEMORY}
        yield self._at([seed for seed in self._seeds[1:] if seed.setup.mode.is_eager])
        if first.axes["device"] == "cpu" and self._work() == "predict":
            yield from self._own_kernels()
            if lead := self._int8_lead():
                self._pass_over(f"since int8 is {lead:.1f}× ahead of every other way")
            else:
                for phase in self._captures, self._settings, self._compilers:
                    yield from phase()
        elif first.axes["device"] == "cpu" and self._work() == "generate":
            yield from self._own_kernels()
            if lead := self._own_loop_lead():
                self._pass_over(f"since a runtime's own loop is {lead:.1f}× ahead")
            else:
                for phase in self._settings, self._compilers, self._captures:
                    yield from phase()
        else:
            if first.axes["device"] == "mps":  # beside which they run on the CPU, and take less time than a compiler
                yield from self._own_kernels()
            for phase in self._settings, self._compilers, self._own_kernels, self._captures, self._settings:
                yield from phase()
        yield from self._remedies.for_accuracy()
        yield from self._batch_sizes()
        yield from self._instances()

    def _work(self) -> str:
        task, facts = self._seeds[0].setup.task.code, self._facts()
        if task in ("train", "input_grad") or (facts and facts.has_optimizer):
            return "train"
        return "generate" if task == "generate" else "predict"

    def _facts(self) -> Facts | None:
        """What the first working cell has found in the model."""
        return next((cell.facts for cell in self._race.cells if cell.ok), None)

    def _leave_out_what_cannot_apply(self) -> None:
        first, work = self._seeds[0], self._work()
        unable = [seed for seed in self._seeds if work in seed.setup.mode.traits.cannot and "mode" not in self._typed]
        if names := list(dict.fromkeys(seed.setup.mode.name for seed in unable)):
            self.passed_over.append(f"{listed(names, len(names))}, which cannot {work}")
            self._seeds = [seed for seed in self._seeds if seed not in unable]
        if first.setup.limit.allows_loss and variations.emulates_bfloat16(first):
            self.passed_over.append("bfloat16, for which this CPU has no instructions")

    def _own_kernels(self) -> Iterator[Stage]:
        """Try each runtime that has its own kernels, and vary its settings before the next runtime."""
        for seeds in _by_mode([seed for seed in self._seeds if seed.setup.mode.traits.own_kernels]):
            if self._int8_lead() and not variations.lossy(seeds[0]):
                continue
            yield self._at(seeds)
            parents = [cell for cell in self._parents() if cell.setup.mode.code == seeds[0].setup.mode.code]
            mode = seeds[0].setup.mode
            if mode.traits.own_loop and (lead := self._lead_over(parents.__contains__, LOOP_OUT_OF_REACH)):
                self.passed_over.append(f"the settings of {mode.name}, which was {lead:.1f}× behind (mode= tries them)")
            else:
                yield from self._vary(parents)
        yield from self._remedies.for_accuracy()

    def _captures(self) -> Iterator[Stage]:
        """Try TorchScript and the user's own modes; on the model's largest parts if no mode takes all of it."""
        seeds = [seed for seed in self._seeds if not seed.setup.mode.uses_inductor and not seed.setup.mode.is_eager]
        yield self._at([seed for seed in seeds if not seed.setup.mode.compiles])
        yield self._at([seed for seed in seeds if seed.setup.mode.compiles])
        facts = self._facts()
        modes = [cell.setup.mode for cell in self._sound()]
        has_failed = not self._race.left_waiting and all(mode.is_eager or mode.uses_inductor for mode in modes)
        if has_failed and facts and "apply_to" not in self._typed:
            yield [cell for part in facts.largest_parts for cell in self._at(seeds, {"apply_to": part})]

    def _settings(self) -> Iterator[Stage]:
        return self._vary(self._parents())

    def _compilers(self) -> Iterator[Stage]:
        """Try Inductor's modes with the exact settings that have helped so far.

        Inference on the CPU is tried with freezing first: only then does Inductor pack the weights for its kernels.
        """
        for seeds in _by_mode([seed for seed in self._seeds if seed.setup.mode.uses_inductor]):
            if seeds[0].setup.mode.traits.for_short_steps and not self._has_short_compiled_steps(seeds[0]):
                continue
            if not self._lead_over_inductor():
                yield from self._compiled(seeds)
        if lead := self._lead_over_inductor():
            self.passed_over.append(f"more compilations, since the first was {lead:.1f}× behind (mode= tries them)")

    def _lead_over_inductor(self) -> float | None:
        """The leader's speedup over all that Inductor has made, from OUT_OF_REACH on."""
        merits, able = self._merits(), [cell for cell in self._able() if not obstacle(cell)]
        compiled = [merits[cell.id] for cell in self._sound() if cell.setup.mode.uses_inductor]
        if "mode" in self._typed or not (able and compiled) or not able[0].setup.mode.traits.own_kernels:
            return None
        lead = merits[able[0].id] / compiled[0]
        return lead if lead >= OUT_OF_REACH else None

    def _compiled(self, seeds: list[Cell]) -> Iterator[Stage]:
        """Try one of Inductor's modes, and vary its settings. Without freezing only if it fails with that."""
        helpful = {key: value for key, value in self._paid.items() if key != "requires_grad"}
        exact = {key: value for key, value in helpful.items() if key not in AXES or not AXES[key].is_lossy}
        attempts = [exact]
        if seeds[0].axes["device"] == "cpu" and seeds[0].setup.is_inference and "mode.freezing" not in self._typed:
            attempts.insert(0, exact | {"mode.freezing": True})
        for changes in attempts:
            tried = self._at(seeds, changes)
            yield tried
            tried_ids = {cell.id for cell in tried}
            working = [cell for cell in self._sound() if cell.id in tried_ids]
            if not self._lead_over_inductor():
                yield from self._vary(working[:1])
            if working or any(cell in self._race.left_waiting for cell in tried):
                return

    def _parents(self) -> list[Cell]:
        """Return the cells whose settings to vary: the fastest torch mode, and the fastest of each other runtime.

        Each is chosen both with and without the latency and memory limits, since a setting may bring a cell within.
        """
        parents: dict[str, Cell] = {}
        for ranked in self._sound(), self._able():
            by_runtime: dict[str, Cell] = {}
            for cell in ranked:
                mode = cell.setup.mode
                is_varied = bool(self._candidates.changes(cell).keys() - {*SAVING_MEMORY, "apply_to"})
                if not (is_varied or mode.uses_inductor):
                    by_runtime.setdefault(mode.code if mode.traits.own_kernels else "torch", cell)
            parents |= {cell.id: cell for cell in by_runtime.values()}
        return list(parents.values())

    def _vary(self, parents: list[Cell]) -> Iterator[Stage]:
        """Try settings on each parent one at a time, and then combine the settings that made it faster."""
        children = {parent.id: self._children(parent) for parent in parents}
        yield [child for own in children.values() for _, child in own]
        combined = []
        for parent in parents:
            paid = self._what_has_paid(parent, children[parent.id])
            combined += self._candidates.varied(parent, paid)
            if not parent.setup.mode.traits.own_kernels:
                self._paid |= paid
        yield combined

    def _children(self, parent: Cell) -> list[tuple[Changes, Cell]]:
        """The parent under each setting that is worth trying on it, and that the user has not chosen."""
        children = []
        for changes in variations.worth_trying(parent):
            is_taken = any(key in self._typed or _clashes(key, self._candidates.changes(parent)) for key in changes)
            if not (is_taken or self._is_in_vain(parent, changes)):
                children += [(changes, child) for child in self._candidates.varied(parent, changes)]
        return children

    def _what_has_paid(self, parent: Cell, children: list[tuple[Changes, Cell]]) -> Changes:
        """Combine the settings that have beaten the parent, the best first, and note which did."""
        merits = self._merits()
        to_beat = merits.get(parent.id, 0) * (1 + parent.setup.measure.margin)
        gains = [(merits.get(child.id, 0), changes) for changes, child in children]
        paid: Changes = {}
        for merit, changes in sorted(gains, key=lambda gain: -gain[0]):
            if merit > to_beat and not any(_clashes(key, paid) for key in changes):
                paid |= changes
        for changes, _ in children:
            for setting in changes.items():
                self._has_paid[setting] = self._has_paid.get(setting) or setting in paid.items()
        return paid

    def _is_in_vain(self, parent: Cell, changes: Changes) -> bool:
        """Whether to skip a costly CPU compilation, since these settings were tried before and helped in no mode."""
        is_dear = parent.setup.mode.uses_inductor and parent.axes["device"] == "cpu" and not lasting_obstacle(parent)
        return is_dear and not any(self._has_paid.get(setting, True) for setting in changes.items())

    def _int8_lead(self) -> float | None:
        """int8's lead, from INT8_LEAD on. Matrix products are then most of the step, and no exact way speeds them."""
        return self._lead_over(lambda cell: cell.setup.quantize == "none", INT8_LEAD)

    def _own_loop_lead(self) -> float | None:
        return self._lead_over(lambda cell: not cell.setup.mode.traits.own_loop, LOOP_LEAD)

    def _lead_over(self, is_rival: Callable[[Cell], bool], least: float) -> float | None:
        """The leader's speedup over the fastest rival, from `least` on. None if the user has named the modes."""
        merits, able = self._merits(), [cell for cell in self._sound() if not obstacle(cell)]
        rivals = [merits[cell.id] for cell in self._sound() if is_rival(cell)]
        if "mode" in self._typed or not (able and rivals) or merits[able[0].id] < least * rivals[0]:
            return None
        return merits[able[0].id] / rivals[0]

    def _pass_over(self, why: str) -> None:
        tried = {cell.setup.mode.code for cell in (*self._race.cells, *self._race.left_waiting)}
        left = list(dict.fromkeys(seed.setup.mode.name for seed in self._seeds if seed.setup.mode.code not in tried))
        self.passed_over.append(", ".join([*left, "torch's own settings", f"{why} (naming them in mode= tries them)"]))

    def _batch_sizes(self) -> Iterator[Stage]:
        """Double the leader's batch for as long as that pays. If nothing is within the limits, halve it."""
        if self._seeds[0].setup.goal != "throughput" or "batch_size" in self._typed:
            return
        while True:
            able = self._able()
            working = able or sorted(self._sound(), key=lambda cell: cell.setup.batch_size)
            if not (working and working[0].facts and working[0].facts.batch_size_used):
                return
            leader = working[0]
            size, before = leader.setup.batch_size, self._merits()[leader.id]
            other_sizes = [2 * size, 4 * size] if able else [size // 2]
            stage = []
            for other_size in other_sizes:
                if 1 <= other_size <= LARGEST_BATCH:
                    stage += self._candidates.varied(leader, {"batch_size": other_size})
            if not stage:
                return
            yield stage
            after = max((self._merits()[cell.id] for cell in self._able()), default=0)
            if able and after < before * (1 + leader.setup.measure.margin):
                return

    def _instances(self) -> Iterator[Stage]:
        """Try copies of the leader that share the cores: at its batch size, and at a smaller one of equal latency."""
        first, ranked = self._seeds[0], self._able() or self._sound()
        is_wanted = first.setup.goal == "throughput" and first.setup.is_inference and "instances" not in self._typed
        if not (is_wanted and ranked and first.axes["device"] == "cpu"):
            return
        leader, cores = ranked[0], self._candidates.cores(first)
        size = leader.setup.batch_size
        fewest_threads = leader.axes["threads"] if "threads" in self._typed else 1
        stage = []
        for count in variations.instance_counts(cores // fewest_threads):
            shared = {"instances": count}
            if "threads" not in self._typed:
                shared["threads"] = cores // count
            stage += self._candidates.varied(leader, shared)
            if size > 1 and "batch_size" not in self._typed:
                stage += self._candidates.varied(leader, shared | {"batch_size": max(1, size // count)})
        yield stage
        if self._able() and self._able()[0].setup.instances > 1:
            yield from self._batch_sizes()

    def _has_short_compiled_steps(self, seed: Cell) -> bool:
        if "mode" in self._typed:
            return True
        if not self._seeds[0].setup.is_inference:
            return False
        if any(cell.setup.mode.uses_inductor and variations.has_short_steps(cell) for cell in self._race.cells):
            return True
        self.passed_over.append(f"{seed.setup.mode.name}, which runs compile's kernels and gains only on short steps")
        return False

    def _at(self, seeds: list[Cell], changes: Changes | None = None) -> Stage:
        """The seeds with these changes, at the batch size that leads."""
        changes = self._size | (changes or {})
        if not changes:
            return seeds
        return [cell for seed in seeds for cell in self._candidates.varied(seed, changes)]

    def _merits(self) -> dict[str, float]:
        """Return, by id, the merit of each cell with acceptable results, even if over a latency or memory limit."""
        working = [cell for cell in self._race.cells if cell.ok]
        return {cell.id: cell.merit(working[0]) for cell in working if not doubt_about_results(cell)}

    def _sound(self) -> list[Cell]:
        """Return the cells with acceptable results, fastest first."""
        merits = self._merits()
        return sorted((cell for cell in self._race.cells if cell.id in merits), key=lambda cell: -merits[cell.id])

    def _able(self) -> list[Cell]:
        """Return the sound cells that also keep to the latency and memory limits so far."""
        return [cell for cell in self._sound() if not lasting_obstacle(cell)]


def _by_mode(seeds: list[Cell]) -> list[list[Cell]]:
    return list(grouped((seed.setup.mode.code, seed) for seed in seeds).values())


def _clashes(key: str, changes: Changes) -> bool:
    return RIVALS.get(key, key) in {RIVALS.get(other, other) for other in changes}
