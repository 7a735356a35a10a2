"""Findings about step times that one number does not describe."""

from statistics import median

from runner.analysis.timing import noise
from runner.analysis.timing.step_times import MAX_QUIET_MACHINE_TAIL
from runner.records.results import Cell, Group

PERIODIC_SHARE = 0.05
UNSYNCHRONIZED_ERROR = 0.15  # of the step


def no_steady_state(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if cell.drift is None or not cell.step_ms:
        return None
    effort = cell.setup.measure
    message = (
        f"In every process the steps kept getting {'slower' if cell.drift > 0 else 'faster'}, by about "
        f"{abs(cell.drift):.0%}, so {cell.step_ms.deciding:.3g} ms holds only for the calls that were measured."
    )
    if cell.drift > 0:
        return message, "Look for state that grows from call to call, such as a list or a cache."
    longer = f"measure.warmup_calls={max(200, 10 * effort.warmup_calls)} measure.warmup_s={4 * effort.warmup_s:g}"
    return message, f"It warms up slowly. Add {longer}"


def periodic_cost(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    step = cell.step_ms
    between_epochs_ms = cell.epoch.between_ms if cell.epoch else 0
    is_a_total = cell.epoch or (cell.facts and cell.facts.is_for_throughput)
    has_every_delay = is_a_total and not cell.period  # the machine's own too
    least = MAX_QUIET_MACHINE_TAIL if has_every_delay else PERIODIC_SHARE
    if not step or step.deciding - between_epochs_ms < (1 + least) * step.median:
        return None
    if cell.epoch and cell.epoch.is_uneven:
        return None  # the output says that its steps differ
    if not cell.period and group.conditions and noise.causes(cell, group.conditions):
        return None  # the other load may hit this cell harder than the rest
    causes = "longer batches, a flush" if cell.epoch and not cell.period else "a flush"
    when = f"Once in {cell.period:,} calls" if cell.period else "Now and then"
    return (
        f"{when} a step takes far longer, so the mean is {step.deciding:.3g} ms and the usual step "
        f"{step.median:.3g} ms. Speedups and throughput follow the mean.",
        f"Look for {causes}, a log, a cache that is rebuilt or a garbage collection, and spread it out or move it "
        "aside.",
    )


def one_prompt_length(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    setup = cell.setup
    has_own_prompts = setup.model.options.get("dataset") or setup.model.options.get("data")
    if has_own_prompts or setup.task.options.get("cache") != "dynamic" or not cell.environment.get("gpu"):
        return None
    return (
        "Every prompt had one length. On a GPU, attention may plan anew for each length that it has not seen, "
        "so other prompts can be slower than shown.",
        "Time your own prompts: add model.dataset=FILE.",
    )


def rare_pause(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.left_out_ms:
        return None
    return (
        f"One step took {cell.left_out_ms:,.0f} ms. That is too rare to tell from a delay of the machine, so it was "
        "left out. If it is the model's own, the cell is slower than shown.",
        f"To see whether it returns, measure for longer: add measure.set_ms={10 * cell.setup.measure.set_ms:g}",
    )


def unsynchronized_timing(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    claimed, true = cell.unsynchronized_phases_ms, cell.phases_ms
    phase = max(claimed, key=lambda name: abs(claimed[name] - true[name]), default=None)
    if phase is None or abs(claimed[phase] - true[phase]) < UNSYNCHRONIZED_ERROR * sum(true.values()):
        return None
    return (
        f"A timer that does not wait for the device would give {phase} {claimed[phase]:.3g} ms; it takes "
        f"{true[phase]:.3g} ms. Kernels run later, and the wait lands on whichever line blocks next.",
        f"Before each reading of the clock:\ntorch.{cell.axes['device'].partition(':')[0]}.synchronize()",
    )


def lagging_rank(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.scaling or (rank := cell.scaling.lagging_rank) is None:
        return None
    others = list(cell.scaling.rank_ms)
    own_ms = others.pop(rank)
    return (
        f"Rank {rank} lags: by itself its step takes {own_ms:.3g} ms, against {median(others):.3g} ms in the others, "
        "which wait for it in every step.",
        "Look for work that only this rank does, larger batches, or other load on its device.",
    )
