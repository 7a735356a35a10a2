import shutil
from pathlib import Path

import pytest
import torch


class Scripts:
    def __init__(self, project):
        self.project = project
        shutil.copytree(Path(__file__).with_name("styles"), project.path, dirs_exist_ok=True)
        (project.path / "data").mkdir()
        images = torch.randn(64, 2, 8, 8, generator=torch.Generator().manual_seed(0))
        torch.save((images, torch.arange(64) % 3), project.path / "data/rows.pt")

    def sweep(self, settings, command, first=()):
        arguments = self.project.sweep_arguments(*settings.split())
        folder = next(one for one in arguments if one.startswith("hydra.sweep.dir=")).partition("=")[2]
        return self.project.run(*first, *arguments, "--", "python", *command.split(), folder=folder)


@pytest.fixture
def scripts(project):
    return Scripts(project)
