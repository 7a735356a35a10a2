import pytest

from runner.analysis.timing.periodic import amortized, find_pattern
from runner.records.samples import Ran, ReplicateSamples


@pytest.mark.parametrize("in_blocks", [False, True])
def test_a_pattern_in_the_warm_up_is_not_added_to_samples_that_are_means(in_blocks):
    """Two workers deliver together, so every second step waits."""
    steps = [3.0, 47.0]
    turns = [[25.0] if in_blocks else steps] * 2
    replicates = [ReplicateSamples(n, n, 0, 0, steps * 10, 0, turns, ran=Ran(in_blocks=in_blocks)) for n in range(6)]
    first, _ = amortized(replicates[0], find_pattern(replicates))
    assert first == pytest.approx([25.0] * len(first))
