"""Markdown output, for an issue, a pull request or a forum."""

import re

from runner.records.results import Results
from runner.records.text import printable
from runner.render.sweep import command_lines, wording
from runner.render.sweep.blocks import Block, Line, Table
from runner.render.sweep.sections import sweep_blocks

SPECIAL = re.compile(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)[.)]")
ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "&#64;"})
FORMS = {"title": "### {}", "answer": "**{}**", "problem": "- {}", "finding": "- {}", "advice": "  {}"}


def render(results: Results) -> str:
    machine = Line("note", f"{wording.machine(results.environment)} To repeat it:")
    closing = [machine, Line("command", command_lines.repeat(results))]
    return as_text([*sweep_blocks(results), closing])


def as_text(blocks: list[Block]) -> str:
    parts = [_table(block) if isinstance(block, Table) else "\n\n".join(map(_line, block)) for block in blocks]
    return "\n\n".join(parts) + "\n"


def escape(text: str) -> str:
    return SPECIAL.sub(r"\\\g<0>", printable(text).strip()).translate(ENTITIES)


def _line(line: Line) -> str:
    if line.kind == "command":
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", line.text))])
        return f"{fence}\n{printable(line.text)}\n{fence}"
    return FORMS.get(line.kind, "{}").format(escape(line.text))


def _table(table: Table) -> str:
    rule = ["---" if index in table.left else "--:" for index in range(len(table.headers))]
    rows = [[*map(escape, table.headers)], rule, *([*map(_cell, row)] for row in table.rows)]
    caption = f"{escape(table.caption)}\n\n" if table.caption else ""
    return caption + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(text: str) -> str:
    """Escape a table cell, but leave numbers and intervals as they are, to stay legible in the source."""
    return text if re.fullmatch(r"[-\d.,\[\] ±%]*", text) else escape(text)
