"""What an answer is made of. The terminal, Markdown and the report each format these in their own way."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Line:
    kind: str  # title | answer | note | problem | finding | advice | open | command | path
    text: str


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[str]]
    left: tuple[int, ...] = (0,)  # the columns of words; the others hold numbers
    caption: str = ""
    optional: tuple[int, ...] = ()  # the columns to leave out where there is no room, from right to left
    minor: tuple[int, ...] = ()  # the columns to leave out on a phone
    bars: dict[str, list[float]] = field(default_factory=dict)  # for the report: by name, a length for each row
    full_bar: float | None = None  # by default, the longest


Block = Table | list[Line]
