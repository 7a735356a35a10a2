"""Refusing a YAML file that would exhaust the memory or Python's stack, before anything is built from it."""

from pathlib import Path

import yaml

from runner.records.errors import UserError

MAX_BYTES = 2**20
MAX_DEPTH = 20
MAX_VALUES = 50_000


def read_within_limits(path: Path) -> bytes:
    with path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES // 2**20} MB, the limit for a config file.")
    opened: list[tuple[str | None, int, int]] = []  # anchor, values before it, and the depth reached in it
    sizes: dict[str | None, tuple[int, int]] = {}  # values and depth by anchor
    values = 0
    for event in yaml.parse(raw, yaml.BaseLoader):
        depth = 0  # of what this event completes
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, 0))
            sizes.pop(event.anchor, None)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, inside = opened.pop()
            values, depth = values + 1, inside + 1
            sizes[anchor] = values - before, depth
        elif isinstance(event, yaml.ScalarEvent):
            values, sizes[event.anchor] = values + 1, (1, 0)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in sizes:
                raise UserError(
                    f"In {path}, the alias *{event.anchor} has no complete anchor before it. Quote it if it is text."
                )
            count, depth = sizes[event.anchor]
            values += count
        if opened:
            opened[-1] = *opened[-1][:2], max(opened[-1][2], depth)
        if len(opened) + depth > MAX_DEPTH:
            raise UserError(f"{path} is nested more than {MAX_DEPTH} levels deep, the limit for a config file.")
        if values > MAX_VALUES:
            raise UserError(
                f"{path} has more than {MAX_VALUES:,} values with its aliases expanded, which is the limit."
            )
    return raw
