"""The tables that every format shares, as plain text cells."""

from runner.records.codec import plain
from runner.records.environments import environment_values
from runner.records.grouping import grouped
from runner.records.results import Cell
from runner.records.samples import EPOCH_START
from runner.records.workloads import kind_of
from runner.render.numbers import duration, figure, listed, megabytes, p99_header, share, step_time, tail, with_interval
from runner.render.sweep.blocks import Table

MOST_LAYERS = 8
SHOWN_STEPS = 5


def speed(cells: list[Cell], percentiles: tuple[str, ...] = ("p99",)) -> Table:
    rates = ["samples_per_s"]
    if any(cell.tokens_per_s for cell in cells):
        rates.append("tokens_per_s")
    rows, extras = [], tuple(range(2, 2 + len(percentiles) + len(rates)))
    for cell in cells:
        if cell.step_ms is None:
            rows.append([cell.way, "-", *["-"] * len(extras), "-", cell.status])
        else:
            comparison = [with_interval(cell.speedup), cell.speedup.outcome] if cell.speedup else ["baseline", ""]
            tails = (tail(cell.step_ms, name) for name in percentiles)
            rows.append(
                [
                    cell.way,
                    step_time(cell.step_ms),
                    *tails,
                    *(figure(getattr(cell, rate)) for rate in rates),
                    *comparison,
                ]
            )
    names = [*percentiles[:-1], p99_header(cells), *(rate.replace("_per_", "/") for rate in rates)]
    headers = ["cell", "step ms", *names, "speedup [95%]", "verdict"]
    if any(cell.differs for cell in cells):
        headers.append("deviation")
        rows = [[*row, _deviation(cell)] for row, cell in zip(rows, cells, strict=True)]
    return Table(headers, rows, left=(0, extras[-1] + 1, extras[-1] + 2), optional=extras[::-1], minor=extras)


def speed_by_group(cells: list[Cell], group_names: dict[str, str]) -> Table:
    """The speed table of several groups, each named in its first row."""
    table = speed(cells)
    firsts = {cell.group: cell.id for cell in reversed(cells)}
    names = (group_names[cell.group] if cell.id == firsts[cell.group] else "" for cell in cells)
    rows = [[name, *row] for name, row in zip(names, table.rows, strict=True)]
    left, optional = (tuple(index + 1 for index in columns) for columns in (table.left, table.optional))
    return Table(["group", *table.headers], rows, (0, *left), optional=optional)


def generation(cells: list[Cell]) -> list[Table]:
    rows = [[cell.way, *map(figure, plain(cell.generation).values())] for cell in cells if cell.generation]
    return [Table(["cell", "first token ms", "ms a token", "tokens/s"], rows)] if rows else []


def deviations(cells: list[Cell]) -> list[Table]:
    """The accuracy table, if any cell's results differ. A metric is in it only if it was stored without its rows."""
    shown = [cell for cell in cells if cell.differs or (cell.metric is not None and not cell.evaluation)]
    found = [cell.deviation for cell in shown]
    columns = {
        "cell": [cell.way for cell in shown],
        "cosine": ["-" if not one or one.cosine is None else f"{one.cosine:.4f}" for one in found],
        "same top-1": ["-" if not one or one.top1 is None else f"{one.top1:.1%}" for one in found],
        "metric": ["-" if cell.metric is None or cell.evaluation else f"{cell.metric:.4g}" for cell in shown],
    }
    table = _without_empty_columns(columns)
    return [table] if len(table.headers) > 1 and shown else []


def _deviation(cell: Cell) -> str:
    if cell.deviation is None:
        return "-"
    return "none" if cell.ok and not cell.differs else share(cell.deviation.error)


def _without_empty_columns(columns: dict[str, list[str]]) -> Table:
    shown = {header: column for header, column in columns.items() if set(column) != {"-"}}
    return Table(list(shown), [list(row) for row in zip(*shown.values(), strict=True)])


