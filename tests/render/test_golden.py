"""Each stored sweep in each format, against tests/golden. After a change that is meant, run it with UPDATE_GOLDEN=1."""

import json
import os
from pathlib import Path

import pytest

from runner.analysis.exit_status import judge
from runner.cli import dispatch
from runner.render.answers import gate
from runner.storage.folder import read_results

TESTS = Path(__file__).parent.parent
SWEEPS = sorted(path.name for path in (TESTS / "stored").iterdir() if path.is_dir())
# Fields that nothing read or documented. The last two are now in `recipe_inputs`.
RETIRED = {"is_function", "is_plain_call", "gpu_other_processes", "in_training_mode", "call_has_gradients"}
SUFFIXES = {"table": "txt", "markdown": "md", "csv": "csv", "html": "html"}


def assert_golden(name, text):
    file = TESTS / "golden" / name
    if os.environ.get("UPDATE_GOLDEN"):
        file.write_bytes(text)
    assert text.decode() == file.read_bytes().decode()


@pytest.fixture
def printed(capfdbinary):
    def run(*arguments):
        assert dispatch([str(argument) for argument in arguments]) == 0
        return capfdbinary.readouterr().out

    return run


@pytest.mark.parametrize("form", SUFFIXES)
@pytest.mark.parametrize("sweep", SWEEPS)
def test_report(printed, sweep, form):
    assert_golden(f"{sweep}.{SUFFIXES[form]}", printed("report", TESTS / "stored" / sweep, "--format", form))


@pytest.mark.parametrize("sweep", SWEEPS)
def test_json_has_all_that_was_stored(printed, sweep):
    stored = json.loads((TESTS / "stored" / sweep / "results.json").read_text())
    assert contains(json.loads(printed("report", TESTS / "stored" / sweep, "--format", "json")), stored)


@pytest.mark.parametrize("sweep", ["format-1", "format-1-training"])
def test_results_worked_out_again_from_the_samples(printed, sweep):
    assert_golden(f"{sweep}.rebased.txt", printed("report", TESTS / "stored" / sweep, "--baseline", "trace"))


def test_gate():
    results = read_results(TESTS / "stored/format-1-gate/results.json")
    assert_golden("format-1-gate.gate.md", gate.render(results, *judge(results)).encode())


def test_compare(printed):
    assert_golden("compare.txt", printed("compare", TESTS / "stored/format-1", TESTS / "stored/format-1-training"))


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], part[key]) for key in part.keys() - RETIRED)
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    is_no_interval = isinstance(part, float) and (0 < part < 1e-15 or part > 1e15)  # as one repeat's was stored
    return whole in (0, None) if is_no_interval and not whole else whole == part
