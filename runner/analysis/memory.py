"""A cell's peak memory by kind, and against the baseline's."""

from runner.records.explanation import Held
from runner.records.samples import ReplicateSamples

NOTABLE_SHARE, NOTABLE_MB = 0.1, 20


def by_kind(held: Held, peak_mb: float | None) -> dict[str, float]:
    """`other` is what the measured peak has beyond the tensors that were found."""
    return held.kinds_mb | {"other": max(0, (peak_mb or 0) - sum(held.kinds_mb.values()))}


def notable_change(
    peak_mb: float | None, baseline_mb: float | None, ours: list[ReplicateSamples], theirs: list[ReplicateSamples]
) -> float | None:
    """The relative change of the peak, if it is large and every replicate of one is beyond all of the other's."""
    if not (peak_mb and baseline_mb) or abs(peak_mb - baseline_mb) < max(NOTABLE_MB, NOTABLE_SHARE * baseline_mb):
        return None
    peaks = ([one.peak_device_total_mb or one.peak_memory_mb or 0 for one in side] for side in (ours, theirs))
    lower, higher = sorted(peaks, key=max)
    return peak_mb / baseline_mb - 1 if min(len(lower), len(higher)) > 1 and max(lower) < min(higher) else None
