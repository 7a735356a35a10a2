"""On PYTHONPATH, it makes every process of a command run as on another machine: SIMULATED is `cuda` or `mac`."""

import os
import platform
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
PROGRAM = Path(sys.orig_argv[1]).name if sys.orig_argv[1:] else ""


def is_ours(frame):
    """psutil and torch do run on Linux, and must go on seeing it."""
    while Path(frame.f_code.co_filename).name in ("pathlib.py", "_local.py", "_abc.py", "sitecustomize.py"):
        if not (frame := frame.f_back):
            return False
    file = frame.f_code.co_filename
    return file.startswith(str(ROOT / "runner")) or Path(file).name in ("best.py", "recipe.py", "served.py")


def without_for_us(function, error):
    def refusing(*args, **kwargs):
        if error(*args) and is_ours(sys._getframe()):
            raise error(*args)
        return function(*args, **kwargs)

    return refusing


def be_a_mac():
    import builtins
    import io
    import resource
    from types import SimpleNamespace

    class Platform(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            return other == ("darwin" if is_ours(sys._getframe()) else "linux")

        def __ne__(self, other):
            return not self == other

    def missing(file, *_):
        return FileNotFoundError(2, "No such file", file) if str(file).startswith(("/proc/", "/sys/")) else None

    def in_bytes(who, plain=resource.getrusage):
        usage = plain(who)
        fields = {name: getattr(usage, name) for name in dir(usage) if name.startswith("ru_")}
        return SimpleNamespace(**fields | {"ru_maxrss": 1024 * usage.ru_maxrss})

    sys.platform, resource.getrusage = Platform("linux"), in_bytes
    platform.libc_ver = lambda: ("", "")
    builtins.open = io.open = without_for_us(io.open, missing)
    os.stat = without_for_us(os.stat, missing)
    for name in "sched_getaffinity", "sched_setaffinity":
        setattr(os, name, without_for_us(getattr(os, name), lambda *_: AttributeError("macOS has no affinity")))


def have_a_gpu(is_a_mac):
    sys.path.append(str(ROOT))
    import dataclasses

    import pytest
    import torch

    from runner.worker import main_thread, replicate
    from runner.worker.timing.clock import clock_for
    from tests.support.simulated_gpu import Card, MacCard

    patch = pytest.MonkeyPatch()
    card = (MacCard if is_a_mac else Card)(patch)
    replicate.clock_for = clock_for  # its processes share no scripted time
    kind, context, entered = replicate.TorchReplicate, card.new_context(), []
    describe_machine, set_up = kind.describe_machine, kind.set_up

    def enter():
        entered.append(context.answering(""))
        entered[-1].__enter__()

    def be_available():
        """For what is handed over. An optimizer would go on to ask the real driver."""
        patch.setattr(torch.cuda, "is_available", lambda: not is_a_mac)
        patch.setattr(torch.cuda, "device_count", lambda: 1)

    def with_the_gpu(self):
        devices = {"mps": "mps"} if is_a_mac else {"cuda:0": "GPU-0"}
        return dataclasses.replace(describe_machine(self), devices=devices | {"cpu": "cpu"})

    def set_up_on_the_gpu(self, setup, resolved):
        if resolved.device != "cpu" and not entered:
            enter()
            if setup.model.code == "script":  # which has the main thread, and each thread has its own modes
                main_thread.call(enter)
            else:
                be_available()
        set_up(self, setup, resolved)

    kind.describe_machine, kind.set_up = with_the_gpu, set_up_on_the_gpu
    if PROGRAM == "best.py":
        be_available()
        enter()


if os.environ["SIMULATED"] == "mac":
    be_a_mac()
if PROGRAM in ("worker_entry.py", "best.py"):
    have_a_gpu(os.environ["SIMULATED"] == "mac")
