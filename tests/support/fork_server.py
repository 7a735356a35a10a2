"""A process that has done the slow imports of one kind of process, and runs Python commands in its forks.

`forks.py` is the other end.
"""

import contextlib
import ctypes
import gc
import importlib
import os
import pickle
import runpy
import select
import socket
import sys
import tempfile
from pathlib import Path

from tests.support import forks


def preload_controller():
    import scipy.special  # noqa: F401

    from runner.commands import COMMANDS
    from runner.matrix import app
    from runner.render.formats import html
    from tests.support import caches, calm

    calm.script_a_calm_machine()
    for module in "cli", "engine.new_sweep", *(f"commands.{name}" for name in COMMANDS):
        importlib.import_module(f"runner.{module}")
    caches.for_hydra()
    app.load_matrix([])  # Hydra imports more when it is first used
    for name in (pages := html._environment()).list_templates():
        pages.get_template(name)
    forks.take_over_popen()


def preload_template():
    import runner.worker.dispatch  # noqa: F401  first, as in a template: it must come before Inductor
    from runner.worker import fork_safety

    with fork_safety.counting_gpus_in_a_fork():
        importlib.import_module("torch._inductor.compile_fx")
    forks.take_over_popen()  # for the trial of a folder that is handed over


def preload_torch():
    import torch.export._trace
    import torch.export.pt2_archive
    import torch.onnx._internal.exporter._compat  # noqa: F401

    from tests.support import caches

    caches.for_onnx()


def preload_tracker():
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    from runner.tracking import store

    with tempfile.TemporaryDirectory() as folder:  # MLflow imports much more when it first opens a store
        store.prepare(f"sqlite:///{folder}/mlflow.db")


def serve(listener, preload):
    """Returns a command, but only in the fork that is to run it. The server ends on any news from stdin."""
    inherited, is_loaded = set(os.environ), False
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        if not is_loaded:  # only now, since many runs of pytest need no server
            gc.disable()
            preload()
            gc.freeze()
            gc.enable()
            is_loaded = True
        connection, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            return fork_and_wait(connection, inherited)
        connection.close()
        os.waitpid(-1, os.WNOHANG)
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    os._exit(0)


def fork_and_wait(connection, inherited):
    """Only a parent can learn an exit status, so this process stays to pass it on."""
    try:
        streams = socket.recv_fds(connection, 1, 3)[1]
        with connection.makefile("rb") as file:
            command, folder, environment, new_session = pickle.load(file)
        pid = os.fork()
    except (OSError, EOFError):  # the caller has been killed
        os._exit(1)
    for number, stream in enumerate(streams):
        if pid == 0:
            os.dup2(stream, number)
        os.close(stream)
    if pid:
        with contextlib.suppress(OSError):
            connection.sendall(forks.NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
        os._exit(0)
    if new_session:
        os.setsid()
    os.chdir(folder)
    take_environment(environment, inherited)
    with connection:
        connection.sendall(forks.NUMBER.pack(os.getpid()))
    return command


def take_environment(environment, inherited):
    # Other processes see only the environment that this one was born with, so the mark is written over that.
    libc = ctypes.CDLL(None)
    libc.getenv.restype = ctypes.c_void_p
    mark = os.fsencode(environment.get(forks.MARK, "")) + b"\0"
    assert len(mark) < forks.ROOM_FOR_MARK
    ctypes.memmove(libc.getenv(forks.MARK.encode()), mark, len(mark))
    for name in inherited - environment.keys():
        os.environ.pop(name, None)
    os.environ.update(environment)
    tempfile.tempdir = None


def run(command):
    """As the interpreter would."""
    sys.orig_argv = command
    match command[1:]:
        case "-m", module, *arguments:
            sys.path[0], sys.argv = str(Path.cwd()), ["-m", *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case "-c", code, *arguments:
            sys.path[0], sys.argv = "", ["-c", *arguments]
            exec(code, {"__name__": "__main__"})
        case script, *arguments:
            file = Path(script).absolute()
            sys.path[0], sys.argv = str(file.parent), [script, *arguments]
            runpy.run_path(str(file), run_name="__main__")


if __name__ == "__main__":
    kind, descriptor = sys.argv[1:]
    run(serve(socket.socket(fileno=int(descriptor)), globals()[f"preload_{kind}"]))
