"""What the sources on the Hugging Face hub share."""

import contextlib
from collections.abc import Iterator

from runner.records.errors import UserError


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


def stay_offline() -> None:
    """Everything was downloaded before the timing began; not even a check for updates may come in between."""
    from huggingface_hub import constants

    constants.HF_HUB_OFFLINE = True
