"""A cell's peak memory by kind, and against the baseline's."""

from runner.records.explanation import Held
from runner.records.results import Cell
from runner.records.samples import ReplicateSamples

NOTABLE_SHARE, NOTABLE_MB = 0.1, 20


def by_kind(held: Held, cell: Cell) -> dict[str, float]:
    """Split the cell's peak memory by kind of tensor. `other` is the part that no tensor accounts for."""
    copies = 1 if cell.setup.ranks and cell.axes["device"] != "cpu" else cell.setup.processes  # counted in the peak
    kinds_mb = {kind: copies * size for kind, size in held.kinds_mb.items()}
    return kinds_mb | {"other": max(0, (cell.peak_mb or 0) - sum(kinds_mb.values()))}


def notable_change(
    peak_mb: float | None, baseline_mb: float | None, ours: list[ReplicateSamples], theirs: list[ReplicateSamples]
) -> float | None:
    """Return the peak's relative change, if it is large and the two cells' ranges over replicates do not overlap."""
    if not (peak_mb and baseline_mb) or abs(peak_mb - baseline_mb) < max(NOTABLE_MB, NOTABLE_SHARE * baseline_mb):
        return None
    peaks = ([one.peak_device_total_mb or one.peak_memory_mb or 0 for one in side] for side in (ours, theirs))
    lower, higher = sorted(peaks, key=max)
    return peak_mb / baseline_mb - 1 if min(len(lower), len(higher)) > 1 and max(lower) < min(higher) else None
