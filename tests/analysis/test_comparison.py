import shlex
from dataclasses import replace

import pytest

from runner.analysis.across_sweeps.comparison import compare, conclusion, sameness
from runner.engine.stored.lookup import Stored
from runner.engine.stored.two_sweeps import compare_sweeps
from runner.records.errors import UserError
from runner.records.results import Speedup
from runner.records.samples import Fingerprint
from runner.records.sources import Sources
from runner.render.answers import comparison
from runner.storage.folder import SweepFolder
from tests.support.records import planned, planned_once
from tests.support.scripted import ScriptedTestbed, measured, steady


def speedup(low, high):
    verdict = "same" if 0.98 < low < high < 1.02 else "faster" if low > 1 else "inconclusive"
    return Speedup("eager", (low + high) / 2, low, high, verdict)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((1.1, 1.2), (1.25, 1.3), "holds"),
        ((1.1, 1.2), (1.9, 2.0), "does not hold"),
        ((65, 75), (300, 350), "does not hold"),
        ((0.99, 1.01), (0.995, 1.015), "holds"),
        ((1.9, 2.1), (0.99, 1.01), "does not hold"),
        ((1.9, 2.1), (0.9, 1.01), "does not hold"),
        ((1.1, 1.2), (0.9, 1.3), "cannot be told"),
        ((1.01, 1.04), (1.0, 1.019), "cannot be told"),
    ],
)
def test_conclusions(a, b, expected):
    assert conclusion(speedup(*a), speedup(*b), 0.02)[0] == conclusion(speedup(*b), speedup(*a), 0.02)[0] == expected


def test_a_slower_machine_is_no_regression_and_lone_cells_are_listed():
    a = measured(planned("mode=eager,trace,script"), ScriptedTestbed(steady(eager=10, trace=8, script=9)))
    b = measured(planned("mode=eager,trace,freeze"), ScriptedTestbed(steady(eager=30, trace=24, freeze=9)))
    found = compare(a, b)
    assert [(match.name, match.conclusion) for match in found.cells] == [("eager", None), ("trace", "holds")]
    assert (found.only_in_a, found.only_in_b) == (["script"], ["freeze"])


def test_rounding_is_told_from_other_weights():
    ours = Fingerprint("a", [0.5, -1.25])
    assert sameness(ours, ours) == "same"
    assert sameness(ours, Fingerprint("b", [0.5000001, -1.25])) == "rounding"
    assert sameness(ours, Fingerprint("b", [0.51, -1.25])) == "different"


def test_the_narrower_margin_judges_both():
    wide, narrow = Speedup("eager", 1.08, 1.07, 1.09, "same"), speedup(0.99, 1.01)
    assert conclusion(wide, narrow, 0.02) == ("does not hold", "faster in A, same in B")


def test_a_speedup_that_rose_is_said_to_have():
    assert conclusion(speedup(1.1, 1.2), speedup(1.25, 1.3), 0.02) == ("holds", "faster in both, by more in B")
    assert conclusion(speedup(1.1, 2), speedup(1.5, 4), 0.02)[1].endswith("too noisy to say whether by as much")


def test_too_little_memory_refutes_nothing():
    a = measured(planned_once("mode=eager,trace"), ScriptedTestbed(steady(eager=10, trace=8)))
    b = replace(a, cells=[a.cells[0], replace(a.cells[1], status="oom", speedup=None, step_ms=None)])
    assert compare(a, b).cells[1].conclusion == "cannot be told"


@pytest.mark.parametrize(("dirty", "revisions"), [(False, "aaaaaaaaaa,bbbbbbbbbb"), (True, "aaaaaaaaaa,working")])
def test_two_commits_are_named_with_the_command_that_measures_them_in_turns(dirty, revisions):
    def at(commit, factor, dirty=False):
        results = measured(
            planned_once("mode=eager,trace"), ScriptedTestbed(steady(eager=10 * factor, trace=8 * factor))
        )
        files = Sources(files={"net.py": "same", "pkg/layers.py": commit})
        return replace(results, git={"commit": commit * 40, "dirty": dirty}, sources=files)

    text = comparison.render(compare(at("a", 1), at("b", 3, dirty)), "table")
    said = " ".join(text.split())
    assert "commit aaaaaaaaaa bbbbbbbbbb" in said and "model squeezenet1_0" in said and "baseline eager eager" in said
    assert "takes 3.00 times as long in B as in A" in said and "The code differs in layers.py." in said
    (command,) = (line for line in text.splitlines() if "python -m runner" in line)
    assert shlex.split(command)[-3:] == ["mode=eager,trace", f"revision={revisions}", "gate=true"]


