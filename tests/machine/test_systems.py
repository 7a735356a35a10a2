"""What differs on Windows and macOS, as far as it can be shown on any system."""

import re
import sys

import pytest

from runner import system
from runner.machine import windows
from runner.records.errors import UserError
from runner.records.sources import Sources
from runner.storage.workspace import Workspace
from runner.system import quoted
from runner.ways import cpu
from tests.support.records import matrix, setup_of


@pytest.fixture
def on_windows(monkeypatch):
    monkeypatch.setattr(system, "IS_WINDOWS", True)


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (r"C:\runs\a-1", r"C:\runs\a-1"),
        (r"C:\Zoë's runs", r'''"C:\Zoë's runs"'''),
        ("mode=eager,trace", '"mode=eager,trace"'),
        ("label=$it's", "'label=$it''s'"),
    ],
)
def test_a_command_for_windows_has_its_quotes(on_windows, argument, expected):
    assert quoted(argument) == expected


@pytest.mark.parametrize("override", ["ranks=2", "measure.start=fork", "host=box"])
def test_windows_refuses_what_it_cannot_run(on_windows, override):
    with pytest.raises(UserError, match=f"{re.escape(override.partition('=')[0])}.* WSL2"):
        windows.refuse_what_it_lacks(setup_of("model=simple_net", override))


def test_and_a_script_before_it_is_looked_for(on_windows):
    with pytest.raises(UserError, match=r"A script .* WSL2"):
        matrix("--", "python.exe", "train.py")


def test_a_reproduction_on_windows_gets_copies_and_no_links(on_windows, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.txt").write_text("a")
    workspace = Workspace(tmp_path / "top", Sources(started_in=str(tmp_path)))

    workspace.link(tmp_path / "data", tmp_path / "data")
    (workspace.folder / "data/a.txt").write_text("changed")

    assert (tmp_path / "data/a.txt").read_text() == "a"


def test_elsewhere_numpy_tells_the_same_features_as_linux(monkeypatch):
    here = cpu.cpu_features()
    monkeypatch.setattr(sys, "platform", "darwin")

    assert cpu.cpu_features() == [here[0], *(name for name in here[1:] if name in cpu.BY_NUMPY.values())]
    assert cpu.lacking_features([*here, "one that only Linux tells"]) == []


def test_pinning_elsewhere_warns(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.warns(UserWarning, match="Only Linux"):
        cpu.pin_instance(0, 2, 1)


def test_the_peak_holds_what_was_written():
    size = 64 * 2**20
    block = b"x" * size

    assert len(block) < system.peak_resident_bytes() < 1000 * size
