"""A host's side of the transfers: taking the user's files in, and sending the sweep's files back as they change."""

import fnmatch
import os
from collections.abc import Iterator
from pathlib import Path

from runner.engine.hosts import luggage
from runner.engine.hosts.messages import Channel
from runner.engine.hosts.orders import ARRIVED, EVIDENCE_FILES, GROWING
from runner.environments import cache
from runner.render.progress import Progress
from runner.storage.folder import SweepFolder
from runner.storage.workspace import Workspace

FILES = "files"  # in the cache
WRITTEN_AT = 946_684_800  # the time of a cached file, unless a program has changed it since


def take_files(channel: Channel, places: dict[str, str | None], workspace: Workspace, folder: SweepFolder) -> None:
    """Ask for what is neither at the same path here nor in the cache, and put the project together."""
    links = {path: Path(path) for path, signature in places.items() if signature == luggage.signature(Path(path))}
    channel.send("lacks", paths=[path for path in places if path not in links])
    cached = {path: cache.root() / FILES / key / Path(path).name for path, key in channel.receive()["keys"].items()}
    channel.send("lacks", paths=[path for path, file in cached.items() if not _is_intact(file)])
    while (message := channel.receive())["kind"] != "go":
        if message["kind"] == "of_the_sweep":
            channel.save(message, folder.path / message["name"])
        elif file := cached.get(message["path"]):
            channel.save(message, file)
            os.utime(file, (WRITTEN_AT, WRITTEN_AT))
        else:
            channel.save(message, workspace.new_file(message["path"]))
    workspace.unpack(folder)  # last, since it has the code as it was when the sweep began
    for file in cached.values():
        cache.mark_as_in_use(file.parent)
    for path, source in (cached | links).items():
        workspace.link(path, source)


def _is_intact(file: Path) -> bool:
    return file.exists() and file.stat().st_mtime == WRITTEN_AT


class Reporter(Progress):
    """Progress that goes to the caller, each time after the files that have changed, so that no repeat is lost."""

    def __init__(self, channel: Channel, folder: SweepFolder, workspace: Workspace, is_a_search: bool) -> None:
        super().__init__()
        self._channel, self._folder, self._prefix = channel, folder, os.fsencode(workspace.top)
        of_a_search = (EVIDENCE_FILES, "best.py", "results.json") if is_a_search else ()
        self._patterns = ("logs/*.log", "traces/*.json", *GROWING, "samples/*.json", *of_a_search)
        self._sent = {file: _state(file) for file in self._files()}

    def say(self, message: str) -> None:
        self.send_changes()
        self._channel.send("say", text=message.replace(os.fsdecode(self._prefix), ""))

    def say_wrapped(self, message: str) -> None:
        self.say(message)

    def announce(self, doing: str, is_passing: bool = False) -> None:
        self.update(None, doing)

    def update(self, share: float | None, doing: str) -> None:
        self.send_changes()
        self._channel.send("progress", text=doing if share is None else f"{share:.0%}, {doing}")

    def send_changes(self) -> None:
        for file in self._files():
            state, name = _state(file), file.relative_to(self._folder.path).as_posix()
            if state != self._sent.get(file):
                is_growing = any(fnmatch.fnmatchcase(name, pattern) for pattern in GROWING)
                start = self._sent.get(file, (0, 0))[0] if is_growing else 0
                with file.open("rb") as opened:
                    opened.seek(start)
                    self._channel.send(
                        "file", opened.read().replace(self._prefix, b""), name=name
                    )  # the caller's paths
                self._sent[file] = state

    def send_what_is_handed_over(self) -> None:
        for file in filter(Path.is_file, self._folder.handed_over.rglob("*")):
            name = file.relative_to(self._folder.handed_over).as_posix()
            self._channel.send_file("file", file, name=f"{ARRIVED}/{name}")

    def _files(self) -> Iterator[Path]:
        return (file for pattern in self._patterns for file in self._folder.path.glob(pattern))


def _state(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns
