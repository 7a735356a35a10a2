"""Blocks on a terminal. Everything is passed as `Text`, so nothing that a user wrote is read as markup."""

import io
import textwrap

from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from runner.records.results import FAULTS, Results
from runner.render.numbers import printable
from runner.render.sections import Block, Line, sweep_blocks
from runner.render.tables import Table

MARKS = {"problem": "x ", "finding": "! ", "advice": "  ", "open": "? ", "command": "  "}
LINE_STYLES = {"title": "dim", "answer": "bold", "problem": "red", "finding": "yellow", "command": "cyan"}
WORD_STYLES = {"faster": "green", "slower": "red", "inconclusive": "yellow", **dict.fromkeys(FAULTS, "red")}
WIDEST_PROSE = 100


def render(results: Results, brief: bool = False) -> str:
    return as_text(sweep_blocks(results, brief))


def as_text(blocks: list[Block]) -> str:
    text = io.StringIO()
    show(blocks, Console(file=text, width=80, color_system=None))
    return text.getvalue()


def show(blocks: list[Block], console: Console | None = None) -> None:
    console = console or Console()
    for index, block in enumerate(blocks):
        if index:
            console.print()
        if isinstance(block, Table):
            _show_table(block, console)
        else:
            for line in block:
                _show_line(line, console)


def _show_line(line: Line, console: Console) -> None:
    mark = MARKS.get(line.kind, "")
    text = mark + printable(line.text)
    if line.kind not in ("command", "path"):  # a line break would spoil copying
        width = min(console.width, WIDEST_PROSE)
        text = textwrap.fill(
            text, width, subsequent_indent=" " * len(mark), break_on_hyphens=False, break_long_words=False
        )
    console.print(Text(text, LINE_STYLES.get(line.kind, "")), soft_wrap=True)


def _show_table(table: Table, console: Console) -> None:
    if table.caption:
        _show_line(Line("note", table.caption), console)
    drawn = RichTable(box=None, pad_edge=False, header_style="dim")
    for index, header in enumerate(table.headers):
        # Names and headings give way, never numbers.
        widest = max((len(row[index]) for row in table.rows), default=0)
        drawn.add_column(
            Text(printable(header)),
            justify="left" if index in table.left else "right",
            overflow="fold",
            min_width=widest if index and widest < 24 else None,
        )
    for row in table.rows:
        drawn.add_row(*(Text(printable(value), WORD_STYLES.get(value, "") if i else "") for i, value in enumerate(row)))
    for segments in console.render_lines(drawn, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)
