"""Which candidates `best` tries for each task, goal and limit, and how it spends its time. All scripted."""

import functools
import math
from dataclasses import dataclass, replace

import pytest

from runner.matrix import app
from runner.records.machine import Machine
from runner.records.protocol import Usage
from runner.records.samples import Facts
from runner.search import variations
from runner.search.candidates import Candidates
from runner.search.journal import Journal
from runner.search.race import Race
from runner.search.stages import Stages
from tests.support.records import MACHINE
from tests.support.scripted import QuietMonitor, ScriptedReplicate, ScriptedTestbed

WITH_GPU = Machine({"cuda:0": "GPU-0", "cpu": "cpu"}, 2, {"cuda": "13"}, {})
BUILD_S = {"onnx": 15, "openvino": 18, "compile": 60, "aoti": 70}


@functools.cache
def asked(task, batch_size=1):
    return app.load_matrix([f"task={task}", "threads=1", f"batch_size={batch_size}"], "best")


@dataclass
class Searched:
    race: Race
    stages: Stages
    journal: Journal
    testbed: ScriptedTestbed

    @property
    def names(self):
        return [cell.name for cell in self.race.cells]

    @property
    def winner(self):
        return next((cell.name for cell in self.race.cells if cell.id == self.race.best().cell), None)


@pytest.fixture
def search(monkeypatch):
    def run(gains, task="inference", goal="latency", machine=MACHINE, megabytes=None, earlier=(), **more):
        """Each word of a cell's name divides its time by its gain. A step takes 30 ms, and 10 for each row."""
        facts = {"convolution_share": more.pop("convolution_share", 0), "has_optimizer": task == "train"}
        facts |= {"blocks": ["a", "b"], "has_batch_norm": True}
        batch_size, typed = more.pop("batch_size", 1), more.pop("typed", set())
        cpu, start_ms = more.pop("cpu", ("x86_64", "avx512_bf16")), more.pop("start_ms", 1000)
        monkeypatch.setattr(variations, "cpu_features", lambda: cpu)
        monkeypatch.setattr(
            ScriptedReplicate,
            "facts",
            lambda self: Facts(self.setup.batch_size, processes=self.setup.processes, **facts),
        )
        memory = megabytes or (lambda name: 10)
        monkeypatch.setattr(ScriptedReplicate, "usage", lambda self: Usage(memory(self.name), None, 1, 0))

        def step_ms(name, _):
            rows = int(next((word[11:] for word in name.split() if word.startswith("batch_size=")), 1))
            return (30 + 10 * rows) / math.prod(gains.get(word, 1) for word in name.split())

        testbed = ScriptedTestbed(step_ms, jitter=0.001)
        testbed.start_ms, testbed.build_ms = start_ms, lambda name: 1000 * BUILD_S.get(name.split()[0], 0)
        drafts = [
            replace(one, setup=replace(one.setup, goal=goal, limit=replace(one.setup.limit, **more)))
            for one in asked(task, batch_size).drafts
        ]
        candidates = Candidates(drafts, ["batch_size"] * (goal == "throughput"), {"current": machine})
        journal = Journal(testbed, QuietMonitor(), more.get("time_s", math.inf), earlier, seed=0)
        race = Race(journal)
        race.run(stages := Stages(candidates.seeds, candidates, race, {"task", "threads", *typed}))
        testbed.clock_ms += 5000 * bool(race.best().cell)  # handing over
        race.use_what_is_left()
        return Searched(race, stages, journal, testbed)

    return run


def modes(names):
    return list(dict.fromkeys(name.split()[0] for name in names))


@pytest.mark.parametrize(
    ("task", "machine", "order", "left_out"),
    [
        ("inference", MACHINE, "eager onnx openvino trace script freeze compile", "aoti"),
        ("inference", WITH_GPU, "eager compile onnx openvino trace script freeze", "aoti"),
        ("train", MACHINE, "eager compile trace script", "freeze, onnx, openvino and aoti, which cannot train"),
        ("input_grad", MACHINE, "eager compile trace script", "which cannot train"),
        (
            "generate",
            MACHINE,
            "eager genai ctranslate2 compile",
            "trace, script, freeze, onnx, openvino and aoti, which cannot generate",
        ),
    ],
)
def test_the_likeliest_come_first_and_what_cannot_apply_is_only_named(search, task, machine, order, left_out):
    found = search({"compile": 1.5}, task, machine=machine)

    assert modes(found.names) == order.split() and left_out in " ".join(found.stages.passed_over)
    assert found.winner.startswith("compile") and found.race.best().confirmed


