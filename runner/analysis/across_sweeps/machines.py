"""A row for each machine, with its best way. Machines did not take turns, so only clear gaps rank them."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from runner.analysis import ranking
from runner.analysis.accuracy.outputs import distance
from runner.analysis.across_sweeps.comparison import DRIFT, files_that_differ, sameness
from runner.records import settings
from runner.records.axes import is_way
from runner.records.errors import UserError, suggest
from runner.records.grouping import grouped
from runner.records.machines import Disagreement, MachineRow, Machines, SharedWork
from runner.records.results import Cell, Results

OF_THE_MACHINE = ("host", "device", "seed")
AS_A_MACHINE_HAS_THEM = ("threads", "allocator", "python", "environment")  # unless a sweep compares them
SMALLEST_METRIC_GAP = 0.005


@dataclass(frozen=True)
class _Entry:
    """One group on one machine."""

    machine: str
    results: Results
    cells: list[Cell]
    price: float | None = None


def tabulate(sweeps: list[tuple[str, Results]], prices: Mapping[str, float]) -> Machines:
    """Each sweep comes with the user's name for its machine, or with none. `prices` are for an hour, by those names."""
    machines = _named(sweeps)
    entries, known = [], list[str]()
    for name, results in machines.items():
        aliases = [name, *({results.cells[0].setup.host} if len(sweeps) == 1 else ())]
        price, known = next((prices[one] for one in aliases if one in prices), None), known + aliases
        entries += [_Entry(name, results, cells, price) for _, cells in results.by_group()]
    for name in prices.keys() - set(known):
        raise UserError(f"--price names {name}, which is none of these machines. {suggest(name, dict.fromkeys(known))}")
    by_work = grouped((_work_of(entry.cells[0]), entry) for entry in entries)
    titles = _titles({work: own[0].cells[0] for work, own in by_work.items()})
    return Machines([_shared(titles[work], _with_devices(own)) for work, own in by_work.items()])


def _named(sweeps: list[tuple[str, Results]]) -> dict[str, Results]:
    machines, seen = {}, Counter[str]()
    for given, results in sweeps:
        by_host = results.by_host()
        for own in by_host.values():
            name = next((cell.machine for cell in own.cells if cell.environment), own.cells[0].machine)
            if given:
                name = given if len(by_host) == 1 else f"{given}/{name}"
            seen[name] += 1
            machines[name if seen[name] == 1 else f"{name}#{seen[name]}"] = own
    return machines


def _work_of(cell: Cell) -> frozenset[tuple[str, str]]:
    runs = settings.what_runs(cell.setup).items()
    return frozenset((key, value) for key, value in runs if not is_way(key) and key not in OF_THE_MACHINE)


def _titles(firsts: dict[frozenset[tuple[str, str]], Cell]) -> dict[frozenset[tuple[str, str]], str]:
    """The model, and the settings that tell each kind of work from the others."""
    shared = frozenset.intersection(*firsts)
    return {
        work: " ".join(
            [cell.setup.model.title, *(f"{key}={value}" for key, value in sorted(work - shared) if key != "model")]
        )
        for work, cell in firsts.items()
    }


def _with_devices(entries: list[_Entry]) -> list[_Entry]:
    """A machine has several rows if it has done the work on several devices, or with several seeds."""
    counts = Counter(entry.machine for entry in entries)
    return [
        dataclasses.replace(entry, machine=f"{entry.machine} ({entry.cells[0].axes['device']})")
        if counts[entry.machine] > 1
        else entry
        for entry in entries
    ]


def _shared(title: str, entries: list[_Entry]) -> SharedWork:
    first = next((entry for entry in entries if any(cell.facts for cell in entry.cells)), entries[0])
    rows = [dataclasses.replace(_row(entry), other_work=_other_work(entry, first)) for entry in entries]
    measured = [] if any(row.other_work for row in rows) else [row for row in rows if row.rate]
    priced = {row.machine: row.price_per_hour or 0 for row in measured if row.cost_per_million is not None}
    return SharedWork(
        work=title,
        rows=rows,
        fastest=_leaders(measured, dict.fromkeys((row.machine for row in measured), 1.0)),
        cheapest=_leaders([row for row in measured if row.machine in priced], priced),
        disagreements=[*_disagreements(entries)],
    )


