"""Controllers, templates and trackers as forks of servers that have done their imports, which take most of a sweep.

A fork is a real process that runs the real command. But its parent is the server, and what a library reads from the
environment when it is imported has been read already. Tests that depend on either run cold.
"""

import contextlib
import os
import pickle
import select
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
SERVERS = "TEST_FORK_SERVERS"  # the variable that names the folder of their sockets
MARK, ROOM_FOR_MARK = "TEST_PROJECT", 1000  # the variable by which a project finds its processes
NUMBER = struct.Struct("i")  # a fork's id, and later its exit status


@contextlib.contextmanager
def servers():
    """Yields the value for SERVERS."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())  # pytest's own can be too long for a socket
        for kind in "controller", "template", "tracker", "torch":
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(f"{folder}/{kind}")
                listener.listen()
                server = subprocess.Popen(
                    [sys.executable, "-m", "tests.support.fork_server", kind, str(listener.fileno())],
                    cwd=ROOT,
                    env=os.environ | {SERVERS: folder, MARK: " " * ROOM_FOR_MARK, "TMPDIR": folder},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,  # forks keep this `sys.stdout`, which must not take itself for a file
                    pass_fds=[listener.fileno()],
                )
                stack.enter_context(server)
                stack.callback(server.stdin.write, b"end")  # a loader's workers, forked from pytest, keep the pipe open
        yield folder


def take_over_popen():
    subprocess.Popen = Popen


def run_with_torch(*arguments, cwd=None):
    """`python ARGUMENTS`, in a process that has imported torch and nothing of the runner."""
    command = [sys.executable, *arguments]
    with Popen(command, kind="torch", cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        out, err = process.communicate()
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def kind_of(command):
    match command:
        case sys.executable, "-m", "runner", *_:
            return "controller"
        case sys.executable, script, _, "fork", _ if script.endswith("worker_entry.py"):
            return "template"
        case sys.executable, "-c", code if "runner.tracking.service" in code:
            return "tracker"
        case sys.executable, "best.py":
            return "torch"
    return None


class Popen(subprocess.Popen):
    """Starts any command that no server is for in the usual way."""

    def __init__(self, args, *others, kind=None, **options):
        self._kind = (kind or kind_of(args)) if SERVERS in os.environ else None
        self._new_session = options.get("start_new_session")
        super().__init__(args, *others, **options)

    def _execute_child(self, command, *details):
        if not self._kind:
            return super()._execute_child(command, *details)
        folder, environment = details[4:6]
        pipes = details[9:15]  # both ends for each of stdin, stdout and stderr; -1 where it is inherited
        streams = [number if end == -1 else end for number, end in enumerate((pipes[0], pipes[3], pipes[5]))]
        request = [*map(str, command)], Path(folder or ".").absolute(), dict(environment or os.environ)
        self._server = socket.socket(socket.AF_UNIX)
        self._server.connect(f"{os.environ[SERVERS]}/{self._kind}")
        socket.send_fds(self._server, [b"."], streams)
        self._server.sendall(pickle.dumps((*request, self._new_session)))
        self.pid = self._receive()
        return self._close_pipe_fds(*pipes)

    def poll(self):
        if not self._kind:
            return super().poll()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if not self._kind:
            return super().wait(timeout)
        if self.returncode is None:
            if not select.select([self._server], [], [], timeout and max(0, timeout))[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._server:
                self.returncode = self._receive()
        return self.returncode

    def _receive(self):
        return NUMBER.unpack(self._server.recv(NUMBER.size, socket.MSG_WAITALL))[0]
