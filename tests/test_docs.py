import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from runner.analysis import findings
from runner.records.results import Cell

ROOT = Path(__file__).parent.parent


@pytest.mark.extended
@pytest.mark.parametrize("page", ["models.md", "steps.md"])
def test_the_examples_run(project, page):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    commands = 0
    for language, text in blocks:
        if language != "console":
            project.write(text.partition("\n")[0].removeprefix("# "), text)
            continue
        for line in text.replace("\\\n", "").splitlines():
            done = project.sweep(*shlex.split(line)[1:])
            assert set(done.statuses.values()) == {"ok"}, done.said
            commands += 1
    assert commands == 5
    printed = subprocess.run([sys.executable, "measure.py"], cwd=project.path, capture_output=True, text=True)
    assert "speedup [95%]" in printed.stdout, printed.stderr


def test_every_field_and_finding_is_documented():
    text = (ROOT / "docs/results.md").read_text()
    names = [*Cell.__dataclass_fields__, *findings.CODES]
    assert [name for name in names if f"`{name}`" not in text] == []


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            file = page.parent / target
            assert file.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.+)", file.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )
