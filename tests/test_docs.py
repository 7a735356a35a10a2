"""The manual's examples. Each that shows output has the results.json of a real run of its command in tests/manual."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from runner.analysis import findings
from runner.commands import reproduce
from runner.engine.outcome import Outcome
from runner.engine.stored.lookup import Stored
from runner.records.results import Cell
from runner.render.formats import terminal
from runner.storage.folder import SweepFolder, read_results
from runner.tracking import saved_views

ROOT = Path(__file__).parent.parent
MANUAL = ROOT / "tests/manual"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text().replace("\\\n", ""), re.DOTALL)


def arguments_of(line):
    return shlex.split(re.sub(r"^(\$ )?(torch-matrix|python -m runner) ", "", line), comments=True)


SHOWN = [
    pytest.param(*text.split("\n", 1), id=page.stem)
    for page in PAGES
    for _, text in blocks(page)
    if text.startswith("$ ") and not text.startswith("$ torch-matrix ui")
]


@pytest.fixture(scope="module")
def stored():
    return [read_results(file) for file in MANUAL.glob("*.json")]


def printed(arguments, stored):
    """What the command printed when it made its stored results, by today's code."""
    if arguments[0] == "compare":
        files = [re.sub("=([AB])$", lambda name: f"={MANUAL}/machine_{name[1].lower()}.json", one) for one in arguments]
        return subprocess.run([sys.executable, "-m", "runner", *files], capture_output=True, text=True).stdout
    (results,) = (one for one in stored if one.arguments in (arguments, ["-m", *arguments]))
    folder = SweepFolder(Path("SWEEP"))
    originals = (one for one in stored if one.sweep_id == results.reproduces)
    closing = [block for one in originals for block in reproduce.against(one, Stored(folder, results))]
    return terminal.as_text(Outcome(results, folder).blocks(closing)).replace("python -m runner", "torch-matrix")


@pytest.mark.parametrize(("command", "output"), SHOWN)
def test_an_example_shows_what_its_command_printed(stored, command, output):
    whole = printed(arguments_of(command), stored)

    pieces = (re.escape(piece) for piece in re.split(r"(?m)^\.\.\.\n", output) if piece)
    assert output.strip() and re.search("(?sm)^" + ".*?^".join(pieces), whole), whole


def test_the_links_shown_for_ui_are_those_that_it_prints():
    (_, shown), *_ = blocks(ROOT / "docs/mlflow.md")
    place, sweep_id = ("http://127.0.0.1:5000", "1"), re.search(r"\d{8}-\d{6}-\w+", shown)[0]

    assert re.findall(r"http\S+", shown) == [
        saved_views.cells_link(*place, sweep_id, has_view=True),
        saved_views.view_link(*place, saved_views.ALL_SWEEPS),
    ]


@pytest.mark.extended
@pytest.mark.parametrize("page", ["models.md", "steps.md"])
def test_the_examples_run(project, page):
    shutil.copytree(ROOT / "examples", project.path / "examples")
    commands = []
    for language, text in blocks(ROOT / "docs" / page):
        if language != "console":
            project.write(text.partition("\n")[0].removeprefix("# "), text)
        else:
            commands += text.splitlines()[: 1 if text.startswith("$ ") else None]

    assert len(commands) >= 3
    for command in commands:
        done = project.sweep(*arguments_of(command))
        assert set(done.statuses.values()) == {"ok"}, done.said
    for program in project.path.glob("measure.py"):
        ran = subprocess.run([sys.executable, program], cwd=project.path, capture_output=True, text=True)
        assert "speedup [95%]" in ran.stdout, ran.stderr


def test_every_field_and_finding_is_documented():
    text = (ROOT / "docs/results.md").read_text()
    names = [*Cell.__dataclass_fields__, *findings.CODES]
    assert [name for name in names if f"`{name}`" not in text] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.+)", file.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page.name, anchor)
