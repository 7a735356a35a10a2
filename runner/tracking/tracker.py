"""MLflow in a process of its own, so that a hung server can be abandoned and its slow import runs in parallel."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from runner import system
from runner.machine.scratch import Scratch
from runner.records import codec
from runner.records.errors import UserError
from runner.records.text import scrubbed, without_secrets
from runner.tracking.uri import local_file

SERVER_TIMEOUT_S = 10  # without any answer from the store
LOCAL_TIMEOUT_S = 120

QUIET_MLFLOW = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


class TrackingError(UserError):
    pass


class Tracker:
    """The client of the MLflow process. Each request names a function listed in `runner.tracking.service`."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._scratch = Scratch()  # for its archives, which it cannot remove when it is killed
        package_parent = str(Path(__file__).resolve().parents[2])
        start = f"import sys; sys.path[0] = {package_parent!r}; from runner.tracking.service import serve; serve()"
        self._process = subprocess.Popen(
            [sys.executable, "-c", start],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | QUIET_MLFLOW | {"TMPDIR": str(self._scratch.path)},
            text=True,
            **system.beyond_ctrl_c(),  # which must not reach it half-way through a run
        )
        self._lines: queue.Queue[str] = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()
        self._unanswered = 0
        self._imported = False
        self._file_id: object = None

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._scratch.close()

    def serves(self, uri: str) -> bool:
        """Whether the tracker is idle and has this store open, and the store's file has not been replaced."""
        is_idle = self._process.poll() is None and not self._unanswered
        return is_idle and uri == self.uri and self._file_id == _file_id(uri)

    def tell(self, do: str, **arguments: Any) -> None:
        """Start a request without waiting for it."""
        assert self._process.stdin
        self._unanswered += 1
        with contextlib.suppress(OSError):
            self._process.stdin.write(codec.dumps({"do": do, "uri": self.uri, **arguments}) + "\n")
            self._process.stdin.flush()

    def ask(self, do: str, **arguments: Any) -> Any:
        self.tell(do, **arguments)
        return self.wait()

    def wait(self) -> Any:
        """Wait for all pending requests, and return the answer to the latest."""
        reply: dict[str, Any] = {}
        while self._unanswered:
            timeout_s = SERVER_TIMEOUT_S if self._imported and not local_file(self.uri) else LOCAL_TIMEOUT_S
            try:
                line = self._lines.get(timeout=timeout_s)
            except queue.Empty:
                raise self._error(f"no answer in {timeout_s} s") from None
            if not line:
                self._lines.put(line)
                raise self._error("its process ended; is mlflow installed?")
            self._imported = True
            if reply := json.loads(line):  # an empty reply only shows progress
                self._unanswered -= 1
        self._file_id = _file_id(self.uri)
        if "error" in reply:
            raise self._error(reply["error"])
        return reply.get("value")

    def _error(self, cause: str) -> TrackingError:
        return TrackingError(f"MLflow at {without_secrets(self.uri)}: {scrubbed(cause.replace(self.uri, 'it'))}")

    def _read(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            self._lines.put(line)
        self._lines.put("")


def _file_id(uri: str) -> int | None:
    file = local_file(uri)
    return file.stat().st_ino if file and os.path.exists(file) else None  # noqa: PTH110  it never raises
