"""Why a candidate of `best` has lost, in the few words that fit its row of the table."""

from runner.records.results import Best, Cell, Loss
from runner.render.numbers import counted

WORDS: dict[Loss, str] = {
    "unchecked": "its results could not be checked",
    "unfit": "it cannot take the model's place",
    "other_work": "it does other work",
    "weak_evidence": "too random for limit.error",
    "not_compared": "its results could not be compared",
    "differs": "its results differ",
    "not_evaluated": "not evaluated",
    "metric_in_doubt": "the metric cannot judge it",
    "too_few_rows": "too few rows to judge it",
    "over_latency_limit": "over limit.latency_ms",
    "over_memory_limit": "over limit.memory_mb",
    "slower": "slower",
    "probably_slower": "probably slower",
    "undecided": "undecided",
    "no_time": "no time to confirm it",
}
# A bare "slower" would read as slower than the baseline, which the speedup beside it is against.
BESIDE_A_WINNER: dict[Loss, str] = {"slower": "behind the winner", "probably_slower": "probably behind"}


def why_lost(loss: Loss, cell: Cell) -> str:
    if loss == "dropped":
        return f"behind after {counted(cell.replicates, 'repeat')}"
    return WORDS[loss]


def outcomes(best: Best) -> dict[str, str]:
    """By id, how each working candidate has fared."""
    found = best.lost | best.places
    for id_, loss in best.lost_codes.items():
        if best.cell and loss in BESIDE_A_WINNER:
            found[id_] = BESIDE_A_WINNER[loss]
    return found
