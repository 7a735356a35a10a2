"""An ordinary project, with a helper module, a config file and a checkpoint."""

import torch

NET = """
from pathlib import Path
import json, torch
from lib.blocks import block

HERE = Path(__file__).parent

def build():
    config = json.loads((HERE / "conf/net.json").read_text())
    model = block(config["activation"])
    model.load_state_dict(torch.load("weights.pt"))
    return model
"""
BLOCKS = """
import torch

def block(activation):
    return torch.nn.Sequential(torch.nn.Linear(600, 600), getattr(torch.nn, activation)())
"""
MODEL = "model=custom", "model.factory=net.py:build", "model.input_shape=[600]", "threads=1"
KEY = "madeUp1keyOfTheConfig"


def write_project(project, activation="ReLU"):
    project.write("net.py", NET)
    project.write("lib/blocks.py", BLOCKS)
    project.write("conf/net.json", f'{{"activation": "{activation}", "api_key": "{KEY}"}}')
    torch.manual_seed(0)
    torch.save(torch.nn.Sequential(torch.nn.Linear(600, 600)).state_dict(), project.path / "weights.pt")  # over 1 MB
