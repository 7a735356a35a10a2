from runner.analysis.explanation.breakdowns import slowest_backward, typical_breakdown
from runner.analysis.timing.steady_state import first_calls_ms
from runner.records.samples import Breakdown, Layer, ReplicateSamples


def replicate(calls_ms=(), turn_ms=1.0, backward_ms=1.0):
    layers = [Layer("conv", 1, backward_ms), Layer("pool", 3, 1)]
    return ReplicateSamples(0, 0, 0, 0, list(calls_ms), 0, [[turn_ms]] * 6, breakdown=Breakdown(layers))


def test_one_unlucky_process_does_not_name_the_slowest_layer():
    found = typical_breakdown([replicate(backward_ms=ms) for ms in (16, 2, 2)])
    assert found.layers == [Layer("pool", 3, 1), Layer("conv", 1, 2)]


def test_one_unlucky_process_does_not_bend_the_warm_up_curve():
    replicates = [replicate([99, 90, 90, 90, 90], 90), replicate([70, 50, 50], 50), replicate([70, 50, 50], 50)]
    assert first_calls_ms(replicates) == [70, 50, 50, 50, 50]


def test_a_module_is_called_the_slowest_only_if_the_replicates_agree():
    assert slowest_backward([replicate(backward_ms=ms) for ms in (2, 2, 2, 2, 0.5)]) == "conv"
    assert slowest_backward([replicate(backward_ms=ms) for ms in (2, 2, 2, 0.5, 0.5)]) is None
