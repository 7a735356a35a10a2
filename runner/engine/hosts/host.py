"""The caller's side of one host: a process of ssh, and a thread that writes what comes back to the sweep's folder."""

import contextlib
import fnmatch
import json
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runner import system
from runner.engine.hosts import luggage, programs
from runner.engine.hosts.loader import GREETING
from runner.engine.hosts.messages import Channel
from runner.engine.hosts.orders import ARRIVED, EVIDENCE_FILES, GROWING, Order
from runner.environments.uv import InstallError
from runner.masking.texts import masked
from runner.records.errors import UserError
from runner.render.numbers import listed, size
from runner.render.progress import Progress
from runner.storage.archive import stays_inside
from runner.storage.folder import SweepFolder

# Several hosts cannot share a terminal to ask for passwords. One that is silent for 30 s has dropped out.
SSH = ("ssh", "-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=10", "-oServerAliveCountMax=3")
RUN_THE_FIRST_LINE = """python3 -c 'import sys; exec(sys.stdin.buffer.raw.readline())'"""
SSH_FAILED, NO_SUCH_COMMAND = 255, 127
LARGEST_UNCACHED = 2**20  # smaller files, among which secrets are, stay on a host only while it works
ENDING_S, POLL_S = 15, 0.1
OF_A_SEARCH = ("results.json", "best.py", "jobs/journal.jsonl", EVIDENCE_FILES, f"{ARRIVED}/*")


