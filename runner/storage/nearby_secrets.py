"""Learning the secrets in files that are not stored, so that they are masked if the user's code prints one."""

import collections
import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from runner.masking import names, texts, vault
from runner.records import scripts
from runner.records.setup import Setup
from runner.storage import file_secrets, named_files
from runner.storage.file_secrets import CONFIG_SUFFIXES

LARGEST_FILE, MOST_FILES, MOST_FOLDERS = 2**15, 200, 200
CROWDED_FOLDER = 200  # entries; such a folder holds data
OUTPUTS = {"multirun", "outputs", "mlartifacts", "mlruns", "wandb", "node_modules", "__pycache__"}


def learn_for(setups: list[Setup]) -> None:
    """Read what the user's code is likely to: the files that a script's arguments name, and the project's configs."""
    if not any(setup.runs_own_code for setup in setups):
        return
    for file in {file for setup in setups for file in named_files.credentials(setup)}:
        learn(file, is_credentials=True)
    named = {file for setup in setups for file in named_files.configs_anywhere(setup)}
    for file in named | set(_configs_below([Path.cwd(), scripts.project_of(Path.cwd())])):
        learn(file, names.is_named_as_credentials(file))


def learn(file: Path, is_credentials: bool) -> None:
    """In credentials, any word that looks random is a secret, and so is the whole file if it is one word."""
    with contextlib.suppress(OSError):
        text = file.read_text(errors="replace") if file.stat().st_size <= LARGEST_FILE else ""
        if is_credentials or re.search(f"{names.HINT}|://", text, re.IGNORECASE):
            for one in *file_secrets.found_in(text, file.suffix), *texts.by_form(text):
                vault.note(one.name, text[one.start : one.end])
        for word in re.findall(r"[\w+/=.~-]+", text) if is_credentials and "PRIVATE KEY" not in text else []:
            if word == text.strip() or names.looks_random(word):
                vault.note(file.stem, word)


def _configs_below(tops: list[Path]) -> Iterator[Path]:
    """The nearest config and `.env` files, outside hidden folders, environments and folders of data."""
    waiting, count = collections.deque(dict.fromkeys(tops)), 0
    for _ in range(MOST_FOLDERS):
        if not waiting or count >= MOST_FILES:
            return
        with contextlib.suppress(OSError), os.scandir(folder := waiting.popleft()) as found:
            entries = sorted(found, key=lambda entry: entry.name)
            is_data = len(entries) > CROWDED_FOLDER
            if (folder / "pyvenv.cfg").exists() or (is_data and folder not in tops):
                continue
            for entry in entries:
                is_config = entry.name.endswith(CONFIG_SUFFIXES) and not entry.name.endswith(".py")
                if entry.is_dir(follow_symlinks=False) and not entry.name.startswith(".") and entry.name not in OUTPUTS:
                    waiting.append(Path(entry))
                elif ".env" in entry.name or (is_config and count < MOST_FILES):
                    count += 1
                    yield Path(entry)
