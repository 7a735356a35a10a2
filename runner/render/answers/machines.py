"""The table of machines, with its answer."""

import re

from runner.analysis.across_sweeps.comparison import DRIFT
from runner.records.grouping import grouped
from runner.records.machines import Disagreement, MachineRow, Machines, SharedWork
from runner.render.answers import outputs
from runner.render.numbers import counted, figure, listed
from runner.render.sweep import evaluation
from runner.render.sweep.blocks import Block, Line, Table

NOT_PAIRED = "Times from different machines are not paired, so a gap of under 10% between them says little."
OF_A_COST = "A cost is that of a million samples, on a machine that runs nothing but that way."
MOST_SENTENCES = 2
# Each of these stands for those before it in its row, which every CPU that has it has too.
IMPLIED = (("x86_64", "avx2", "avx512f", "avx512_vnni"), ("avx_vnni", "avx512_vnni"))


def blocks(machines: Machines) -> list[Block]:
    found: list[Block] = []
    for work in machines.works:
        title = [Line("title", work.work)] if len(machines.works) > 1 else []
        found.append([*title, Line("answer", answer(work))])
        found += [_table(work)] if any(row.way for row in work.rows) else []
        found.append(_findings(work))
    rows = {row.machine: row for work in machines.works for row in work.rows if row.hardware}.values()
    described = [[row.machine, _hardware(row), row.software] for row in rows]
    found += [Table(["machine", "hardware", "software"], described, (0, 1, 2))] if described else []
    found.append(_closing(machines))
    return [block for block in found if block]


def answer(work: SharedWork) -> str:
    measured = [row for row in work.rows if row.way]
    if not measured:
        return "Nothing was measured."
    if len(measured) == 1:
        return f"Only {measured[0].machine} has measured this; its best way is {measured[0].way}."
    if odd := next((row for row in measured if row.other_work), None):
        first = measured[0].machine
        return f"They are not ranked: {odd.machine} had {odd.other_work} than {first}, and may have done other work."
    rates = {row.machine: row.rate for row in measured if row.rate}
    costs = {row.machine: row.cost_per_million for row in measured if row.cost_per_million}
    among = " of those with a price" if len(costs) < len(measured) else ""
    clauses = [
        *_ranked(costs, work.cheapest, f"cheapest{among}", "cost about the same"),
        *_ranked(rates, work.fastest, "fastest", "are about as fast"),
        *([_ways(measured)] if any(row.ways_measured > 1 for row in measured) else []),
        *map(_disagreement, work.disagreements[:MOST_SENTENCES]),
    ]
    return re.sub("^it ", "It ", "; ".join(clauses)) + "."  # a machine's name keeps its case


def _ranked(figures: dict[str, float], leaders: list[str], superlative: str, alike: str) -> list[str]:
    if len(leaders) < 2:
        return [f"{name} is {superlative}" for name in leaders]
    theirs = [figures[name] for name in leaders]
    if max(theirs) / min(theirs) > DRIFT:  # only wide intervals keep them together
        return [f"it is not settled which of {listed(leaders, 4)} is {superlative}"]
    return [f"{listed(leaders, 4)} {alike}" + (", and lead" if len(leaders) < len(figures) else "")]


def _ways(rows: list[MachineRow]) -> str:
    def verb(own: list[MachineRow]) -> str:
        caution = " (its results differ)" if any("results differ" in row.remarks for row in own) else ""
        return f"{own[0].way}{caution} {'wins' if all(row.is_settled for row in own) else 'is not clearly beaten'}"

    by_way = grouped((row.way, row) for row in rows)
    if len(by_way) == 1:
        return f"{verb(rows)} {'everywhere' if all(row.is_settled for row in rows) else 'anywhere'}"
    return ", ".join(f"{verb(own)} on {listed([row.machine for row in own])}" for own in by_way.values())


def _disagreement(one: Disagreement) -> str:
    name, gap = one.outputs.metric_name or "", (one.outputs.original_metric or 0) - (one.outputs.metric or 0)
    if abs(gap) < 0.0005:
        return f"{one.way} gives other outputs on {one.machine} than on {one.other}"
    worse, better = (one.machine, one.other) if gap > 0 else (one.other, one.machine)
    size = f"{100 * abs(gap):.1f} points" if name in evaluation.SHARES else f"{abs(gap):.2g}"
    return f"{one.way} loses {size} more of its {evaluation.NAMES.get(name, name)} on {worse} than on {better}"


def _table(work: SharedWork) -> Table:
    rows = [row for row in work.rows if row.way]
    columns = {
        "machine": [row.machine for row in rows],
        "best way": [" ".join([str(row.way), *(f"({remark})" for remark in row.remarks)]) for row in rows],
        "step ms": [figure(row.step_ms) for row in rows],
        "samples/s": [figure(row.samples_per_s) for row in rows],
        "p99": [figure(row.p99_ms) for row in rows],
    }
    names = {row.metric_name for row in rows} - {None}
    if names:
        header = evaluation.NAMES.get(str(*names), str(*names)) if len(names) == 1 else "metric"
        columns[header] = [_metric(row, is_named=len(names) > 1) for row in rows]
    bars = {"samples/s" if rows[0].samples_per_s else "steps/s": [row.rate or 0 for row in rows]}
    minor = [4]
    if any(row.cost_per_million for row in rows):
        columns["cost of a million"] = [figure(row.cost_per_million) for row in rows]
        bars, minor = {"cost": [row.cost_per_million or 0 for row in rows]}, [3, 4]
    return Table([*columns], [*map(list, zip(*columns.values(), strict=True))], (0, 1), minor=(*minor,), bars=bars)


def _metric(row: MachineRow, is_named: bool) -> str:
    if row.metric is None or row.metric_name is None:
        return "-"
    value = evaluation.formatted(row.metric_name, row.metric)
    return f"{row.metric_name} {value}" if is_named else value


def _findings(work: SharedWork) -> list[Line]:
    lacking = [
        f"{row.machine} has no result: {row.remarks[0].removeprefix(row.machine + ': ')}"
        for row in work.rows
        if not row.way
    ]
    differing = [
        f"{one.way} on {one.machine}, against {one.other}: {outputs.difference(one.outputs)}."
        for one in work.disagreements
        if one.outputs.sameness == "different"
    ]
    return [*(Line("problem", text) for text in lacking), *(Line("finding", text) for text in differing)]


def _hardware(row: MachineRow) -> str:
    present = row.instructions.split()
    implied = {name for chain in IMPLIED for at, name in enumerate(chain) if set(chain[at + 1 :]) & set(present)}
    instructions = " ".join(name for name in present if name not in implied)
    if row.threads is None:
        return row.hardware
    return f"{row.hardware} ({instructions}), {counted(row.threads, 'thread')}"


def _closing(machines: Machines) -> list[Line]:
    rows = [row for work in machines.works for row in work.rows]
    lines = []
    if len(machines.works) > 1 and all(len(work.rows) == 1 for work in machines.works):
        lines.append(Line("finding", "No two machines have done the same work, so they are not ranked."))
    if any(row.price_per_hour and row.way and not row.samples_per_s for row in rows):
        lines.append(Line("finding", "A step has no known number of samples, so it has no cost."))
    costs = [OF_A_COST] if any(row.cost_per_million for row in rows) else []
    return [*lines, Line("note", " ".join([NOT_PAIRED, *costs]))]