def startup(cells: list[Cell]) -> Table:
    working = [cell for cell in cells if cell.ok]
    columns = {
        "cell": [cell.way for cell in working],
        "prepare": [duration(cell.prepare_ms) for cell in working],
        "calls 1, 2, 3 ms": [", ".join(f"{figure(ms):>4}" for ms in cell.first_calls_ms[:3]) for cell in working],
        "warm start": [duration(cell.warm_start_ms) for cell in working],
        "pays off": ["-" if cell.break_even_steps is None else f"{cell.break_even_steps:,}" for cell in working],
        "starts": [str(cell.startups or "-") for cell in working],
        "peak MB": [megabytes(cell.peak_process_mb or cell.peak_memory_mb) for cell in working],
        "GPU MB": [megabytes(cell.peak_device_memory_mb) for cell in working],
        "reserved": [megabytes(cell.peak_device_reserved_mb) for cell in working],
    }
    return _without_empty_columns(columns)


def phases(cells: list[Cell]) -> list[tuple[Cell, Table]]:
    """Tabulate each compared cell's phases beside its baseline's: a table each, so that the intervals have room."""
    timed = [cell for cell in cells if len(cell.phases_ms) > 1 or cell.unsynchronized_phases_ms]
    compared = [cell for cell in timed if cell.phase_speedups]
    baselines = [cell for cell in timed if not cell.speedup]
    return [(cell, _phase_table([*baselines, cell])) for cell in compared] or [(c, _phase_table([c])) for c in timed]


def _phase_table(cells: list[Cell]) -> Table:
    names, speedups = list(cells[-1].phases_ms), cells[-1].phase_speedups
    columns = [("phase", [*names, "step minus phases"])]
    for cell in cells:
        times = [*map(cell.phases_ms.get, names), cell.phases_remainder_ms]
        columns.append((f"{cell.way} ms", [figure(time) for time in times]))
        if cell.unsynchronized_phases_ms:
            columns.append(("unsynced", [*(figure(cell.unsynchronized_phases_ms.get(name)) for name in names), ""]))
    left = (0, len(columns), len(columns) + 1)
    if speedups:
        columns.append(("speedup [95%]", [*(with_interval(speedups[n]) if n in speedups else "-" for n in names), ""]))
        columns.append(("verdict", [*(speedups[name].outcome if name in speedups else "" for name in names), ""]))
    rows = [list(row) for row in zip(*(column for _, column in columns), strict=True)]
    bars = {f"time of {cells[-1].way}": [*cells[-1].phases_ms.values(), 0]}
    return Table([header for header, _ in columns], rows, left, bars=bars)


def phases_of_programs(cells: list[Cell]) -> list[Table]:
    """Tabulate where the time of a whole program goes, in one row for each cell."""
    timed = [cell for cell in cells if kind_of(cell.setup).is_whole_program and len(cell.phases_ms) > 1]
    names = list(dict.fromkeys(name for cell in timed for name in cell.phases_ms))
    rows = [[cell.way, *(figure(cell.phases_ms.get(name)) for name in names)] for cell in timed]
    return [Table(["ms in", *names], rows), *_epochs(cells)] if rows else _epochs(cells)


def _epochs(cells: list[Cell]) -> list[Table]:
    rows = []
    for cell in cells:
        if cell.epoch and cell.epoch.seconds:
            times = 1000 * cell.epoch.seconds, cell.epoch.steps * cell.epoch.between_ms
            rows.append([cell.way, f"{cell.epoch.steps:,.0f}", *map(duration, times)])
    has_epochs = any(cell.epoch and EPOCH_START in cell.epoch.held for cell in cells)
    heading = "an epoch" if has_epochs else "between pauses"
    return [Table([heading, "steps", "takes", "outside its usual steps"], rows)] if rows else []


def losses(cells: list[Cell]) -> list[Table]:
    """Tabulate the loss at a few steps, for the baseline and for each cell that is not shown to match it."""
    known = [cell for cell in cells if cell.losses]
    shown = known[:1] + [cell for cell in known[1:] if not (cell.deviation and cell.deviation.same)]
    if len({cell.id for cell in shown}) < 2:
        return []
    last = min(len(cell.losses) for cell in shown) - 1
    steps = sorted({round(last * number / (SHOWN_STEPS - 1)) for number in range(SHOWN_STEPS)})
    rows = [[cell.way, *(_loss(cell.losses[step]) for step in steps)] for cell in shown]
    return [Table(["loss at step", *(str(step + 1) for step in steps)], rows)]


