"""Which candidates `best` tries under a limit, on the scripted machine."""

import functools
import math

import pytest

from runner.matrix import app
from runner.records.samples import Facts
from runner.search import variations
from runner.search.candidates import Candidates
from runner.search.race import Race
from runner.search.stages import Stages
from tests.support.records import MACHINE
from tests.support.scripted import QuietMonitor, ScriptedReplicate, ScriptedTestbed


@functools.cache
def asked():
    return app.load_matrix(["limit.error=0.1", "threads=1"], defaults=["mode=eager,onnx,compile"])


def tried(monkeypatch, gains, cpu=("x86_64", "avx512_bf16"), convolution_share=0):
    """Each word of a cell's name divides its time by its gain."""
    monkeypatch.setattr(variations, "cpu_features", lambda: cpu)
    monkeypatch.setattr(ScriptedReplicate, "facts", lambda _: Facts(1, [1], convolution_share=convolution_share))
    testbed = ScriptedTestbed(lambda name, _: 40 / math.prod(gains.get(word, 1) for word in name.split()), jitter=0.001)
    candidates, race = Candidates(asked().drafts, [], {"current": MACHINE}), Race(testbed, QuietMonitor(), seed=0)
    stages = Stages(candidates.seeds, candidates, race, asked().typed)
    for stage in filter(None, stages):
        race.enter(stage)
    return [cell.name for cell in race.cells], " ".join(stages.passed_over)


@pytest.mark.parametrize(("gain", "compiles"), [(1.3, True), (2, False)])
def test_int8_that_is_far_ahead_ends_the_search_and_that_is_said(monkeypatch, gain, compiles):
    names, passed_over = tried(monkeypatch, {"onnx": 2, "quantize=int8": gain})

    assert ("compile freezing=true" in names, "int8 is 2.0× ahead" in passed_over) == (compiles, not compiles)
    assert {"onnx quantize=int8_weights", "onnx quantize=int8_static"} < set(names)


def test_only_what_has_paid_is_compiled_alone_or_as_one_of_a_pair(monkeypatch):
    names, _ = tried(monkeypatch, {"onnx": 1.2, "dtype=bfloat16": 2})

    assert [name.removeprefix("compile freezing=true") for name in names if "compile" in name] == [
        "",
        " dtype=bfloat16",
        " quantize=int8_weights dtype=bfloat16",
    ]


def test_emulated_bfloat16_and_int8_for_a_last_layer_alone_are_left_out(monkeypatch):
    names, passed_over = tried(monkeypatch, {"onnx": 2}, cpu=("x86_64", "avx2"), convolution_share=0.96)

    assert [name for name in names if "bfloat16" in name or "int8" in name] == ["onnx quantize=int8_static"]
    assert "this CPU has no instructions" in passed_over
