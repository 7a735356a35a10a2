"""Finding the secrets in a user's config or Python file, so that its copy can be stored without them."""

import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from runner.masking import names, python_source, texts
from runner.masking.texts import Found
from runner.records.text import as_bytes, as_text

CONFIG_SUFFIXES = (".py", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")
# Weights, arrays and media. Any text in them, such as a checkpoint's settings, is not compressed.
PLAIN_BINARY_SUFFIXES = (
    *(".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".npy", ".npz", ".pkl", ".model"),
    *(".jpg", ".jpeg", ".png", ".bmp", ".webp", ".wav", ".flac"),
)
NAME_IN_A_BINARY = re.compile(r"passw|secret|credential|[_.-]key\b|apikey|\b(?:\w+_)?(?<!cls_)token\b", re.I | re.A)
LARGEST_CONFIG = 2**20
SMALLEST_VOCABULARY = 50  # a mapping with so many numbers counts words, of which "password" may be one

# In TOML, INI, gin and .env files: a section's header, or a key with its value.
ENTRY = re.compile(
    r"""(?m)^[ \t]*(?:\[+(?P<section>[^\]\n]+)\]|(?:export )?["']?(?P<name>[\w./-]+)["']?[ \t]*[:=][ \t]*"""
    r"""(?P<value>"{3}[\s\S]*?"{3}|'{3}[\s\S]*?'{3}|\[[^\]]*\]|[^\r\n]*[^\s]))"""
)
# A YAML scalar, whose anchor, quotes and block header are no part of the value that a colleague gives.
SCALAR = re.compile(r"""(?s)(?:[&!]\S+\s+)*(?:[|>][+-]?\s+)?(["']?)(?P<value>.+?)\1\s*""")


def concealed(file: Path) -> bytes:
    """The file's content, with a variable in the place of each secret."""
    text = as_text(file.read_bytes())
    return as_bytes(texts.concealed(text, found_in(text, file.suffix)))


def is_searchable(file: Path) -> bool:
    """False for a config in UTF-16, say, whose secrets would not be found."""
    return b"\0" not in file.read_bytes()


def may_hold_a_secret(file: Path) -> bool:
    """For a file of data, in which nothing can be masked. True as well of a format that cannot be searched."""
    text = file.read_bytes().decode("latin-1")
    if any(texts.by_form(text)) or any(texts.by_value(text, texts.distinct_values())):
        return True
    if file.suffix.lower() in PLAIN_BINARY_SUFFIXES:
        return bool(NAME_IN_A_BINARY.search(text))
    words, header = text.split(maxsplit=2), text.partition("\n")[0][:1000]
    is_a_bare_token = len(words) <= 2 and any(map(names.looks_random, words))
    return "\0" in text or is_a_bare_token or names.is_always_secret(header) or any(texts.in_pairs(text))


def found_in(text: str, suffix: str) -> Iterator[Found]:
    if suffix == ".py":
        yield from python_source.secrets_in(text)
        return
    documents = _as_yaml(text) if suffix in (".yaml", ".yml", ".json") else []
    for document in documents:
        yield from _in_yaml(document, text, "", set())
    if not documents:
        yield from _in_entries(text)
        yield from texts.by_name(text, texts.QUOTED_PAIR)
    yield from texts.in_prose(text, 0, len(text))  # in comments, and inside other values


def _in_entries(text: str) -> Iterator[Found]:
    section = ""
    for entry in ENTRY.finditer(text):
        if entry["section"]:
            section = entry["section"]
            continue
        name, spans = f"{section}.{entry['name']}".lstrip("."), [entry.span("value")]
        if entry["value"].startswith(("'", '"', "[")):
            spans = [one.span("value") for one in texts.QUOTED_TEXT.finditer(text, *entry.span("value"))]
        yield from (Found(start, end, name) for start, end in spans if names.is_secret(name, text[start:end]))


def _as_yaml(text: str) -> list[yaml.Node]:
    """Parse the text, with a plain character in the place of each that YAML might refuse, so that positions hold."""
    plain = re.sub(r"[^\n\r -~\ufeff]", "x", text.replace("\t", " "))
    try:
        return list(yaml.compose_all(plain, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError):
        return []


def _in_yaml(node: yaml.Node, text: str, name: str, seen: set[tuple[int, str]]) -> Iterator[Found]:
    if (id(node), name) in seen:  # by an alias
        return
    seen.add((id(node), name))
    if isinstance(node, yaml.MappingNode):
        scalars = {str(key.value): value.value for key, value in node.value if isinstance(value, yaml.ScalarNode)}
        if sum(map(str.isdecimal, scalars.values())) >= SMALLEST_VOCABULARY:
            node.value = [(key, value) for key, value in node.value if not str(value.value).isdecimal()]
        for key, value in node.value:
            own = scalars["name"] if key.value == "value" and "name" in scalars else str(key.value)  # as in Kubernetes
            yield from _in_yaml(value, text, names.below(name, own), seen)
    elif isinstance(node, yaml.SequenceNode):
        before = ""
        for item in node.value:
            yield from _in_yaml(item, text, before if before.startswith("--") else name, seen)
            before = str(item.value) if isinstance(item, yaml.ScalarNode) else ""
    elif names.is_secret(name, node.value):
        scalar = SCALAR.fullmatch(text, node.start_mark.index, node.end_mark.index)
        if scalar:
            yield Found(*scalar.span("value"), name)
    else:
        yield from texts.in_defaults(text, name, node.start_mark.index, node.end_mark.index)
