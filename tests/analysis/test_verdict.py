"""One verdict on a cell's results decides what the terminal says, whether a gate passes, and who can win."""

import re
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

from runner.analysis.exit_status import judge
from runner.records import verdict
from runner.records.protocol import Checked
from runner.records.samples import Deviation, Inspection, Scores
from runner.render.formats import terminal
from tests.support import racing
from tests.support.records import planned_once
from tests.support.scripted import ScriptedReplicate, ScriptedTestbed, measured, steady

SAME = Deviation(1e-7, True, baseline="a", where="output")
OTHER = Deviation(0.05, False, baseline="a", where="output")
SCORES = Scores("accuracy", rows=10_000, units=10_000, value=0.9, baseline=0.9, squares=0, is_count=True)
NO_LIMIT, ON_ERROR, ON_METRIC = {}, {"error": 0.01}, {"metric_drop": 0.01}

# What the check finds and the limit; then the code, the gate's exit status, whether it wins, and what is printed.
CASES = [
    (Inspection(SAME), NO_LIMIT, "same", 0, True, "match"),
    (Inspection(not_compared="dropout", draws_other_numbers=True), NO_LIMIT, "only_random", 0, True, "dropout"),
    (Inspection(not_compared="dropout", draws_other_numbers=True), ON_ERROR, "weak_evidence", 5, False, "too random"),
    (Inspection(not_compared="another model", does_other_work=True), NO_LIMIT, "other_work", 0, False, "other work"),
    (Inspection(not_compared="another model", does_other_work=True), ON_ERROR, "no_deviation", 3, False, "another"),
    (Inspection(OTHER), {"error": 0.1}, "within_limit", 0, True, "5%"),
    (Inspection(OTHER, scores=SCORES), ON_METRIC, "within_limit", 0, True, "accuracy"),
    (Inspection(OTHER), NO_LIMIT, "differs", 0, False, "differ"),
    (Inspection(not_compared="other shapes"), NO_LIMIT, "not_compared", 0, False, "other shapes"),
    (Inspection(unchecked="no tensors"), NO_LIMIT, "unchecked", 0, False, "no tensors"),
    (Inspection(SAME, unfit="it drops a field"), NO_LIMIT, "unfit", 0, False, "it drops a field"),
    (Inspection(SAME, unfit="it drops a field"), ON_ERROR, "unfit", 5, False, "it drops a field"),
    (Inspection(OTHER, scores=replace(SCORES, rows=9, units=9)), ON_METRIC, "too_few_rows", 5, False, "9 rows"),
    (Inspection(OTHER, scores=replace(SCORES, doubt="chance")), ON_METRIC, "metric_in_doubt", 5, False, "chance"),
    (Inspection(OTHER), ON_ERROR, "over_error_limit", 3, False, "beyond limit.error"),
    (Inspection(OTHER, scores=replace(SCORES, value=0.8)), ON_METRIC, "over_metric_limit", 3, False, "beyond limit"),
    (Inspection(unchecked="no tensors"), ON_ERROR, "no_check", 3, False, "cannot be compared: no tensors"),
    (Inspection(not_compared="other shapes"), ON_ERROR, "no_deviation", 3, False, "other shapes"),
    (Inspection(OTHER, not_evaluated="it raised"), ON_METRIC, "no_metric", 3, False, "it raised"),
]


@pytest.mark.parametrize(("found", "limit", "code", "gate_status", "wins", "words"), CASES)
def test_the_terminal_the_gate_and_the_race_agree(monkeypatch, found, limit, code, gate_status, wins, words):
    def check(replicate, baseline, is_baseline, is_alone, on_cpu, evaluates):
        return Checked(None, Inspection() if is_baseline else found)

    monkeypatch.setattr(ScriptedReplicate, "check", check)
    limits = [f"limit.{key}={value}" for key, value in limit.items()]
    asked = planned_once("label=a,b", "gate=true", "model.metric=math:fsum", *limits)

    results = measured(asked, ScriptedTestbed(steady(a=10, b=5)))
    race = racing.race(ScriptedTestbed(steady(a=10, b=5)), racing.candidates("ab", **limit))

    assert (results.cells[1].results_code, judge(results)[0]) == (code, gate_status)
    assert words in " ".join(terminal.render(results).split())
    assert (race.best().cell == "b") == wins


def test_the_manual_explains_every_code():
    section = (Path(__file__).parents[2] / "docs/checking.md").read_text().partition("Its `code`")[2].partition("##")[0]
    codes = {*get_args(verdict.Accepted), *get_args(verdict.Doubtful), *get_args(verdict.Wrong)}
    assert codes <= set(re.findall(r"`(\w+)`", section))