def sweep(*arguments, script_ms=6.25):
    testbed = ScriptedTestbed(lambda cell, call: script_ms if "script" in cell else 10, jitter=0.001)
    return measured(planned_once("mode=eager,script", *arguments, "measure=quick"), testbed)


def said(found):
    return " ".join(comparison.render(found, "table").split())


@pytest.mark.parametrize(
    ("setting", "differs", "places"),
    [
        ("batch_size=64", "batch_size (1 in A, 64 in B).", ("at batch 1", "at batch 64")),
        ("seed=1", "seed (0 in A, 1 in B).", ("with seed=0", "with seed=1")),
        (
            "bailout_depth=0",
            "bailout_depth (default in A, 0 in B).",
            ("with bailout_depth=default", "with bailout_depth=0"),
        ),
        ("model=simple_net", "model (squeezenet1_0 in A, simple_net in B)", ("in A", "in B")),
    ],
)
def test_one_changed_setting_is_named_first_and_the_ways_are_paired(setting, differs, places):
    found = compare(sweep(), sweep(setting, script_ms=9))
    assert said(found).startswith(f"What differs: {differs}")
    assert f"script gains 1.60× {places[0]} and 1.11× {places[1]}. Of 1 conclusion, 1 does not hold." in said(found)
    assert (found.only_in_a, found.only_in_b) == ([], [])
    assert "may be the machine" not in said(found)


def test_groups_pair_by_what_both_sweeps_swept():
    found = compare(sweep("batch_size=1,2"), sweep("batch_size=2,1", "seed=1"))
    assert [(match.name, [one.key for one in match.differences]) for match in found.cells if match.conclusion] == [
        ("script batch_size=1", ["seed"]),
        ("script batch_size=2", ["seed"]),
    ]


def test_different_ways_are_never_paired():
    found = compare(sweep("precision=float32,bfloat16"), sweep("precision=float32,float16", "seed=1"))
    assert [match.name for match in found.cells] == ["eager float32", "script float32"]


def test_several_counterparts_get_what_to_type_and_that_pairs_them(tmp_path):
    a, b = sweep(), Stored(SweepFolder(tmp_path), sweep("batch_size=8,64"))
    undecided = compare_sweeps(a, b, [])
    assert (undecided.cells, undecided.choice) == ([], ["batch_size=1,8"])
    assert "add for example: batch_size=1,8" in said(undecided)
    assert "1.60× at batch 1 and 1.60× at batch 8." in said(compare_sweeps(a, b, undecided.choice))
    assert "at batch 64." in said(compare_sweeps(a, b, ["batch_size=64"]))
    for mistake, words in (
        ("batchsize=8", "Did you mean batch_size"),
        ("batch_size=9", "Neither sweep has batch_size=9"),
    ):
        with pytest.raises(UserError, match=words):
            compare_sweeps(a, b, [mistake])


def test_a_setting_that_is_compared_within_a_group_is_a_way_until_one_value_is_picked(tmp_path):
    assert compare(sweep("batch_size=1,2", "versus=[batch_size]"), sweep("batch_size=4")).cells == []
    a, b = sweep("bailout_depth=2,5"), Stored(SweepFolder(tmp_path), sweep())
    assert [match.name for match in compare_sweeps(a, b, []).cells] == ["eager"]
    assert "script gains 1.60× with bailout_depth=5 and" in said(compare_sweeps(a, b, ["bailout_depth=5"]))


def test_other_code_under_one_name_is_said_and_gets_no_command_that_cannot_work():
    def at(owner, commit):
        results = sweep()
        cells = [replace(c, setup=replace(c.setup, origin=f"{owner}/model/net.py:build")) for c in results.cells]
        sources = Sources(files={"net.py": commit, f"only-{commit}.py": commit}, revisions={"HEAD": commit * 40})
        return replace(results, cells=cells, sources=sources, git={"commit": commit * 40, "dirty": False})

    text = said(compare(at("me", "a"), at("you", "b")))
    assert "the commit of HEAD (aaaaaaaaaa in A, bbbbbbbbbb in B), the model's origin and the code." in text
    assert "The code differs in net.py." in text and "revision=" not in text
