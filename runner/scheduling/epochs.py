"""How long a replicate may go on after its turns, to time what comes between two epochs."""

import math

from runner.records.results import PlannedCell
from runner.records.samples import CellSamples, ReplicateSamples

FOLLOWING_BUDGETS = 8  # once the baseline has seen an epoch end, a far slower cell must see one too
SHARE_OF_A_LIMIT = 1 / 30
RAREST_BESIDE_THE_BASELINE = 10  # a flag may make a cell validate or save so many times less often
REPLICATES = 4  # of each cell


def allowance_ms(cell: PlannedCell, own: CellSamples, looks_by_itself: bool, baseline: list[ReplicateSamples]) -> float:
    """Cells are treated alike: if the baseline's first replicate has seen no epoch end, no other looks for one.

    The baseline `looks_by_itself`, and so does a cell with a sign of pauses of its own.
    """
    budget_s = min(cell.setup.measure.budget_s, SHARE_OF_A_LIMIT * (cell.setup.limit.time_s or math.inf))
    if own.replicates:
        is_due = _has_seen_an_end(own.replicates[0]) and len(own.replicates) < REPLICATES
    else:
        is_due = any(map(_has_seen_an_end, baseline))
        if looks_by_itself and not is_due:
            return 1000 * budget_s
    return 1000 * FOLLOWING_BUDGETS * budget_s if is_due else 0


def awaited(
    own: list[ReplicateSamples], baseline: list[ReplicateSamples], has_its_flags: bool
) -> dict[str, int] | None:
    """What a replicate can expect, and by which step. None if nothing is known, so that the script must be searched."""
    if not own and not baseline:
        return None
    seen = (own or baseline)[0].between_epochs
    rarer = 1 if own or has_its_flags else RAREST_BESIDE_THE_BASELINE
    return {what: rarer * step for what, step in seen.first_steps.items()} if seen else {}


def _has_seen_an_end(replicate: ReplicateSamples) -> bool:
    return bool(replicate.between_epochs and replicate.between_epochs.held)