def test_training_compiles_with_what_has_paid_and_generation_tries_its_pair(search):
    assert search({"compile": 1.3, "fused=true": 1.2}, "train").winner == "compile fused=true"
    assert "compile cache=static compile_mode=reduce-overhead" in search({}, "generate", machine=WITH_GPU).names


@pytest.mark.parametrize(("gain", "is_quantized"), [(2, True), (1.2, False)])
def test_a_loop_that_is_far_ahead_ends_the_search_for_generation(search, gain, is_quantized):
    found = search({"genai": 3, "ctranslate2": gain, "quantize=int8": 2}, "generate", error=0.1)

    assert modes(found.names) == ["eager", "genai", "ctranslate2"] and found.winner == "genai quantize=int8"
    assert "genai quantize=int4" in found.names and ("ctranslate2 quantize=int8" in found.names) == is_quantized
    assert "own loop is 6.0× ahead" in " ".join(found.stages.passed_over)


def test_generation_on_the_cpu_is_not_quantized_by_torchao(search):
    names = search({"compile": 1.5}, "generate", error=0.1).names

    assert [name for name in names if "compile" in name] and not [n for n in names if "compile" in n and "int8" in n]


@pytest.mark.parametrize(("gain", "compiles"), [(1.15, True), (2, False)])
def test_int8_that_is_far_ahead_ends_the_search_and_that_is_said(search, gain, compiles):
    found = search({"onnx": 2, "quantize=int8": gain}, error=0.1)

    is_said = "int8 is 2.0× ahead" in " ".join(found.stages.passed_over)
    assert ("compile freezing=true" in found.names, is_said) == (compiles, not compiles)
    assert {"onnx quantize=int8_weights", "onnx quantize=int8_static"} < set(found.names)


@pytest.mark.parametrize(("gain", "goes_on"), [(2, True), (3, False)])
def test_nothing_more_is_compiled_once_another_runtime_is_out_of_reach(search, gain, goes_on):
    found = search({"onnx": gain, "quantize=int8": 1.15}, error=0.1)

    is_said = "more compilations" in " ".join(found.stages.passed_over)
    assert (sum("compile" in name for name in found.names) > 1, is_said) == (goes_on, not goes_on)


def test_only_what_has_paid_is_compiled_alone_or_as_one_of_a_pair(search):
    names = search({"onnx": 1.2, "dtype=bfloat16": 2}, error=0.1).names

    assert [name.removeprefix("compile freezing=true") for name in names if "compile" in name] == [
        "",
        " dtype=bfloat16",
        " quantize=int8_weights dtype=bfloat16",
    ]


def test_emulated_bfloat16_and_int8_for_a_last_layer_alone_are_left_out(search):
    found = search({"onnx": 2}, error=0.1, cpu=("x86_64", "avx2"), convolution_share=0.96)

    assert [name for name in found.names if "bfloat16" in name or "int8" in name] == ["onnx quantize=int8_static"]
    assert "this CPU has no instructions" in " ".join(found.stages.passed_over)


def test_a_latency_that_only_int8_meets_is_met(search):
    assert search({"onnx": 1.2, "quantize=int8": 3}, error=0.5, latency_ms=15).winner == "onnx quantize=int8"


def test_so_is_a_memory_that_only_a_slower_setting_meets(search):
    def megabytes(name):
        return 100 if name == "onnx quantize=int8_weights" else 400

    found = search({"quantize=int8_weights": 0.5}, error=0.5, memory_mb=200, megabytes=megabytes)

    assert (found.winner, found.race.best().confirmed) == ("onnx quantize=int8_weights", True)


@pytest.mark.parametrize(
    ("limits", "winner"),
    [({}, "onnx batch_size=1024"), ({"latency_ms": 100}, "onnx batch_size=16"), ({"latency_ms": 25}, "onnx")],
)
def test_throughput_takes_the_largest_batch_that_pays_and_keeps_to_the_limit(search, limits, winner):
    found = search({"onnx": 2, "compile": 0.5}, goal="throughput", typed={"instances"}, **limits)

    assert found.winner == winner


@pytest.mark.parametrize("goal", ["latency", "throughput"])
@pytest.mark.parametrize("time_s", [60, 90, 120])
def test_a_time_limit_is_kept_and_used_and_the_likely_winner_is_confirmed(search, goal, time_s):
    found = search({"onnx": 2}, goal=goal, time_s=time_s + 30 * (goal == "throughput"))

    best, limit_s = found.race.best(), time_s + 30 * (goal == "throughput")
    assert found.winner.startswith("onnx") and best.confirmed and best.stopped == "limit"
    assert found.testbed.now_s() <= limit_s
    only_compilers_wait = {cell.setup.mode.compiles for cell in found.race.left_waiting} == {True}
    assert found.testbed.now_s() > limit_s - 5 or only_compilers_wait


