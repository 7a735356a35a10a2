"""Finding the secrets in a user's config or Python file, so that its copy can be stored without them."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from runner.masking import names, texts, vault
from runner.masking.texts import NAME, Found

CONFIG_SUFFIXES = (".py", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")
LARGEST_CONFIG = 2**20

WHOLE_LINE = re.compile(rf"""(?m)^[ \t]*(?:export )?{NAME}[ \t]*[:=][ \t]*(?P<value>[^\s"'].*?)[ \t]*\r?$""")
SEVERAL_LINES = re.compile(rf"""(?s){NAME} *= *(?P<quote>"{{3}}|'{{3}})(?P<value>.+?)(?P=quote)""")


def concealed(file: Path) -> bytes:
    """The file's content, with a variable in the place of each secret."""
    text = os.fsdecode(file.read_bytes())  # it keeps every byte, whatever the encoding
    return os.fsencode(texts.concealed(text, _found_in(text, file.suffix.lower())))


def is_searchable(file: Path) -> bool:
    """False for a config in UTF-16, say, whose secrets would not be found."""
    return b"\0" not in file.read_bytes()


def learn(file: Path, is_credentials: bool) -> None:
    """Remember the secrets of a file that is not stored, so that they are masked if they are printed."""
    with contextlib.suppress(OSError):
        if file.stat().st_size > LARGEST_CONFIG:
            return
        concealed(file)
        text = file.read_text(errors="replace").strip()
        words = re.findall(r"[\w+/=.~-]+", text) if is_credentials and "PRIVATE KEY" not in text else []
        for word in words:
            if word == text or names.looks_random(word):
                vault.variable_for(f"in {file.name}", word)


def _found_in(text: str, suffix: str) -> Iterator[Found]:
    if suffix == ".py":
        yield from texts.in_python(text)
        return
    documents = _as_yaml(text) if suffix in (".yaml", ".yml", ".json") else []
    if documents:
        for document in documents:
            yield from _in_yaml(document, "", set())
    else:
        yield from texts.by_name(text, WHOLE_LINE)
        yield from texts.by_name(text, SEVERAL_LINES)
    yield from texts.by_name(text, texts.QUOTED_PAIR)  # these find those in comments too
    yield from texts.by_name(text, texts.BARE_PAIR)


def _as_yaml(text: str) -> list[yaml.Node]:
    """Parse the text, with a plain character in the place of each that YAML might refuse, so that positions hold."""
    plain = re.sub(r"[^\n\r -~\ufeff]", "x", text.replace("\t", " "))
    try:
        return list(yaml.compose_all(plain, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError):
        return []


def _in_yaml(node: yaml.Node, name: str, seen: set[tuple[int, str]]) -> Iterator[Found]:
    """Find the secrets below a node, whose `name` is its last two keys: `wandb.key` is a secret, unlike `key`."""
    if (id(node), name) in seen:  # by an alias
        return
    seen.add((id(node), name))
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield from _in_yaml(value, f"{name.rpartition('.')[2]}.{key.value}".lstrip("."), seen)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _in_yaml(item, name, seen)
    elif names.is_secret(name, node.value):
        source = node.start_mark.buffer or ""
        start, end = node.start_mark.index, node.end_mark.index
        # Without its anchor, quotes or block header, so that a colleague gives only the value.
        inner = re.fullmatch(r"""(?s)(?:[&!]\S+\s+)*(?:[|>][+-]?\s+)?(["']?)(?P<value>.+?)\1\s*""", source[start:end])
        if inner:
            yield Found(start + inner.start("value"), start + inner.end("value"), name)
