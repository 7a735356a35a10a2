"""The last step of the manual's workflow, word for word, on a real repository. `gh` only notes what it is given."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

WORKFLOW = re.search(r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/slowdowns.md").read_text(), re.DOTALL)[1]
RECIPE = yaml.safe_load(WORKFLOW)["jobs"]["speed"]["steps"][-1]["run"]
NET = """
    import time, torch

    class build(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = torch.nn.Conv2d(3, 2, 8, stride=8)

        def forward(self, x):
            {body}
"""


@pytest.mark.parametrize(
    ("body", "status", "headline"),
    [("return self.conv(x)", 0, "Gate passed"), ("return self.conv(x) * 0", 3, "Gate failed: revision=HEAD is wrong")],
    ids=["faster", "faster and wrong"],
)
@pytest.mark.extended
def test_the_recipe(project, body, status, headline):
    def git(folder, *arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        subprocess.run(["git", *identity, *arguments], cwd=project.path / folder, check=True, capture_output=True)

    project.write("origin/net.py", NET.format(body="return time.sleep(0.005) or self.conv(x)"))
    for command in ("init", "--initial-branch=main"), ("add", "."), ("commit", "-m", "Add the model"):
        git("origin", *command)
    git(".", "clone", "origin", "clone")
    project.write("clone/net.py", NET.format(body=body))
    git("clone", "commit", "-am", "Make it faster")

    summary = project.path / "summary.md"
    project.write("bin/gh", '#!/bin/sh\necho "$1 $2 $3" | cat - "$5" > ../comment').chmod(0o755)
    path = f"{project.path / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = {"PATH": path, "GITHUB_STEP_SUMMARY": str(summary), "GITHUB_BASE_REF": "main", "NUMBER": "7"}
    done = subprocess.run(
        ["bash", "-ec", RECIPE], cwd=project.path / "clone", env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert headline in summary.read_text().partition("\n")[0]
    assert (project.path / "comment").read_text() == "pr comment 7\n" + summary.read_text()
