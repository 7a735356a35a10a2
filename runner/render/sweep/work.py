"""Is there more to gain? A step's arithmetic against the ceiling, what limits it, and the sweep to try next."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from runner.analysis import ranking
from runner.records.applicability import takes
from runner.records.axes import applies
from runner.records.explanation import OUTSIDE_OPERATORS, Work
from runner.records.results import Cell, Results
from runner.records.samples import DATA
from runner.records.workloads import kind_of
from runner.render.numbers import counted, duration, figure, listed
from runner.render.sweep import command_lines, functions
from runner.render.sweep.blocks import Block, Line, Table
from runner.shipped import searched_modes

NEAR_THE_CEILING = 0.6
LIMITS = {"memory": "memory traffic", "unknown": "-"}
# Each runtime has its own names. The first pattern that an operator's name has gives its kind.
KINDS = {
    "generated code": r"generated|compiled|triton|graph_\d",
    "outside operators": r"outside|^optimizer\.|^autograd::|backward\d$",
    "convolution": r"conv(?!ert)",
    "attention": r"attention|scaled_?dot|(?<!log)(?<!log_)softmax",
    "matrix product": r"matmul|gemm|mm$|linear(?!add)|fullyconnected|mv$",
    "normalization": r"norm(?!al_?$)|mvn",
    "pooling": r"pool",
    "copy or conversion": r"copy|reorder|transpose|concat|::cat|convert|cast|quantize|clone",
    "other": "",
}


def blocks(results: Results, cells: list[Cell]) -> list[Block]:
    uncounted = [
        Line("note", f"{cell.way}: its FLOPs could not be counted: {cell.no_work}.") for cell in cells if cell.no_work
    ]
    if not (known := [(cell, cell.work) for cell in cells if cell.work]):
        return [uncounted]
    leader = next((pair for pair in known if pair[0] is ranking.likeliest_way(cells)), known[0])
    told = [leader] if leader is known[0] else [known[0], leader]
    sentences = [
        *(Line("finding", f"{cell.way}: {_why(cell, work)}") for cell, work in told),
        *_advice(results, *leader),
    ]
    return [_table(known), [*sentences, *_caveats(known), *uncounted]]


def operators_by_kind(cells: list[Cell]) -> list[Table]:
    """Tabulate the cells' time by kind of operator, since their runtimes name the operators differently."""
    sums = {cell.way: _by_kind(cell) for cell in cells if cell.operators and cell.setup.explain}
    kinds = [kind for kind in KINDS if any(times[kind] for times in sums.values())]
    rows = [[kind, *(figure(times[kind] or None) for times in sums.values())] for kind in kinds]
    rows.append(["all", *(figure(times.total()) for times in sums.values())])
    caption = "Milliseconds by kind of operator, under each runtime's profiler, which slows the short ones."
    return [Table(["kind", *sums], rows, caption=caption)] if len(sums) > 1 else []


def _by_kind(cell: Cell) -> Counter[str]:
    sums: Counter[str] = Counter()
    for operator in cell.operators:
        kind = next(kind for kind, pattern in KINDS.items() if re.search(pattern, operator.name.lower()))
        sums[kind] += operator.own_ms  # type: ignore[assignment]
    return sums


def _table(known: list[tuple[Cell, Work]]) -> Table:
    rows = [
        [
            cell.way,
            *(figure(value and value / 1e9) for value in (work.flops, work.flops_per_s, work.ceiling_flops_per_s)),
            "-" if work.share_of_ceiling is None else f"{work.share_of_ceiling:.0%}",
            LIMITS.get(work.bottleneck, work.bottleneck),
        ]
        for cell, work in known
    ]
    kernels, rounds = list(dict.fromkeys(w.ceiling for _, w in known if w.ceiling)), min(w.rounds for _, w in known)
    caption = "FLOPs are those of matrix products, convolutions and attention, counted in eager."
    if kernels:
        caption += f" The ceiling is this machine's rate on large {listed(kernels, 6)}, measured "
        caption += f"{counted(rounds, 'time')} between the cells' steps."
    bars = {"share of the ceiling": [work.share_of_ceiling or 0 for _, work in known]}
    return Table(
        ["cell", "GFLOP", "GFLOP/s", "ceiling", "share", "limit"], rows, (0, 5), caption, bars=bars, full_bar=1.05
    )


def _caveats(known: list[tuple[Cell, Work]]) -> Iterator[Line]:
    if missing := list(dict.fromkeys(name for _, work in known for name in work.not_counted)):
        yield Line("note", f"Not counted, for want of a formula: {listed(missing, 6)}. So the true share is higher.")
    if beyond := [cell.way for cell, work in known if work.ceiling_flops_per_s and work.share_of_ceiling is None]:
        why = "it skips some of the counted arithmetic, uses a faster data type, or other load slowed the ceiling"
        yield Line("note", f"{listed(beyond)}: no share is given, since the step beats the ceiling: {why}.")
    if lacking := [cell.way for cell, work in known if not work.ceiling_flops_per_s]:
        yield Line("note", f"{listed(lacking)}: the ceiling could not be measured; the cell's log says why.")
    if recomputing := [cell.way for cell, _ in known if cell.setup.checkpointing != "none"]:
        yield Line("note", f"{listed(recomputing)}: what checkpointing computes again is not counted.")


