"""A thing lives in its own files."""

import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "runner"


def files_that_name(pattern, outside):
    files = (file for file in PACKAGE.rglob("*.py") if not any(file.is_relative_to(PACKAGE / one) for one in outside))
    return {file.relative_to(PACKAGE).as_posix() for file in files if re.search(pattern, file.read_text())}


def test_five_files_outside_their_package_know_of_scripts():
    script = r"""["']script["']|\bSCRIPT\b|\.script\b|is_script\b|InScript"""
    torchscript = "ways/runtimes"  # where `script` is a mode

    assert files_that_name(script, ["workloads/script", torchscript]) == {
        "commands/doctor.py",
        "matrix/app.py",
        "records/applicability.py",
        "records/parts.py",
        "records/samples.py",
    }


@pytest.mark.parametrize(
    ("pattern", "files"),
    [
        ("(?i)onnx", set()),
        ("memory_format", {"records/setup.py", "records/applicability.py", "storage/upgrades.py"}),
    ],
)
def test_a_way_is_named_only_by_its_own_files_and_the_tables(pattern, files):
    assert files_that_name(pattern, ["ways"]) == files