def test_what_would_not_fit_is_passed_over_for_what_does(search):
    found = search({"trace": 1.5}, "train", time_s=24, start_ms=200)

    assert found.winner == "trace" and found.race.left_waiting[0].name == "compile"
    assert not found.testbed.requests["compile", "calls"]


def test_a_candidate_that_is_cut_short_costs_the_others_of_its_set_nothing(search, monkeypatch):
    monkeypatch.setitem(BUILD_S, "script", 3600)

    found = search({"trace": 1.5}, "train", time_s=130)

    assert (found.winner, found.race.best().confirmed) == ("trace", True)
    assert "script" in [cell.name for cell in found.race.left_waiting] and not found.testbed.alive


@pytest.mark.parametrize("time_s", [0.5, 12, 60])
def test_when_time_runs_out_first_the_baseline_is_not_called_the_winner(search, time_s):
    found = search({"compile": 2}, time_s=time_s)

    best = found.race.best()
    assert (best.cell, best.confirmed, best.stopped) == (None, False, "limit")
    assert found.testbed.now_s() < time_s + 0.01


@pytest.mark.parametrize("limits", [{}, {"time_s": 100}])
def test_resumed_after_any_set_it_gives_the_same_answer_and_measures_only_the_rest(search, limits):
    gains = {"onnx": 1.5, "openvino": 1.2, "trace": 1.1}
    whole = search(gains, **limits)
    entries = whole.journal.entries

    for count in [1, *range(2, len(entries), 3), len(entries)]:
        resumed = search(gains, earlier=entries[:count], **limits)

        assert (resumed.winner, resumed.names, resumed.race.best().confirmed) == ("onnx", whole.names, True)
        assert resumed.journal.entries[:count] == entries[:count]
        assert resumed.testbed.requests["eager", "usage"] <= 2 * (len(resumed.journal.entries) - count)  # two a set


@pytest.mark.parametrize(
    ("limit_mb", "tried"),
    [
        (1300, []),
        (700, ["checkpointing=blocks", "batch_size=6 accumulate=2"]),
        (350, ["checkpointing=blocks", "batch_size=6 accumulate=2", "batch_size=3 accumulate=4"]),
        (200, ["checkpointing=blocks batch_size=6 accumulate=2", "checkpointing=blocks batch_size=3 accumulate=4"]),
    ],
)
def test_training_that_does_not_fit_gets_checkpointing_and_micro_batches_of_the_same_rows(search, limit_mb, tried):
    def megabytes(name):
        rows = int(next((word[11:] for word in name.split() if word.startswith("batch_size=")), 12))
        return 100 * rows / (2 if "checkpointing" in name else 1)

    found = search({}, "train", megabytes=megabytes, memory_mb=limit_mb, batch_size=12)

    saving = [name.removeprefix("eager ") for name in found.names if "checkpointing" in name or "accumulate" in name]
    assert [name for name in saving if name in tried] == tried and bool(saving) == bool(tried)
    assert megabytes(found.winner) <= limit_mb and not any("batch_size=1 " in name for name in saving)


@pytest.mark.parametrize(
    ("limits", "winner"),
    [({}, "instances=8"), ({"memory_mb": 45}, "instances=4"), ({"latency_ms": 70}, "instances=2")],
)
def test_throughput_shares_the_cores_out_within_the_limits(search, limits, winner):
    """Twice the instances take twice the memory, and half as long again for a step."""
    gains = {f"instances={2**n}": 1 / 1.5**n for n in (1, 2, 3)}

    def megabytes(name):
        return 10 * int(next((word[10:] for word in name.split() if word.startswith("instances=")), 1))

    machine = replace(MACHINE, threads=8)
    found = search(
        gains, goal="throughput", machine=machine, megabytes=megabytes, typed={"batch_size"}, batch_size=4, **limits
    )

    assert winner in found.winner.split() and found.race.best().speedup.value == pytest.approx(
        int(winner[10:]) * gains[winner], rel=0.01
    )


def test_a_stage_that_takes_twice_as_long_as_expected_does_not_lose_its_first_candidates(search, monkeypatch):
    monkeypatch.setattr(variations, "worth_trying", lambda cell: [{"batch_size": count} for count in range(2, 22)])
    checking = ScriptedReplicate.check

    def check_slowly(self, *arguments):
        self.testbed.spend(16_000 if "batch_size" in self.name else 8000)
        return checking(self, *arguments)

    monkeypatch.setattr(ScriptedReplicate, "check", check_slowly)

    found = search({"batch_size=2": 2}, "train", time_s=200)

    assert found.winner == "eager batch_size=2"
