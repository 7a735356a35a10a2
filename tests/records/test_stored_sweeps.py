"""tests/stored holds a sweep of every format that was released. Never change them."""

import json
from pathlib import Path

import pytest

from runner.records.errors import UserError
from runner.records.folder import read_results

STORED = Path(__file__).parent.parent / "stored" / "format-1"


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def test_format_1_opens_whole(project):
    stored = json.loads((STORED / "results.json").read_text())
    assert contains(json.loads(project.run("report", STORED, "--format", "json").out), stored)
    assert "baseline" in project.run("report", STORED, "--baseline", "trace", "--format", "html").out
    assert project.run("reproduce", STORED, "tracking=none").status == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:500], "cut short"),
        (lambda text: '{"accuracy": 0.9}', "not a sweep's results"),
        (lambda text: "[]", "not a sweep's results"),
        (lambda text: text.replace('"format": 1', '"format": 99'), "Upgrade"),
        (lambda text: text.replace('"axes"', '"other"'), "damaged.*axes"),
        (lambda text: text.replace('"median": ', '"median": "x", "was": '), "expected a number"),
        (lambda text: text.replace('"id": "', '"id": "../'), "ids"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, change, message):
    (tmp_path / "results.json").write_text(change((STORED / "results.json").read_text()))
    with pytest.raises(UserError, match=message):
        read_results(tmp_path / "results.json")
