"""Findings about the host and its GPU."""

from runner.analysis.findings.siblings import sibling
from runner.analysis.timing import noise
from runner.records.results import Cell, Group

FAULTS_SHARE = 0.1
FEWEST_FAULTS = 256  # malloc keeps less than a megabyte in any case
STEADY_SETTINGS = "export MALLOC_TRIM_THRESHOLD_=100000000000 MALLOC_MMAP_MAX_=0"


def gpu_not_used(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not (reason := cell.environment.get("unused_gpu")):
        return None
    return (
        f"These are the CPU's times. This machine has a GPU that torch cannot use: {reason}.",
        "`torch-matrix doctor` shows the driver and torch's build. If you mean the CPU, add device=cpu.",
    )


def device_nearly_full(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.device_nearly_full:
        return None
    return (
        "The GPU was nearly full with no other cell on it, so cuDNN may have taken slower algorithms.",
        "End other programs that hold its memory, or compare with a smaller batch_size.",
    )


def page_faults(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    cost = cell.facts and cell.facts.allocator_cost
    if cost and cost.share >= FAULTS_SHARE and cost.page_faults >= FEWEST_FAULTS:
        return (
            f"A step took {cost.share:.0%} longer ({cost.page_faults:,} page faults) when malloc gave memory back, "
            "as it may in your program.",
            f"To prevent that:\n{STEADY_SETTINGS}",
        )
    is_tuned = cell.environment.get("variables", {}).keys() & {"MALLOC_TRIM_THRESHOLD_", "LD_PRELOAD"}
    if cell.axes.get("allocator") == "steady" or is_tuned or "glibc" not in cell.environment.get("os", ""):
        return None
    if (cell.page_fault_share or 0) < FAULTS_SHARE:
        return None
    steady = sibling(cell, cells, "allocator", "steady")
    gain = f" With allocator=steady it takes {steady.step_ms.deciding:.3g} ms." if steady and steady.step_ms else ""
    return (
        f"{cell.page_fault_share:.0%} of the CPU time goes to page faults: malloc gives memory back after each step, "
        f"and asks for it again. That varies between processes, which widens the intervals.{gain}",
        f"Let it keep the memory, here and in production:\n{STEADY_SETTINGS}",
    )


def throttled(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if group.conditions is None or not group.conditions.gpu_throttling:
        return None
    clocks = group.conditions.gpu_clocks_mhz
    span = f"; its clock ran from {clocks[0]} to {clocks[1]} MHz" if clocks else ""
    lowest = clocks[0] if clocks else "MHZ"
    return (
        f"The GPU was throttled ({', '.join(group.conditions.gpu_throttling)}){span}.",
        f"Lock a clock that it can hold:\nsudo nvidia-smi --lock-gpu-clocks={lowest},{lowest}",
    )


def busy_machine(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    is_crowded = (group.conditions and group.conditions.crowded) or (cell.speedup and cell.speedup.is_crowded)
    if not is_crowded:
        return None
    if cell.axes.get("threads") == 1:
        has_teams = cell.setup.processes > 1 or bool(cell.facts and cell.facts.loader and cell.facts.loader.workers)
        busy = "Other processes held the cores that its own processes need.", against_other_load(cell)
        return busy if has_teams else None
    return (
        "Other processes held the cores, and threads that spin for each other can then make steps many times longer.",
        against_other_load(cell),
    )


def against_other_load(cell: Cell) -> str:
    if cell.axes.get("threads") == 1:
        return "Wait until the machine is free."
    return "Add threads=1, or wait until the machine is free."


def moves_with_load(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not (found := cell.under_load):
        return None
    return (
        f"The speedup moves with the machine's load: {found.calm:.2f}× in its {found.rounds:,} quietest moments, "
        f"{found.loaded:.2f}× in as many when steps were {found.slowdown - 1:.0%} slower.",
        "Measure under the load that you will run under.",
    )


def noisy_machine(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if group.conditions is None or busy_machine(cell, group, cells):
        return None
    if not (causes := noise.causes(cell, group.conditions)):
        return None
    return (
        f"The machine was noisy: {' and '.join(causes)}. That widens intervals, and inflates absolute times.",
        "Run it again when the machine is quiet. `torch-matrix doctor` shows what it can resolve.",
    )
