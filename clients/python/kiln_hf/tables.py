"""Reads .txt, .csv, .tsv and .jsonl files into named columns."""

import codecs
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from .errors import Refusal
from .samples import SampleLog

SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl", ".ndjson")
EVEN_SHARE = 0.9  # Of the rows have the same width, if the delimiter is the right one.

Rows = list[tuple[int, list[str]]]  # Each with the number of its first line.


@dataclass(frozen=True)
class Table:
    names: list[str]  # "1", "2" and so on, without a header.
    rows: Rows
    has_header: bool

    def column(self, index: int) -> list[str]:
        return [cells[index] for _, cells in self.rows if cells[index]]


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?%?", cell, re.I))


def _decode(path: Path) -> str:
    content = path.read_bytes()
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-16" if is_utf16 else "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Refusal(f"line {line} of {path} is not UTF-8; save the file as UTF-8") from None


def _lines(text: str) -> list[tuple[int, str]]:
    return [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Those that are not blank, with their numbers."""
    return _lines(_decode(path))


def _split(text: str, delimiter: str) -> Rows:
    """Raises csv.Error at a stray quote. Between tabs those are text, as most data sets have them."""
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t"
    )
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        if delimiter != "\t":
            raise csv.Error(f"line {line}: {error}") from None
        rows = [(number, each.split("\t")) for number, each in enumerate(text.split("\n"), 1)]
    return [(line, [cell.strip() for cell in cells]) for line, cells in rows if "".join(cells).strip()]


def _usual_width(rows: Rows) -> tuple[int, float]:
    """With the share of the rows that have it."""
    width, count = Counter(len(cells) for _, cells in rows).most_common(1)[0] if rows else (0, 0)
    return width, count / max(len(rows), 1)


def _split_csv(text: str, path: Path) -> Rows:
    """Prose is full of commas, so they come last. A list of sentences often has no quotes at all."""
    splits, faults = [], []
    for delimiter in "\t;|,":
        try:
            splits.append(_split(text, delimiter))
        except csv.Error as error:
            faults.append(error)
    if wide := [rows for rows in splits if _usual_width(rows)[0] > 1]:
        best = max(wide, key=lambda rows: min(_usual_width(rows)[1], EVEN_SHARE))
        if _usual_width(best)[1] >= EVEN_SHARE or len(best[0][1]) > 1:
            return best
    if len(faults) == 3 and "," in text.partition("\n")[0]:
        raise Refusal(f"{path} has a stray quote: {faults[-1]}")
    return splits[0]


def _has_header(rows: Rows, known: Collection[str]) -> bool:
    """A wrong guess costs one sample."""
    first, rest = rows[0][1], [cells for _, cells in rows[1:50]]
    if any(cell.casefold() in known for cell in first):
        return True
    if not rest or any(is_number(cell) for cell in first):
        return False
    return any(
        all(is_number(cells[index]) for cells in rest)
        or (" " not in "".join(first) and all(" " in cells[index] for cells in rest))
        for index in range(len(first))
    )


def _delimited(rows: Rows, known: Collection[str], log: SampleLog) -> Table:
    width, _ = _usual_width(rows)
    even: Rows = []
    for line, cells in rows:
        is_title = not even and width > 1 and sum(map(bool, cells)) == 1 and len(rows) > 1
        if is_title and not any(cell.casefold() in known for cell in cells):
            log.skip(f"line {line}", "it stands above the table")
        elif len(cells) < width or any(cells[width:]):
            log.skip(f"line {line}", f"it has {len(cells)} fields, and most have {width}")
        else:
            even.append((line, cells[:width]))
    if even and _has_header(even, known):
        return Table(even[0][1], even[1:], True)
    return Table([str(index + 1) for index in range(width)], even, False)


def _cell(value: object) -> str:
    """A list of words is a sentence that was split for labelling."""
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return " ".join(value)
    if isinstance(value, bool):
        return str(int(value))
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    return text.encode(errors="replace").decode()


def _json_lines(text: str, log: SampleLog) -> Table:
    records = []
    for line, content in _lines(text):
        try:
            record = json.loads(content)
        except ValueError:
            log.skip(f"line {line}", "it is not JSON")
            continue
        if not isinstance(record, dict):
            values = record if isinstance(record, list) else [record]
            record = {str(index + 1): value for index, value in enumerate(values)}
        records.append((line, record))
    names = list({name: None for _, record in records for name in record})
    rows = [(line, [_cell(record.get(name)) for name in names]) for line, record in records]
    return Table(names, rows, not all(name.isdigit() for name in names))


def read_table(path: Path, known: Collection[str], has_pairs: bool, log: SampleLog) -> Table:
    """`known` are names that a header may have, in lower case. With `has_pairs`, a .txt has tabs."""
    text, suffix = _decode(path), path.suffix.lower()
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    if suffix in (".jsonl", ".ndjson"):
        return _json_lines(text, log)
    if suffix == ".txt" and not has_pairs:
        return Table(["1"], [(number, [line]) for number, line in _lines(text)], False)
    return _delimited(_split_csv(text, path) if suffix == ".csv" else _split(text, "\t"), known, log)
