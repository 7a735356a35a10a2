"""Blocks on a terminal. Everything is passed as `Text`, so nothing that a user wrote is read as markup."""

import io
import itertools
import math
import textwrap
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from runner.records.results import FAULTS, Results
from runner.records.text import printable
from runner.render import output
from runner.render.sweep.blocks import Block, Line, Table
from runner.render.sweep.brief import blocks as brief_blocks
from runner.render.sweep.sections import sweep_blocks

MARKS = {"problem": "x ", "finding": "! ", "advice": "  ", "open": "? ", "command": "  "}
LINE_STYLES = {"title": "dim", "answer": "bold", "problem": "red", "finding": "yellow", "command": "cyan"}
WORD_STYLES = {"faster": "green", "slower": "red", **dict.fromkeys(FAULTS, "red")}
WORD_STYLES |= dict.fromkeys(("inconclusive", "probably faster", "probably slower"), "yellow")
WIDEST_PROSE = 100
NARROWEST_WORDS = 20
GAP = "  "


def render(results: Results, brief: bool = False) -> str:
    return as_text(brief_blocks(results) if brief else sweep_blocks(results))


def as_text(blocks: list[Block]) -> str:
    return _laid_out(blocks, Console(width=80, color_system=None, legacy_windows=False))


def screen_lines() -> float:
    """How many lines are in sight at once. In a file or a pipe, nothing scrolls away."""
    console = Console()
    return console.height if console.is_terminal else math.inf


def show(blocks: list[Block]) -> None:
    console = Console()
    if console.legacy_windows:  # it would print the codes for colours
        console = Console(color_system=None, legacy_windows=False)
    output.write(_laid_out(blocks, console))


def _laid_out(blocks: list[Block], like: Console) -> str:
    text = io.StringIO()
    colours: Any = like.color_system
    console = Console(
        file=text,
        width=like.width,
        height=like.height,
        color_system=colours,
        force_terminal=True,
        force_jupyter=False,
        legacy_windows=False,
    )
    for index, block in enumerate(blocks):
        if index:
            console.print()
        if isinstance(block, Table):
            _show_table(block, console)
        else:
            for line in block:
                _show_line(line, console)
    return text.getvalue()


def _show_line(line: Line, console: Console) -> None:
    mark = MARKS.get(line.kind, "")
    text = mark + printable(line.text)
    if line.kind not in ("command", "path"):  # a line break would spoil copying
        width = min(console.width, WIDEST_PROSE)
        indent = " " * len(mark)
        text = textwrap.fill(text, width, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False)
    console.print(Text(text, LINE_STYLES.get(line.kind, "")), soft_wrap=True)


def _show_table(table: Table, console: Console) -> None:
    """Print a table without rich's tables, which crop numbers to fit and take seconds for a thousand rows."""
    if table.caption:
        _show_line(Line("note", table.caption), console)
    rows = [[printable(value) for value in row] for row in (table.headers, *table.rows)]
    left, widths = table.left, _column_widths(rows, table.left, console.width)
    for spare in table.optional:
        if _width(widths) > console.width:
            rows = [row[:spare] + row[spare + 1 :] for row in rows]
            left = tuple(index - (index > spare) for index in left)
            widths = _column_widths(rows, left, console.width)
    text = Text()
    for row in rows:
        wrapped = [_wrapped(value, width) for value, width in zip(row, widths, strict=True)]
        for pieces in itertools.zip_longest(*wrapped, fillvalue=""):
            line = Text()
            for index, (piece, width) in enumerate(zip(pieces, widths, strict=True)):
                padding = " " * (width - cell_len(piece))
                if row is rows[0]:
                    style = "dim"
                else:
                    style = WORD_STYLES.get(piece, "") if index else ""
                line.append((piece + padding if index in left else padding + piece) + GAP, style)
            line.rstrip()
            text.append_text(line).append("\n")
    console.print(text, soft_wrap=True, end="")


def _column_widths(rows: list[list[str]], left: tuple[int, ...], room: int) -> list[int]:
    """Widths that fit the terminal. Headings and names are wrapped, but numbers never."""
    columns = list(zip(*rows, strict=True))
    widths = [max(*map(cell_len, column), 1) for column in columns]
    least = [max(*map(cell_len, column[1:]), *map(cell_len, column[0].split()), 1) for column in columns]
    for floors in least, [min(width, NARROWEST_WORDS) if i in left else width for i, width in enumerate(least)]:
        while _width(widths) > room and widths != floors:
            widths[max(range(len(widths)), key=lambda index: widths[index] - floors[index])] -= 1
    return widths


def _width(widths: list[int]) -> int:
    return sum(widths) + len(GAP) * (len(widths) - 1)


def _wrapped(value: str, width: int) -> list[str]:
    return [value] if cell_len(value) <= width else textwrap.wrap(value, width)
