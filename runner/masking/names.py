"""Whether a named value is a secret. In doubt it is one: the program still gets it, and only a colleague must ask."""

import functools
import os
import re
from pathlib import PurePath

# A name that holds none of these is never a secret's, which saves most of the work.
HINT = "pass|pwd|secret|cred|token|key|auth|cookie|account|webhook|dsn|pat"

ALWAYS = re.compile(
    r"\b(\w*(password|passwd|passphrase|secret|apikey|authtoken|accesstoken)s?|credentials?|creds|authorization"
    r"|(api|access|private|account|license|subscription|signing|encryption) keys?|service account)\b"
)
OF_A_SERVICE = re.compile(
    r"\b(wandb|comet|neptune|clearml|mlflow|hf|hub|openai|anthropic|kaggle|roboflow|github|slack|aws|s3|azure|gcp"
    r"|db|database|pg|postgres|mysql|redis|smtp|ssh|proxy|auth|basic|http|admin|user|app|client) (key|pass|pwd|auth)$"
    r"|^(pass|auth)$"
)
IF_RANDOM = re.compile(r"\b(\w*(key|token)s?|auth|pass|pwd|cookie|webhook|dsn|pat)\b")
OF_A_TOKENIZER = re.compile(
    r"\b(eos|bos|pad|padding|unk|sep|cls|class|mask|eot|eod|start|end|stop|special|blank|boundary|delimiter|prefix"
    r"|suffix|placeholder|initializer|instance|image|audio|video|lang|language|task|first|last|next|per|max|min|num)\b"
)
# As a name's last word, these say where a secret is, or something about it.
PLACES = {"file", "path", "dir", "folder", "json"}
DESCRIPTIONS = {"id", "ids", "name", "type", "env", "var", "sock", "size", "len", "length", "dim", "bits", "count"}

NO_VALUE = re.compile(r"|true|false|yes|no|on|off|null|none|auto|~|\?\?\?|\*+|\.\.\.|\d{1,3}|\d*\.\d+", re.IGNORECASE)
REFERENCE = re.compile(r"\$\{.*|\$[A-Z_]+|<.*>|\[\w*\]|\{\w*\}|[|>][+-]?")  # `${oc.env:KEY}`, `</s>`, `[PAD]`
FILE_SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".txt", ".pem", ".key", ".p12", ".env")
SHORTEST_TOKEN, SHORTEST_RANDOM = 8, 12


@functools.lru_cache(maxsize=4096)
def is_secret(name: str, value: str) -> bool:
    """Judge a flag, a config's key or a variable by its name and value. Of a dotted name, every part counts."""
    if not re.search(HINT, name, re.IGNORECASE) or NO_VALUE.fullmatch(value) or REFERENCE.fullmatch(value):
        return False
    words = _words(name)
    if words[-1] in PLACES | DESCRIPTIONS or _is_a_file(value):
        return False
    spaced = " ".join(words)
    if ALWAYS.search(spaced) or OF_A_SERVICE.search(spaced):
        return True
    if words[-1] == "token" and not OF_A_TOKENIZER.search(" ".join(words[-3:])):
        return True
    return bool(IF_RANDOM.search(spaced)) and looks_random(value)


def is_secret_in_code(name: str, value: str) -> bool:
    """Like `is_secret`, but stricter: in a program, a `token` is as often a word of a text."""
    if not is_secret(name, value):
        return False
    is_word = len(value) < SHORTEST_TOKEN or bool(re.fullmatch(r"[A-Z]?[a-z]+|.* .*", value))
    return not is_word or bool(ALWAYS.search(" ".join(_words(name))))


def names_credentials(flag: str) -> bool:
    """Whether the file that this flag names holds a secret, as with `--credentials` and `--token-file`."""
    words = [word for word in _words(flag) if word not in PLACES]
    spaced = " ".join(words)
    if ALWAYS.search(spaced) or OF_A_SERVICE.search(spaced):
        return True
    return bool(words) and words[-1] in ("token", "key", "keyfile", "auth", "env", "netrc")


def is_named_as_credentials(file: PurePath) -> bool:
    """Whether a file says by its own name that it holds secrets, as `local_secrets.py` does."""
    return bool(re.search(r"\b(secrets?|credentials?|creds|api keys?|service account)$", " ".join(_words(file.stem))))


def looks_random(value: str) -> bool:
    """Whether the value has a long run of letters and digits, as a generated key has and a word or a path has not."""
    runs = re.findall(rf"[A-Za-z0-9+]{{{SHORTEST_RANDOM},}}", value.replace("-", ""))
    return not value.startswith("/") and any(re.search(r"\d", run) and re.search(r"[A-Za-z]", run) for run in runs)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+\d*", name)]


def _is_a_file(value: str) -> bool:
    is_path = value.startswith(("/", "~/", "./", "../"))
    return value.endswith(FILE_SUFFIXES) or (is_path and os.path.exists(os.path.expanduser(value)))  # noqa: PTH110, PTH111