def _advice(results: Results, cell: Cell, work: Work) -> list[Line]:
    if work.bottleneck == "loader":
        return _about_workers(results, cell)
    if results.best:
        return []
    for advice, overrides in _next_sweeps(cell, work):
        key, values = next(reversed(overrides.items()))
        is_new = not any(str(other.axes[key]) == values.rpartition(",")[2] for other in results.cells)
        if is_new and _can_be_followed(cell, overrides):
            return [Line("advice", advice), Line("command", command_lines.narrowed(results, [cell], overrides))]
    return []


def _about_workers(results: Results, cell: Cell) -> list[Line]:
    if not applies(cell.setup, "task.workers"):
        return [Line("advice", "Sweep its workers: +model.data_kwargs.workers=0,2, if your function takes that.")]
    if results.best or "task.workers" in results.swept or not (cell.facts and cell.facts.loader):
        return []
    now = cell.facts.loader.workers or 0
    more = min(max(2, 2 * now), cell.environment.get("usable_cores") or math.inf)
    if more <= now:
        return []
    command = command_lines.narrowed(results, [cell], {"task.workers": f"{now},{more}"})
    return [Line("advice", "More workers may hide that:"), Line("command", command)]


def _can_be_followed(cell: Cell, overrides: dict[str, str]) -> bool:
    _, has_batch_size = kind_of(cell.setup).describe_work(cell.setup)
    return all(takes(cell.setup, key) and (key != "batch_size" or has_batch_size) for key in overrides)


def _why(cell: Cell, work: Work) -> str:
    assert cell.step_ms
    step_ms = cell.step_ms.deciding
    of_step = f"of its {duration(step_ms)}"
    if work.bottleneck == "arithmetic":
        return f"arithmetic limits the step: even at the ceiling it would take {work.share_of_ceiling:.0%} {of_step}."
    if work.bottleneck == "memory":
        moved = f"{figure(work.bytes / 2**20)} MB, {work.weight_share:.0%} of them weights"
        time = f"about {duration(work.memory_ms)} {of_step}"
        return f"memory traffic limits the step: it moves {moved}, which takes {time} at this machine's memory speed."
    if work.bottleneck == "overhead":
        each = f"{figure(1000 * step_ms / work.operations)} µs for each of the {work.operations:,.0f} that eager has"
        return f"the overhead of many small operations limits the step: it takes {each}."
    if work.bottleneck == "loader":
        waiting = f"the loader limits the step: {duration(cell.phases_ms[DATA])} {of_step} go to getting the batch"
        slowest = functions.slowest_in_the_loader(cell)
        return f"{waiting}, and {slowest}." if slowest else f"{waiting}."
    if cell.operators and cell.operators[0].name == OUTSIDE_OPERATORS:
        time = f"under the profiler, {duration(cell.operators[0].own_ms)} go to Python or to waiting"
        return f"neither arithmetic nor memory traffic limits the step: {time}, more than to any operator."
    slowest = "".join(f"; its slowest operator is {one.name}, at {duration(one.own_ms)}" for one in cell.operators[:1])
    return f"neither the counted arithmetic, memory traffic nor overhead explains the step{slowest}."


def _next_sweeps(cell: Cell, work: Work) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield advice and overrides for sweeps that may help, likeliest first. The last key's last value is new."""
    setup, on_cpu = cell.setup, cell.axes["device"] == "cpu"
    is_fused = setup.mode.uses_inductor or setup.mode.traits.own_kernels
    is_near = (work.share_of_ceiling or 0) >= NEAR_THE_CEILING
    reads_weights = work.bottleneck == "memory" and work.weight_share > 0.5
    larger = {"batch_size": f"{setup.batch_size},{8 * setup.batch_size}"}
    other_runtimes = []  # the first with kernels of its own that can quantize, where that is worth a try
    if setup.task.code == "inference" and setup.is_inference and on_cpu:
        other_runtimes = [name for name, traits in searched_modes().items() if "quantize" in traits.applies][:1]

    if reads_weights:
        yield "More rows share one reading of the weights:", larger
    elif not (is_fused or is_near):
        modes = [setup.mode.name, *other_runtimes, "compile"]
        yield "A compiler fuses operators and calls fewer:", {"mode": ",".join(modes)}
    if work.bottleneck == "overhead":
        yield "More rows share the overhead:", larger
    elif work.bottleneck != "unknown" and not setup.is_lossy:
        if other_runtimes:
            kind = "int8_static" if cell.facts and cell.facts.convolution_share > 0.5 else "int8"
            overrides = {
                "mode": ",".join(dict.fromkeys([setup.mode.name, *other_runtimes])),
                "quantize": f"none,{kind}",
            }
            yield "A smaller data type is what can gain most:", overrides
        elif cell.has_bfloat16:
            yield "A smaller data type is what can gain most:", {"precision": "float32,bfloat16"}
