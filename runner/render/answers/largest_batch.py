"""What `best goal=batch` says."""

from runner.records.results import BatchTrial, Results
from runner.render.numbers import duration, megabytes
from runner.render.sweep import agreement, command_lines, notes
from runner.render.sweep.blocks import Block, Line, Table


def answer(results: Results) -> str:
    best, cell = results.best, results.cells[0]
    assert best
    limit_mb = cell.setup.limit.memory_mb
    room = f"in {limit_mb:,g} MB" if limit_mb else "on the GPU"
    if not best.cell:
        if best.stopped or not best.trials:
            return "No batch was found to fit before it stopped." if best.stopped else "No batch could be measured."
        smallest = min(best.trials, key=lambda trial: trial.batch_size)
        return f"No batch fits {room}: {_needs(smallest)}."
    size = cell.setup.batch_size
    own = [trial for trial in best.trials if trial.batch_size == size]
    processes = "1 fresh process" if len(own) == 1 else f"{len(own)} fresh processes"
    peak = f"{megabytes(max(trial.memory_mb or 0 for trial in own))} MB in {processes}"
    if not best.confirmed:
        return f"Unconfirmed: batch_size={size} fits {room}, at up to {peak}. It stopped before it found the largest."
    over = min((trial for trial in best.trials if not trial.fits), key=lambda trial: trial.batch_size)
    return f"batch_size={size} is the largest that fits {room}: it took up to {peak}, and {_needs(over)}."


def blocks(results: Results) -> list[Block]:
    best, cell = results.best, results.cells[0]
    assert best
    lines = [Line("answer", answer(results))]
    if best.trials:
        lines.append(Line("note", _what_counts(results)))
    if best.cell and cell.step_ms:
        speed = f"A step takes about {duration(cell.step_ms.median)} (a few were timed)."
        lines.append(Line("note", f"{speed} The largest batch need not be the fastest: goal=throughput finds that."))
        lines += [Line("note", f"Note: {text}.") for text in (*agreement.caveats(cell), *notes.data(cell))]
    trials = sorted(best.trials, key=lambda trial: trial.batch_size)
    rows = [[str(one.batch_size), megabytes(one.memory_mb), "yes" if one.fits else "no"] for one in trials]
    found: list[Block] = [lines]
    if rows:
        found.append(Table(["batch_size", "peak MB", "fits"], rows, left=(2,)))
    could_recompute = cell.facts and cell.facts.blocks and cell.setup.checkpointing == "none"
    if could_recompute and results.arguments[:1] == ["best"]:
        command = command_lines.with_more(results.arguments, "checkpointing=blocks")
        found.append([Line("open", "Checkpointing may fit more:"), Line("command", command)])
    return found


def _needs(trial: BatchTrial) -> str:
    size = trial.batch_size
    return f"{size} took {megabytes(trial.memory_mb)} MB" if trial.memory_mb else f"{size} failed ({trial.failure})"


def _what_counts(results: Results) -> str:
    assert results.best
    room = (
        f"A size fits up to {megabytes(results.best.room_mb)} MB" if results.best.room_mb else "A size fits if it runs"
    )
    if results.cells[0].axes["device"] != "cpu":
        return f"The figure is the peak on the device, without its context. {room}, which leaves room for workspaces."
    return (
        "The figure is the whole process's peak, with Python and torch, as a container counts it; a loader's workers "
        f"are not in it. {room}, since the peak differs from run to run."
    )
