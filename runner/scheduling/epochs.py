"""How long a replicate may go on after its turns, to time what comes between two epochs."""

import math

from runner.records.results import PlannedCell
from runner.records.samples import CellSamples, ReplicateSamples

FOLLOWING_BUDGETS = 8  # once the baseline has seen an epoch end, a far slower cell must see one too
SHARE_OF_A_LIMIT = 1 / 30
REPLICATES = 4  # of each cell


def allowance_ms(cell: PlannedCell, own: CellSamples, is_baseline: bool, baseline: list[ReplicateSamples]) -> float:
    """Cells are treated alike: if the baseline's first replicate has seen no epoch end, no other looks for one."""
    budget_s = min(cell.setup.measure.budget_s, SHARE_OF_A_LIMIT * (cell.setup.limit.time_s or math.inf))
    if own.replicates:
        is_due = _has_seen_an_end(own.replicates[0]) and len(own.replicates) < REPLICATES
    elif is_baseline:
        return 1000 * budget_s
    else:
        is_due = any(map(_has_seen_an_end, baseline))
    return 1000 * FOLLOWING_BUDGETS * budget_s if is_due else 0


def awaited(earlier: list[ReplicateSamples]) -> dict[str, int] | None:
    """What the first of these has met, and when. None if there is none, so that the script must be searched."""
    if not earlier:
        return None
    return earlier[0].between_epochs.first_steps if earlier[0].between_epochs else {}


def _has_seen_an_end(replicate: ReplicateSamples) -> bool:
    return bool(replicate.between_epochs and replicate.between_epochs.held)
