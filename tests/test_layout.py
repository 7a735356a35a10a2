"""A thing lives in its own files, and its conditions are written out."""

import ast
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


def is_a_condition(node):
    is_a_test = isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("bool", "any", "all")
    return is_a_test or isinstance(node, ast.Compare) or isinstance(getattr(node, "op", None), ast.Not)


def is_a_trick(node):
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return is_a_condition(node.left) or is_a_condition(node.right)
    if isinstance(node, ast.IfExp):
        return any(isinstance(inner, ast.IfExp | ast.NamedExpr) for inner in ast.walk(node) if inner is not node)
    if isinstance(node, ast.For):
        return isinstance(node.iter, ast.IfExp)
    return isinstance(node, ast.If) and isinstance(node.test, ast.IfExp)


def test_conditions_are_written_out():
    trees = {file.relative_to(PACKAGE): ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py")}
    tricks = [f"{file}:{node.lineno}" for file, tree in trees.items() for node in ast.walk(tree) if is_a_trick(node)]
    assert tricks == []
