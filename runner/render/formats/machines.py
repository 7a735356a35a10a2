"""The table of machines, in each format."""

from runner.records import codec
from runner.records.machines import Machines
from runner.render.answers.machines import answer, blocks
from runner.render.formats import csv, html, markdown, terminal


def render(machines: Machines, form: str) -> str:
    if form == "json":
        works = [codec.plain(work) | {"answer": answer(work)} for work in machines.works]
        return codec.dumps(codec.plain(machines) | {"works": works}, indent=2) + "\n"
    if form == "csv":
        rows = ((work, row) for work in machines.works for row in work.rows)
        return csv.as_text(
            [{"work": work.work} | codec.plain(row) | {"remarks": "; ".join(row.remarks)} for work, row in rows]
        )
    if form == "html":
        return html.page("machines.html", machines=machines, blocks=blocks(machines))
    return markdown.as_text(blocks(machines)) if form == "markdown" else terminal.as_text(blocks(machines))
