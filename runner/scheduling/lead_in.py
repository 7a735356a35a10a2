"""Whether a turn opens with a step that only warms the caches, which the other replicates' turns have emptied."""

from statistics import median

from runner.records.samples import CellSamples

SHORT_STEP = 0.5  # of a turn: it has room for a lead-in anyway
NEVER_COLD_MS = 200  # filling the caches takes a few ms
COLD_FACTOR = 1.03


def needs_lead_in(cells: list[CellSamples], shortest_step_ms: float, turn_ms: float, on_accelerator: bool) -> bool:
    """One answer for all cells, or a cell would be measured in another way than its baseline."""
    if on_accelerator:
        return shortest_step_ms < turn_ms
    if shortest_step_ms < SHORT_STEP * turn_ms:
        return True
    # Here it halves the samples, so it stays only until it is seen to make no difference.
    return shortest_step_ms < NEVER_COLD_MS and any(map(may_start_cold, cells))


def may_start_cold(cell: CellSamples) -> bool:
    turns = (pair for one in cell.replicates for pair in zip(one.lead_ins_ms, one.turns_ms, strict=False))
    ratios = [lead_in_ms / median(steps_ms) for lead_in_ms, steps_ms in turns]
    return not ratios or median(ratios) > COLD_FACTOR
