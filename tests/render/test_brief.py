"""What the terminal shows when a sweep ends."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from runner.analysis import findings
from runner.engine.outcome import Outcome
from runner.records.machine import Conditions
from runner.records.results import Speedup, UnderLoad
from runner.records.samples import AllocatorCost, Check
from runner.render.formats import html, markdown, terminal
from runner.render.numbers import with_interval
from runner.render.sweep import overview
from runner.storage.folder import SweepFolder
from tests.support.records import planned_once
from tests.support.scripted import ScriptedTestbed, measured

MODES = "mode=eager,trace,script"
JIT = {"fused_groups": 0, "differentiated_graphs": 0, "cpu_fuser": False}


def sweep(*arguments):
    def step_ms(name, call):
        return 40 / (1 if "eager" in name else 4 if "resnet18" in name else 1.1)

    return measured(planned_once(*arguments, "measure=quick"), ScriptedTestbed(step_ms, jitter=0.002))


def changed(results, change):
    cells = [replace(cell, **change(cell)) for cell in results.cells]
    groups = {group.id: group for group in results.groups}
    return replace(results, cells=[replace(c, findings=findings.of(c, groups[c.group], cells)) for c in cells])


def shown(results):
    return terminal.as_text(Outcome(results, SweepFolder(Path("out")), run_id="0" * 32).blocks())


def as_on_a_real_machine(cell):
    jit = {"mode": JIT, "deprecations": ["torch.jit.script is deprecated"]} if cell.speedup else {}
    return {
        "facts": replace(cell.facts, allocator_cost=AllocatorCost(0.48, 3366), **jit),
        "check": cell.speedup and Check(12, ["outputs"], 0, "close"),
    }


def probably(value, low, high):
    return lambda cell: {"speedup": cell.speedup and Speedup("eager", value, low, high, "inconclusive")}


@pytest.fixture
def small_screen(monkeypatch):
    monkeypatch.setattr(terminal, "screen_lines", lambda: 24)


@pytest.fixture(scope="module")
def three_models():
    return sweep("model=squeezenet1_0,resnet18,densenet121", MODES)


@pytest.fixture(scope="module")
def first():
    return changed(sweep(MODES), as_on_a_real_machine)


@pytest.mark.parametrize(
    "trouble",
    [
        lambda cell: {},
        probably(1.11, 1.05, 1.18),
        lambda cell: {"first_calls_ms": [250, 121 + len(cell.name), 40]},
        lambda cell: {"under_load": cell.speedup and UnderLoad(1.04, 1.1 + len(cell.name) / 100, 1.4, 48)},
    ],
)
def test_the_first_sweep_takes_20_lines_with_one_table_and_two_notes(first, trouble):
    lines = shown(changed(first, trouble)).splitlines()
    assert len(lines) <= 20
    assert sum(line.startswith("cell ") for line in lines) == 1
    assert sum(line.startswith(("! ", "? ")) for line in lines) == 2
    assert "Outputs of trace and script match eager on 12 unseen inputs (exactly)." in lines


def test_what_is_left_out_is_counted_and_shown_on_request(first):
    assert "1 more note: details=true shows them" in shown(first)
    for words in "deprecated", "calls 1, 2, 3":
        assert words not in shown(first)
        assert words in shown(replace(first, details=True))
        assert words in html.render(first)


@pytest.mark.parametrize("render", [shown, markdown.render, html.render])
@pytest.mark.parametrize(
    ("speedup", "sentence", "word"),
    [
        ((1.11, 1.05, 1.18), "trace is probably 1.11× faster than eager.", "probably faster"),
        ((0.8, 0.7, 0.9), "trace is probably 1.25× slower.", "probably slower"),
        ((1.05, 0.998, 1.1), "No cell is clearly faster than eager.", "inconclusive"),
    ],
)
def test_the_words_agree_with_the_interval(first, render, speedup, sentence, word):
    text = " ".join(render(changed(first, probably(*speedup))).split())
    assert sentence in text
    assert text.count(word) >= 2
    assert ("No cell is clearly" in text) == (word == "inconclusive")


def test_an_end_near_1_shows_its_side():
    assert with_interval(Speedup("eager", 1.05, 0.998, 1.1, "inconclusive")) == "1.050 [0.998, 1.100]"


def test_several_groups_say_probably_too():
    results = changed(sweep(MODES, "batch_size=1,2"), probably(1.11, 1.05, 1.18))
    assert "The baseline is probably beaten in 2 groups." in overview.headline(results)
    assert overview.table(results).rows[0][1] == "probably trace (not settled)"


def test_a_busy_machine_is_in_the_headline_and_the_first_note(first):
    busy = replace(first, groups=[replace(first.groups[0], conditions=Conditions(other_cores=1.5, crowded=True))])
    lines = shown(changed(busy, lambda cell: {})).splitlines()
    assert lines[1].startswith("The machine was busy")
    assert next(line for line in lines if line.startswith("! ")).startswith("! all cells: Other processes held")


def test_several_models_get_a_geometric_mean_that_names_what_it_lacks(three_models):
    failed = {"status": "failed", "reason": "scripted", "step_ms": None, "speedup": None}
    (mean,) = overview.means_across_models(
        changed(three_models, lambda cell: failed if cell.name == "resnet18 script" else {})
    )
    assert mean.startswith(f"Geometric mean over 3 models, against eager: trace {(1.1 * 4 * 1.1) ** (1 / 3):.2f}")
    assert "script 1.10" in mean
    assert mean.endswith("(on 2 of them).")
    assert overview.means_across_models(sweep(MODES, "batch_size=1,2")) == []


@pytest.mark.parametrize("details", [False, True])
@pytest.mark.usefixtures("small_screen")
def test_the_answer_is_on_the_screen_when_a_long_sweep_ends(details):
    lines = shown(replace(sweep(MODES, "batch_size=range(1,8)"), details=details)).splitlines()
    assert len(lines) > 24
    assert any(line.startswith("21 cells in 7 groups") for line in lines[-12:])


@pytest.mark.parametrize(
    ("doubt", "sentence"),
    [
        ({"repeat_speedup": 4.0}, "The time of resnet18 script holds only for repeated inputs."),
        ({"unfit": "it returns a tuple"}, "resnet18 script cannot take the model's place."),
    ],
)
def test_a_doubtful_cell_is_named_in_the_headline_and_left_out_of_the_mean(three_models, doubt, sentence):
    results = changed(three_models, lambda cell: doubt if cell.name == "resnet18 script" else {})
    assert overview.headline(results).endswith(sentence)
    assert re.search(r"script 1\.10\d* \[.*\] \(on 2 of them\)", overview.means_across_models(results)[0])


def test_a_model_with_another_baseline_is_named_and_left_out_of_the_mean(three_models):
    group, (eager, trace, _) = three_models.by_group()[1]
    changes = {eager.id: {"status": "failed", "step_ms": None}, trace.id: {"speedup": None}}
    results = changed(three_models, lambda cell: changes.get(cell.id, {}))
    results = replace(results, groups=[replace(g, baseline=trace.id) if g == group else g for g in results.groups])
    (mean,) = overview.means_across_models(results)
    assert mean.startswith("Geometric mean over 2 models, against eager: trace 1.10")
    assert "resnet18 trace is the baseline, because resnet18 eager failed." in shown(results)


def test_warnings_that_do_not_fit_are_counted_as_warnings(first):
    def troubles(cell):
        load = cell.speedup and UnderLoad(1.04, 1.1, 1.4, 48)
        return probably(1.11, 1.05, 1.18)(cell) | {"repeat_speedup": 4.0, "under_load": load}

    (more,) = (line for line in shown(changed(first, troubles)).splitlines() if line.startswith("More"))
    assert "1 more warning, " in more and len(more) <= 80


@pytest.mark.usefixtures("small_screen")
def test_a_long_gate_ends_with_its_answer():
    lines = shown(sweep(MODES, "batch_size=range(1,13)", "gate=true")).splitlines()
    assert any(line.startswith("Gate passed") for line in lines[-12:])


def test_a_narrow_overview_keeps_the_speedup(three_models):
    table = overview.table(three_models)
    long_names = [["a" * 30, "b" * 30, *row[2:]] for row in table.rows]
    assert "speedup" in terminal.as_text([replace(table, rows=long_names)])


def test_an_interval_of_many_digits_is_called_wide():
    assert with_interval(Speedup("eager", 1.05, 1e-15, 1e15, "inconclusive")) == "1.05 [very wide]"
