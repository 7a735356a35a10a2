"""What tells a user's model from another of its name."""

import subprocess

import pytest

from runner.storage.revisions import Revisions
from tests.support.records import setup_of


@pytest.mark.slow
def test_a_model_in_git_has_one_origin_in_every_clone_and_no_token_in_it(tmp_path):
    remotes = "git@example.com:team/models.git", "https://ci:secret@example.com/team/models.git", None
    origins = []
    for folder, remote in zip(("one", "two", "team/models"), remotes, strict=True):
        (file := tmp_path / folder / "a" / "net.py").parent.mkdir(parents=True)
        file.write_text("def build(): ...")
        setup = setup_of("model=custom", f"model.factory={file}:build", "model.input_shape=[1]")
        assert Revisions(tmp_path).with_origin(setup).origin == ""
        for command in filter(None, (["init", "-q"], remote and ["remote", "add", "origin", remote])):
            subprocess.run(["git", *command], cwd=tmp_path / folder, check=True)
        origins.append(Revisions(tmp_path).with_origin(setup).origin)
    assert origins == ["team/models/a/net.py:build"] * 3


@pytest.mark.slow
def test_a_notebooks_model_is_known_by_all_but_its_weights():
    import torch

    from runner.worker.models import live

    def origin(width=4, repeats=1, rows=1):
        model = torch.nn.Linear(4, width)
        model.repeats = repeats
        return live.origin(model, live.Given(torch.randn(rows, 4)))

    assert origin() == origin()
    assert len({origin(), origin(width=5), origin(repeats=2), origin(rows=2)}) == 4
