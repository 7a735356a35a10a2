"""Whether a named value is a secret. In doubt it is one: the program still gets it, and only a colleague must ask."""

import functools
import os
import re
from pathlib import PurePath

# A name that holds none of these is never a secret's, which saves most of the work.
HINT = "pass|pw|secret|cred|token|key|auth|cookie|account|webhook|dsn|pat"

ALWAYS = re.compile(
    r"\b(\w*(password|passwd|passphrase|secret|apikey|authtoken|accesstoken)s?|credentials?|creds|authorization"
    r"|(api|access|private|account|license|subscription|signing|encryption) keys?|service account)\b"
)
SERVICES = (
    "wandb|comet|neptune|clearml|mlflow|hf|hub|huggingface|openai|anthropic|kaggle|roboflow|github|gitlab|slack"
    "|telegram|discord|bot|aws|azure|gcp|db|database|pg|postgres|mysql|redis|smtp|ssh|proxy|admin|api|access|auth"
)
OF_A_SERVICE = re.compile(rf"\b({SERVICES}) (key|tokens?|pass|pwd?|auth)$|\b(user|basic|http) (pass|pwd?|auth)$")
BY_THEMSELVES = {"token", "auth", "pass", "pwd", "pw"}  # as a whole key
IF_RANDOM = re.compile(r"\b(\w*(key|token)s?|auth|pass|pwd?|cookie|webhook|dsn|pat)\b")
OF_A_TOKENIZER = re.compile(
    r"\b(eos|bos|sos|pad|unk|sep|cls|mask|start|end|stop|special|sentinel|placeholder|per|max|min|num)\b"
)
# As a name's last word, these say where a secret is, or something about it.
PLACES = {"file", "path", "dir", "folder", "json"}
DESCRIPTIONS = {"id", "ids", "name", "type", "env", "var", "sock", "size", "len", "length", "dim", "bits", "count"}

NO_VALUE = re.compile(
    r"|true|false|yes|no|on|off|null|none|auto|forward|backward|~|\?\?\?|\*+|\.\.\.|\d{1,3}|\d*\.\d+", re.IGNORECASE
)
REFERENCE = re.compile(r"\$\{.*|\$[A-Z_]+|<.*>|\[\w*\]|\{\w*\}|%s|[|>][+-]?")  # `${oc.env:KEY}`, `</s>`, `[PAD]`
WORD = re.compile(r"[A-Za-z_]{1,11}|[a-z]+(_[a-z]+)+|[A-Z]+(_[A-Z]+)+|.* .*")
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
FILE_SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".txt", ".pem", ".key", ".p12", ".env")
KEY_SUFFIXES = (".pem", ".key", ".p12", ".pfx", ".jks", ".keytab")
SHORTEST_TOKEN, SHORTEST_RANDOM = 8, 12


@functools.lru_cache(maxsize=4096)
def is_secret(name: str, value: str) -> bool:
    """Judge a flag, a config's key or a variable by its name and value. Of a dotted name, every part counts."""
    if not re.search(HINT, name, re.IGNORECASE) or NO_VALUE.fullmatch(value) or REFERENCE.fullmatch(value):
        return False
    words, last_key = _words(name), _words(name.rpartition(".")[2])
    if words[-1] in PLACES | DESCRIPTIONS or _is_a_file(value):
        return False
    if is_always_secret(name) or OF_A_SERVICE.search(" ".join(words)) or " ".join(last_key) in BY_THEMSELVES:
        return True
    if words[-1] == "token" and not OF_A_TOKENIZER.search(" ".join(last_key)) and not re.search(r"[|<>\[\]]", value):
        return name.isupper() or not WORD.fullmatch(value)  # a variable's is one even if it is a word, unlike a flag's
    return bool(IF_RANDOM.search(" ".join(words))) and looks_random(value)


def is_secret_in_code(name: str, value: str) -> bool:
    """Like `is_secret`, but stricter: in a program, a `token` is as often a word of a text."""
    is_word = len(value) < SHORTEST_TOKEN or bool(WORD.fullmatch(value))
    return is_secret(name, value) and (is_always_secret(name) or not is_word)


def is_always_secret(name: str) -> bool:
    """Whether the name alone settles it, as `password` does and `key` does not."""
    return bool(ALWAYS.search(" ".join(_words(name))))


def below(name: str, key: str) -> str:
    """The name by which a nested key is judged: with its parent, as in `wandb.key`, or with all since `secrets`."""
    parent = name if is_always_secret(name) else name.rpartition(".")[2]
    return f"{parent}.{key}".lstrip(".")


def names_credentials(flag: str) -> bool:
    """Whether the file that this flag names holds a secret, as with `--credentials` and `--token-file`."""
    words = [word for word in _words(flag) if word not in PLACES]
    if is_always_secret(flag) or OF_A_SERVICE.search(" ".join(words)) or _words(flag) == ["env", "file"]:
        return True
    return bool(words) and words[-1] in ("token", "key", "keyfile", "auth", "netrc")


def is_named_as_credentials(file: PurePath) -> bool:
    """Whether a file says by its own name that it holds secrets, as `local_secrets.py` does."""
    spaced = " ".join(_words(file.stem))
    return bool(re.search(rf"\b(secrets?|credentials?|creds|({SERVICES}) (keys?|token)|service account)$", spaced))


def may_be_credentials(file: PurePath) -> bool:
    """The same for a file that a program has read, of which less is known: `token.txt`, `.env`, `id_rsa`."""
    is_hidden = file.name.startswith(".") or file.suffix == ".env"
    is_a_key = file.suffix in KEY_SUFFIXES or (file.name.startswith("id_") and not file.suffix)
    return is_hidden or is_a_key or is_named_as_credentials(file) or names_credentials(file.stem or "file")


def looks_random(value: str) -> bool:
    """Whether the value has a long, mixed run of letters and digits. A generated key has, and `efficientnetb0` not."""
    if value.startswith("/"):
        return False
    for run in re.findall(rf"[A-Za-z0-9+]{{{SHORTEST_RANDOM},}}", value):
        numbers = len(re.findall(r"\d+", run))
        if numbers >= 3 or (numbers and run.lower() != run and run.upper() != run):
            return True
    return bool(UUID.search(value))


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _is_a_file(value: str) -> bool:
    if value.endswith(FILE_SUFFIXES):
        return True
    return value.startswith(("/", "~/", "./", "../")) and os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111