def _other_work(entry: _Entry, first: _Entry) -> str | None:
    """What the entry had that the first did not, if that may be another model. A variable or a config can do that."""
    if files := files_that_differ(first.results, entry.results):
        return f"another {files[0]}"
    ours, theirs = (next((cell for cell in one.cells if cell.facts), None) for one in (entry, first))
    if not (ours and ours.facts and theirs and theirs.facts) or ours.setup.seed != theirs.setup.seed:
        return None
    mine, its = ours.facts.fingerprints, theirs.facts.fingerprints
    differing = (kind for kind in mine if kind in its and sameness(mine[kind], its[kind]) == "different")
    return next((f"other {kind}" for kind in differing), None)


def _leaders(rows: list[MachineRow], prices: Mapping[str, float]) -> list[str]:
    """The machine that does the most for its price, and those whose intervals come within a machine's drift of it."""
    if len(rows) < 2:
        return []
    ordered = sorted(rows, key=lambda row: -(row.rate or 0) / prices[row.machine])
    least = (ordered[0].rate_low or 0) / prices[ordered[0].machine] / DRIFT
    return [row.machine for row in ordered if (row.rate_high or math.inf) / prices[row.machine] >= least]


def _row(entry: _Entry) -> MachineRow:
    best = _best_of(entry)
    found = (best or next((cell for cell in entry.cells if cell.environment), entry.cells[0])).environment
    row = MachineRow(
        machine=entry.machine,
        sweep=entry.results.sweep_id,
        hardware=found.get("gpu") or found.get("cpu") or "",
        instructions=found.get("instructions") or found.get("cpu_capability") or "",
        software=f"torch {found['torch_build']}, Python {found['python']}" if "torch_build" in found else "",
        threads=found.get("threads") if found.get("device") == "cpu" else None,
        way=None,
        remarks=[next((cell.reason for cell in entry.cells if cell.reason and cell.status != "skipped"), "no winner")],
        price_per_hour=entry.price,
    )
    if not best or not best.step_ms:
        return row
    low, rate, high = ranking.samples_per_s(best) if best.samples_per_s else ranking.steps_per_s(best)
    search = entry.results.best
    remarks = [] if search else ranking.remarks(best, entry.cells)
    if search and not search.confirmed:
        remarks.append(ranking.NOT_SETTLED)
    if any(cell.crowded_replicates for cell in entry.cells):
        remarks.append("machine busy")
        high = math.inf  # it may be many times faster when it is free
    return dataclasses.replace(
        row,
        way=best.way,
        ways_measured=sum(cell.step_ms is not None for cell in entry.cells),
        remarks=remarks,
        is_settled=ranking.NOT_SETTLED not in remarks,
        batch_size=best.setup.batch_size,
        step_ms=best.step_ms.deciding,
        p99_ms=best.step_ms.p99,
        samples_per_s=best.samples_per_s,
        rate_low=low,
        rate=rate,
        rate_high=high if math.isfinite(high) else None,
        metric_name=best.answers.metric_name,
        metric=best.answers.metric,
        cost_per_million=entry.price / 3600 / best.samples_per_s * 1e6 if entry.price and best.samples_per_s else None,
    )


def _best_of(entry: _Entry) -> Cell | None:
    if search := entry.results.best:
        return next((cell for cell in entry.cells if cell.id == search.cell), None)
    return ranking.best_way([cell for cell in entry.cells if not (cell.does_other_work or cell.unfit)])


def _disagreements(entries: list[_Entry]) -> Iterator[Disagreement]:
    """Hold each way against itself on the first machine that has measured it."""

    def way_of(cell: Cell, results: Results) -> frozenset[tuple[str, str]]:
        left_out = {"host", "device", *(key for key in AS_A_MACHINE_HAS_THEM if key not in results.swept)}
        return frozenset(item for item in settings.what_runs(cell.setup).items() if item[0] not in left_out)

    measured = ((entry, cell) for entry in entries for cell in entry.cells if cell.environment)
    alike = grouped((way_of(cell, entry.results), (entry.machine, cell)) for entry, cell in measured)
    for (other, first), *rest in alike.values():
        for machine, cell in ((name, one) for name, one in rest if name != other):
            apart = distance(first.answers, cell.answers)
            gap = abs((apart.metric or 0) - (apart.original_metric or 0)) if apart else 0
            if apart and (apart.sameness == "different" or gap >= SMALLEST_METRIC_GAP):
                yield Disagreement(cell.way, machine, other, apart)
