"""What the caller and a host say to each other: a line of JSON, which the bytes of a file may follow."""

import json
import os
from pathlib import Path
from typing import IO, Any

from runner.records import codec

CHUNK = 2**20


class Channel:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.incoming, self.outgoing = incoming, outgoing

    def send(self, kind: str, content: bytes = b"", **fields: Any) -> None:
        self.outgoing.write(codec.dumps({"kind": kind, "size": len(content), **fields}).encode() + b"\n" + content)
        self.outgoing.flush()

    def send_file(self, kind: str, file: Path, **fields: Any) -> None:
        with file.open("rb") as opened:
            size = os.fstat(opened.fileno()).st_size
            self.send(kind, size=size, **fields)
            _copy(opened, self.outgoing, size)
        self.outgoing.flush()

    def receive(self) -> dict[str, Any]:
        """Raises EOFError when the other side has gone."""
        line = self.incoming.readline()
        if not line.endswith(b"\n"):
            raise EOFError
        return json.loads(line)

    def content_of(self, message: dict[str, Any]) -> bytes:
        content = self.incoming.read(message["size"])
        if len(content) < message["size"]:
            raise EOFError
        return content

    def save(self, message: dict[str, Any], file: Path) -> None:
        """Write the bytes that follow the message. The file gets its name only when all have come."""
        partial = file.with_name(f".partial.{os.getpid()}.{id(self)}")
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as opened:
                _copy(self.incoming, opened, message["size"])
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)


def _copy(source: IO[bytes], target: IO[bytes], size: int) -> None:
    while size:
        chunk = source.read(min(size, CHUNK))
        if not chunk:
            raise EOFError
        target.write(chunk)
        size -= len(chunk)
