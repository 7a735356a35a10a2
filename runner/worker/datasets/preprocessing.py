"""What a model's library knows about its inputs and classes. Each file in `libraries/` returns one of these."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from runner.records.errors import UserError


@dataclass(frozen=True)
class ForTexts:
    tokenizer: Any
    most_tokens: int
    class_names: list[str]  # empty if the model has no class scores for a whole row
    padding_problem: str | None = None  # why the model cannot take more than one row
    prompt: str = ""  # that goes before each text
    continues: bool = False  # it would generate after its prompt, as a decoder does


@dataclass(frozen=True)
class ForSounds:
    extractor: Any
    tokenizer: Any


@dataclass(frozen=True)
class ForImages:
    collate: Callable[[list[Any]], Any]  # from RGB images to what the model is called with
    class_names: list[str]
    transform: Any = None  # the library's own object


def image_size(input_shape: list[int]) -> list[int]:
    """Return the height and width of a shape that colour images can have."""
    if len(input_shape) != 3 or input_shape[0] != 3:
        raise UserError(
            f"model.dataset gives colour images, which do not have the shape {input_shape}. "
            "Type 'model.input_shape=[3,HEIGHT,WIDTH]', or leave it out."
        )
    return input_shape[1:]


def numbered(classes: int) -> list[str]:
    return [str(number) for number in range(classes)]
