"""What the sources on the Hugging Face hub share."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from runner.records.errors import UserError

Loaded = TypeVar("Loaded")


@contextlib.contextmanager
def needing(package: str, extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise UserError(
            f'model={extra} needs {package}: `pip install {package}`, or in the checkout `pip install ".[{extra}]"`'
        ) from None


@contextlib.contextmanager
def offline() -> Iterator[None]:
    """Keep our own loading from checking for updates between timings. The user's code may still download."""
    from huggingface_hub import constants, utils

    # Before version 1, the hub's client keeps a session that was made for one setting.
    forget_sessions = getattr(utils, "reset_sessions", lambda: None)
    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    forget_sessions()
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before
        forget_sessions()


def cached_or_downloaded(load: Callable[[], Loaded]) -> Loaded:
    """Load from the cache, and contact the hub only if that fails."""
    with contextlib.suppress(Exception), offline():  # each loader has its own error for a missing file
        return load()
    return load()
