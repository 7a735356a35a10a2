"""The manual's step for CI, word for word, on a real repository."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

RECIPE = re.search(r"```sh\n(.*?)```", (Path(__file__).parents[2] / "docs/reproducing.md").read_text(), re.DOTALL)[1]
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
    variables = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "GITHUB_STEP_SUMMARY": str(summary)}
    done = subprocess.run(
        ["bash", "-ec", RECIPE], cwd=project.path / "clone", env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert headline in summary.read_text().partition("\n")[0]
