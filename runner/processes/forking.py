"""Forking replicates from a template, which has done the slow imports. Windows cannot."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
from pathlib import Path
from typing import Any

import psutil

from runner.processes.process import last_line, to_whole_tree
from runner.records.errors import CellError

TEMPLATE_TIMEOUT_S = 600  # imports from a cold network disk can take minutes


class Template:
    """The controller's end of `runner.worker.template`."""

    def __init__(self, command: list[str], environment: dict[str, str], log: Path, folder: Path | None) -> None:
        self._control, theirs = socket.socketpair()
        self._control.settimeout(TEMPLATE_TIMEOUT_S)
        self._log = log
        self._asking = False
        with theirs, log.open("ab") as output:
            # The template gets its own session, so Ctrl-C reaches only the controller. It ends when `_control` closes.
            self._process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=output,
                stderr=output,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return not self._asking and self._process.poll() is None

    def ask(self, do: str, descriptors: tuple[int, ...] = (), **arguments: Any) -> Any:
        reply = b""
        if not self._asking:  # after an interrupted request, the next reply could belong to that request
            self._asking = True
            with contextlib.suppress(OSError):
                request = json.dumps({"do": do, **arguments}).encode() + b"\n"
                sent = socket.send_fds(self._control, [request], descriptors)
                if sent < len(request):
                    self._control.sendall(request[sent:])
                reply = self._control.recv(4096)
        if not reply:
            raise CellError("failed", f"the process that imports torch for it died: {last_line(self._log)}")
        self._asking = False
        return json.loads(reply)

    def wait_until_ready(self, most_s: float) -> None:
        self._control.settimeout(min(max(most_s, 1e-3), TEMPLATE_TIMEOUT_S))
        with contextlib.suppress(CellError):
            self.ask("ready")
        self._control.settimeout(TEMPLATE_TIMEOUT_S)

    def release(self) -> None:
        self._control.close()

    def close(self) -> None:
        self.release()
        try:
            self._process.wait(1)
        except subprocess.TimeoutExpired:  # still importing
            to_whole_tree(self._process.pid, psutil.Process.kill)
            self._process.wait()


class Forked:
    def __init__(self, template: Template, log: Path, environment: dict[str, str]) -> None:
        self._template = template
        self._channel, theirs = socket.socketpair()
        with theirs:
            self.pid: int = template.ask("fork", (theirs.fileno(),), log=str(log), environment=environment)
        self._received = b""
        self._poll = select.poll()
        self._poll.register(self._channel, select.POLLIN)

    def send(self, line: bytes) -> None:
        with contextlib.suppress(OSError):
            self._channel.sendall(line)

    def receive(self, timeout_s: float) -> bytes | None:
        while not self._received.endswith(b"\n"):
            if not self._poll.poll(timeout_s * 1000):
                # A child of the replicate may hold the channel open after its death.
                return b"" if self._template.ask("has_exited", pid=self.pid) else None
            try:
                chunk = self._channel.recv(1 << 20)
            except ConnectionError:
                chunk = b""
            if not chunk:
                return b""
            self._received += chunk
        line, self._received = self._received, b""
        return line

    def pause(self) -> None:
        self._template.ask("pause", pid=self.pid)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def end(self) -> int | None:
        try:
            return self._template.ask("end", pid=self.pid)
        except CellError:
            self._signal(signal.SIGKILL)
            return None
        finally:
            self._channel.close()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)
