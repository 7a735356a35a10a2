"""On a host that has only Python: build the controller's environment, and start the agent in it."""

import dataclasses
import json
import os
import sys

from runner.engine.hosts.messages import Channel
from runner.environments.building import build
from runner.records import codec
from runner.records.locks import Request

START = "import sys; sys.path[0] = sys.argv[1]; from runner.agent import main; main()"


def main(package_folder: str, request: str) -> None:
    channel = Channel(sys.stdin.buffer, sys.stdout.buffer)
    wanted = dataclasses.replace(codec.decode(Request, json.loads(request)), pythons=[sys.executable])
    built = build(wanted, "the runner", lambda line: channel.send("progress", text=line))
    if built.problem:
        sys.exit(built.problem)
    os.execv(built.executable, [built.executable, "-c", START, package_folder])
