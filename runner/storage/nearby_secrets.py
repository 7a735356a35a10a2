"""Learning the secrets in files that are not stored, so that they are masked if the user's code prints one."""

import collections
import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from runner.masking import names, texts, vault
from runner.records.paths import project_of
from runner.records.setup import Setup
from runner.records.workloads import kind_of
from runner.storage import file_secrets
from runner.storage.file_secrets import CONFIG_SUFFIXES

LARGEST_FILE, MOST_FILES, MOST_FOLDERS = 2**15, 200, 200
CROWDED_FOLDER = 200  # entries; such a folder holds data
WORTH_PARSING = re.compile(r"passw|secret|credential|api.?key", re.IGNORECASE)
OUTPUTS = {"multirun", "outputs", "mlartifacts", "mlruns", "wandb", "node_modules", "__pycache__"}


def learn_for(setups: list[Setup]) -> None:
    """Read what the user's code is likely to: the files that its arguments name, and the project's configs."""
    if not any(setup.runs_own_code for setup in setups):
        return
    named = [kind_of(setup).named_files(setup) for setup in setups]
    for file in {file for files in named for file in files.credentials}:
        learn(file, is_credentials=True)
    for file in {file for files in named for file in files.configs | files.outside_configs}:
        learn(file)
    learn_below([Path.cwd(), project_of(Path.cwd())])


def learn_below(tops: list[Path]) -> None:
    for file in _configs_below(tops):
        learn(file)


def learn(file: Path, is_credentials: bool = False) -> None:
    """Note only what is surely a secret. The file may be data, and each value will be masked wherever it turns up."""
    is_credentials = is_credentials or names.is_named_as_credentials(file)
    with contextlib.suppress(OSError):
        text = file.read_text("utf-8", errors="replace") if file.stat().st_size <= LARGEST_FILE else ""
        found = [*texts.in_pairs(text), *texts.by_form(text)]
        if is_credentials or WORTH_PARSING.search(text):
            found += file_secrets.found_in(text, file.suffix)
        for start, end, name in found:
            value = text[start:end]
            is_no_word = texts.is_distinct(value) or re.fullmatch(r"(?=.*\d)(?=.*\D).{6,}", value)
            if names.looks_random(value) or (names.is_always_secret(name) and is_no_word):
                vault.note(name, value)
        if is_credentials and "PRIVATE KEY" not in text:
            for word in re.findall(r"[\w+/=.~-]+", text):
                if word == text.strip() or names.looks_random(word):
                    vault.note(file.stem, word)


def _configs_below(tops: list[Path]) -> Iterator[Path]:
    """The nearest config and `.env` files, outside tools' folders, environments and folders of data."""
    waiting, count = collections.deque(dict.fromkeys(tops)), 0
    for _ in range(MOST_FOLDERS):
        if not waiting or count >= MOST_FILES:
            return
        folder = waiting.popleft()
        with contextlib.suppress(OSError), os.scandir(folder) as found:
            entries = sorted(found, key=lambda entry: entry.name)
            is_data = len(entries) > CROWDED_FOLDER
            if (folder / "pyvenv.cfg").exists() or (is_data and folder not in tops):
                continue
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if entry.name not in OUTPUTS and (not entry.name.startswith(".") or "secret" in entry.name):
                        waiting.append(Path(entry))
                elif _may_hold_secrets(Path(entry.name)) and entry.is_file():
                    count += 1
                    yield Path(entry)


def _may_hold_secrets(file: Path) -> bool:
    if file.suffix in (".py", ".example", ".sample", ".template"):
        return False
    return file.suffix in CONFIG_SUFFIXES or ".env" in file.name or names.is_named_as_credentials(file)