def _loss(value: float | None) -> str:
    return "NaN" if value is None else f"{value:#.4g}"


def breakdowns(cells: list[Cell], most: int = MOST_LAYERS) -> list[Table]:
    by_module = [layers(cell, most) for cell in cells if cell.layers]
    return by_module + [operators(cell, most) for cell in cells if cell.operators]


def layers(cell: Cell, most: int) -> Table:
    total_ms = sum(layer.forward_ms + (layer.backward_ms or 0) for layer in cell.layers)
    rows = []
    for layer in cell.layers[:most]:
        part = (layer.forward_ms + (layer.backward_ms or 0)) / total_ms
        rows.append([layer.module, layer.kind, figure(layer.forward_ms), figure(layer.backward_ms), f"{part:.0%}"])
    left_out = " and ".join(f"{share:.0%} of {phase}" for phase, share in cell.layers_unattributed.items())
    unhooked_ms = sum(cell.phases_ms.get(phase, 0) for phase in ("forward", "backward"))
    elsewhere = [layer for layer in cell.layers if layer.is_elsewhere]
    elsewhere_ms = sum(layer.forward_ms for layer in elsewhere)
    timed = "those of the trained models" if elsewhere else "all of them"
    caption = (
        f"{cell.way}: own time of {_some(len(rows), len(cell.layers))} modules. In their own pass, {timed} took "
        f"{figure(total_ms - elsewhere_ms)} ms, against {figure(unhooked_ms)} ms without hooks. "
        f"Not attributed: {left_out}."
    )
    if elsewhere:
        caption += (
            f" The others, such as {elsewhere[0].module}, took {figure(elsewhere_ms)} ms. "
            "They are outside the phase `forward`, and get none of the ways."
        )
    bars = {"forward": [layer.forward_ms for layer in cell.layers[:most]]}
    if cell.layers[0].backward_ms is not None:
        bars["backward"] = [layer.backward_ms or 0 for layer in cell.layers[:most]]
    return Table(["module", "type", "forward ms", "backward ms", "share"], rows, (0, 1), caption, bars=bars)


def operators(cell: Cell, most: int) -> Table:
    on_host = ", by their time on the host alone" if cell.axes["device"] == "mps" else ""
    rows = [[operator.name, f"{operator.calls:g}", figure(operator.own_ms)] for operator in cell.operators[:most]]
    why = "" if cell.layers else "per-module times are not available, so "
    caption = f"{cell.way}: {why}these are its slowest operators{on_host}."
    bars = {"own time": [operator.own_ms for operator in cell.operators[:most]]}
    return Table(["operator", "calls", "own ms"], rows, caption=caption, bars=bars)


def _some(shown: int, total: int) -> str:
    return f"all {total}" if shown == total else f"the slowest {shown} of {total}"


def problems(cells: list[Cell]) -> Table:
    alike = grouped(((cell.status, cell.reason or ""), cell.name) for cell in cells if not cell.ok)
    return Table(["cells", "status", "reason"], [[listed(names, 6), *key] for key, names in alike.items()], (0, 1, 2))


def environment(cells: list[Cell]) -> Table:
    """Tabulate the environment. Where cells differ, each value that occurs is shown."""
    values = environment_values(cell.environment for cell in cells)
    return Table(["key", "value"], [[key, " | ".join(found)] for key, found in values.items()], (0, 1))


def time_spent(spent_s: dict[str, float]) -> Table:
    total_s = sum(spent_s.values())
    ordered = sorted(spent_s.items(), key=lambda item: -item[1])
    shown = {activity: seconds for activity, seconds in ordered if seconds >= 0.005 * total_s}
    rows = [[activity, figure(seconds), f"{seconds / total_s:.0%}"] for activity, seconds in shown.items()]
    return Table(["activity", "seconds", "share"], rows, bars={"time": [*shown.values()]})