class Host:
    def __init__(self, order: Order, folder: SweepFolder, progress: Progress) -> None:
        if not shutil.which(SSH[0]):
            raise UserError(f"host={order.host} needs the program ssh, which is not installed.")
        self.name, self._order, self._folder, self._progress = order.host, order, folder, progress
        self.doing = "connecting"
        self.problem: str | None = None  # why it has not finished
        self.has_finished = False
        self._sent, self._is_stopping = threading.Event(), False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Host":
        return self

    def __exit__(self, *_: object) -> None:
        """The end of its input tells the host to stop. It ends its processes, and sends what it has finished."""
        if self._process and self.is_working:
            self._is_stopping = True
            if self._sent.is_set():
                with contextlib.suppress(OSError):
                    self._channel.outgoing.close()
                self._thread.join(ENDING_S)
            self._process.kill()
            self._thread.join(ENDING_S)

    @property
    def is_working(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  `_serve` closes it
        self._process = subprocess.Popen(
            [*SSH, "--", self.name, RUN_THE_FIRST_LINE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            **system.beyond_ctrl_c(),  # so that it outlives Ctrl-C, and the host can be waited for
        )
        assert self._process.stdin and self._process.stdout
        self._channel = Channel(self._process.stdout, self._process.stdin)
        self._thread.start()

    def wait_until_sent(self) -> None:
        while not self._sent.wait(POLL_S):
            self._progress.announce(f"{self.name}: {self.doing}", is_passing=True)

    def _serve(self) -> None:
        try:
            self._load()
            self._expect("ready")
            self._send_order()
            self._sent.set()
            self._expect("done")
            self.has_finished = True
        except (EOFError, BrokenPipeError):
            self.problem = f"{self.name}: {self._last_words()}"
        except (UserError, InstallError, OSError, ValueError) as error:
            self.problem = f"{self.name}: {masked(_in_one_line(str(error)))}"
        finally:
            self._hang_up()
            self._sent.set()
        if self.problem and not self._is_stopping:
            self._progress.say(f"Warning: {self.problem}")

    def _load(self) -> None:
        channel = self._channel
        channel.outgoing.write(programs.first_line())
        channel.outgoing.flush()
        greeting = next((line for line in channel.incoming if line.startswith(GREETING.encode())), None)
        if greeting is None:
            raise EOFError
        system = json.loads(greeting[len(GREETING) :])
        for name in system["lacking"]:
            self.doing = "sending the runner"
            archive = programs.packed(name, system)
            channel.outgoing.write(f"{len(archive)}\n".encode() + archive)
            channel.outgoing.flush()

    def _send_order(self) -> None:
        order, channel, folder = self._order, self._channel, self._folder
        sources = order.results.sources
        places, too_large = luggage.places(sources, order.setups, folder)
        if too_large:
            names = listed([sources.shown(str(place)) for place in too_large])
            self._progress.say(
                f"Warning: {names} is too large to send on a guess. If it is needed, name it in a setting."
            )
        channel.send("order", order=order, places={str(place): luggage.signature(place) for place in places})
        lacking = set(self._expect("lacks")["paths"])
        places = [place for place in places if str(place) in lacking]
        sizes = {file: file.stat().st_size for place in places for file in luggage.files_of(place)}
        keys = {str(file): luggage.signature(file) for file, count in sizes.items() if count > LARGEST_UNCACHED}
        channel.send("offer", keys=keys)
        uncached = set(self._expect("lacks")["paths"])
        sizes = {file: count for file, count in sizes.items() if str(file) not in keys or str(file) in uncached}
        if names := listed(
            [sources.shown(str(one)) for one in places if not one.is_relative_to(folder.path)] or [""], 6
        ):
            self._progress.say(f"{self.name} gets your code, and {names} ({size(sum(sizes.values()))} to send).")
        for number, file in enumerate(sizes, 1):
            self.doing = f"sending file {number:,} of {len(sizes):,}"
            channel.send_file("file", file, path=str(file))
        for file in self._files_of_the_sweep():
            channel.send_file("of_the_sweep", file, name=file.relative_to(folder.path).as_posix())
        channel.send("go")

    def _files_of_the_sweep(self) -> Iterator[Path]:
        folder, results = self._folder, self._order.results
        yield from (folder.source / name for name in (*results.sources.files, *results.sources.stored_reads))
        finished = (folder.finished_sets(group.id) for group in results.groups)
        of_a_search = (folder.plan, folder.journal, *folder.path.glob(EVIDENCE_FILES))
        yield from filter(Path.exists, of_a_search if self._order.is_a_search else finished)

    def _expect(self, kind: str) -> dict[str, Any]:
        while (message := self._channel.receive())["kind"] != kind:
            if message["kind"] == "failed":
                raise UserError(message["text"])
            if message["kind"] == "say":
                self._progress.say(f"{self.name}: {message['text']}")
            elif message["kind"] == "progress":
                self.doing = message["text"]
            else:
                self._keep(message)
        return message

    def _keep(self, message: dict[str, Any]) -> None:
        name, results = message["name"], self._order.results
        own = [f"samples/{group.id}.json*" for group in results.groups] + ["logs/*.log", "traces/*.json"]
        allowed = [*own, *OF_A_SEARCH] if self._order.is_a_search else own
        if not stays_inside(name) or not any(fnmatch.fnmatchcase(name, pattern) for pattern in allowed):
            raise UserError(f"it has sent a file that is none of its own: {name}")
        file = self._folder.path / name
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in GROWING):
            content = self._channel.content_of(message)
            file.parent.mkdir(exist_ok=True)
            with file.open("ab") as opened:
                opened.write(content)
        else:
            self._channel.save(message, file)
            if file.parent == self._folder.all_samples:
                self._folder.finished_sets(file.stem).unlink(missing_ok=True)

    def _last_words(self) -> str:
        assert self._process
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(ENDING_S)
        self._errors.seek(0)
        lines = masked(self._errors.read().decode(errors="replace")).strip().splitlines()
        said = lines[-1].strip() if lines else "it ended without a message"
        if self._process.returncode == NO_SUCH_COMMAND:
            return "it has no python3. Install that there"
        if self._process.returncode == SSH_FAILED and self.doing == "connecting":
            return f"{said.rstrip('.')}. `ssh {self.name}` must work without asking anything"
        return f"it dropped out ({said})" if self._process.returncode in (SSH_FAILED, None) or not lines else said

    def _hang_up(self) -> None:
        assert self._process
        with contextlib.suppress(OSError):
            self._channel.outgoing.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(ENDING_S)
        self._process.kill()
        self._process.wait()
        self._channel.incoming.close()
        self._errors.close()


def _in_one_line(text: str) -> str:
    """A list below a colon becomes clauses."""
    lines = (line.strip() for line in text.splitlines() if line.strip())
    return " ".join(line if line.endswith((":", ".")) else f"{line};" for line in lines).removesuffix(";")


def watch(hosts: list[Host], progress: Progress) -> Iterator[None]:
    """Show what the hosts are doing, and yield now and then, until all have ended."""
    while working := [host for host in hosts if host.is_working]:
        progress.announce("; ".join(f"{host.name}: {host.doing}" for host in working), is_passing=True)
        yield
        time.sleep(POLL_S)
