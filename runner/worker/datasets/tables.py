"""Reading a file of texts into columns. Text is never converted, so that "NA" and "007" stay as they are."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.records.errors import UserError
from runner.worker.error_kinds import one_line

LONGEST_FIELD = 2**31 - 1
Record = tuple[int, list[str]]  # the line that it starts on, and its fields


@dataclass(frozen=True)
class Table:
    file: Path
    names: list[str]
    column: Callable[[int], list[Any]]  # the values under `names[index]`
    lines: Sequence[int] | None = None  # where each row starts

    def place(self, row: int) -> str:
        return f"{self.file}, line {self.lines[row]}" if self.lines else f"{self.file}, row {row + 1}"


def read_table(file: Path) -> Table:
    read = READERS.get(file.suffix.lower())
    if read is None:
        raise UserError(f"model.dataset cannot read {file}. Save it as one of {', '.join(READERS)}.")
    try:
        return read(file)
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror or error}.") from error


def read_text(file: Path) -> io.StringIO:
    try:
        return io.StringIO(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{file}, line {line}, is not UTF-8 text. Save the file as UTF-8.") from error


def _filled_lines(file: Path) -> Iterator[tuple[int, str]]:
    return ((number, line.removesuffix("\n")) for number, line in enumerate(read_text(file), 1) if line.strip())


def _txt(file: Path) -> Table:
    lines = dict(_filled_lines(file))
    has_tabs = ["\t" in line.lstrip() for line in lines.values()]
    if has_tabs and has_tabs[0] and 2 * sum(has_tabs) > len(has_tabs):  # as Excel saves a table
        return _tsv(file)
    return Table(file, ["text"], lambda _: list(lines.values()), list(lines))


def _jsonl(file: Path) -> Table:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    rows: dict[int, dict[str, Any]] = {}
    advice = 'Each line must be one object, such as {"text": "...", "label": 1}.'
    for number, line in _filled_lines(file):
        try:
            rows[number] = decoder.decode(line)
        except json.JSONDecodeError as error:
            raise UserError(f"{file}, line {number}, is not JSON: {error.msg}. {advice}") from error
        if not isinstance(rows[number], dict):
            raise UserError(f"{file}, line {number}, is not a JSON object. {advice}")
    names = list(dict.fromkeys(name for row in rows.values() for name in row))
    return Table(file, names, lambda index: [row.get(names[index]) for row in rows.values()], list(rows))


def _parquet(file: Path) -> Table:
    import pyarrow.parquet

    try:
        parquet = pyarrow.parquet.ParquetFile(file)
    except pyarrow.ArrowException as error:
        raise UserError(f"{file} is not a whole Parquet file: {one_line(error)} Save or download it again.") from error
    names = parquet.schema_arrow.names
    return Table(file, names, lambda index: parquet.read([names[index]]).column(0).to_pylist())


def _csv(file: Path) -> Table:
    text = read_text(file)
    header = next((line for line in text if line.strip()), "")
    records = _records(file, text, max(",;\t|", key=header.count))
    return _delimited(file, records[header.startswith("sep=") :])  # a hint for Excel


def _tsv(file: Path) -> Table:
    """Read a TSV file, quoted or not: in GLUE's files a quote is text, while pandas and spreadsheets quote."""
    text = read_text(file)
    literal = _records(file, text, "\t", quoting=csv.QUOTE_NONE)
    try:
        quoted = _records(file, text, "\t")
    except UserError:
        return _delimited(file, literal)
    widths, quoted_widths = ([len(fields) for _, fields in records] for records in (literal, quoted))
    is_whole_table = len(set(widths)) == 1 and widths[0] > 1
    return _delimited(file, literal if is_whole_table and quoted_widths != widths else quoted)


def _records(file: Path, text: io.StringIO, delimiter: str, quoting: Any = csv.QUOTE_MINIMAL) -> list[Record]:
    csv.field_size_limit(LONGEST_FIELD)
    text.seek(0)
    reader = csv.reader(text, delimiter=delimiter, quoting=quoting, skipinitialspace=delimiter != "\t", strict=True)
    records, line = [], 1
    try:
        for fields in reader:
            if "".join(fields).strip():
                records.append((line, fields))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{file}, line {line}, has a quote that does not close its field ({error}). "
            'Put the whole text in quotes, and write a quote within it as "".'
        ) from error
    return records


def _delimited(file: Path, records: list[Record]) -> Table:
    while len(records) > 2 and _is_a_title(records[0][1], records[1][1], records[2][1]):
        records = records[1:]
    names, rows = records[0][1] if records else [], records[1:]
    for line, fields in rows:
        if len(fields) > len(names) and "".join(fields[len(names) :]).strip():
            raise UserError(
                f"{file}, line {line}, has {len(fields)} fields, and line {records[0][0]} has {len(names)}. "
                "The first line must name the columns, and a text that holds the separator must be in quotes."
            )

    def column(index: int) -> list[Any]:
        return [fields[index] if index < len(fields) else None for _, fields in rows]

    return Table(file, names, column, [line for line, _ in rows])


def _is_a_title(first: list[str], second: list[str], third: list[str]) -> bool:
    """Whether the first record fills only its first field, above another such one or above names for all columns."""
    if len(first) < 2 or "".join(first[1:]).strip():
        return False
    if not "".join(second[1:]).strip():
        return _are_names(third)
    return _are_names(second)


def _are_names(fields: list[str]) -> bool:
    return len(fields) > 1 and all(re.fullmatch(r"[^\W\d][\w -]{0,40}", field.strip()) for field in fields)


READERS = {".csv": _csv, ".tsv": _tsv, ".jsonl": _jsonl, ".parquet": _parquet, ".txt": _txt}
