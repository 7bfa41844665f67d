"""CSV and TSV, as spreadsheets save them. Every cell stays a string, but for offsets and labels."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from lrn_ray.errors import InputError
from lrn_ray.files import MAX_LINE_CHARACTERS, read_lines
from lrn_ray.formats.raw import RawRow
from lrn_ray.storage import Location

_HEADER_LINES = 50
_TEXT_COLUMNS = {"text", "left_sentence"}
_WHOLE_NUMBER = re.compile(r"\s*(-?\d{1,15})(?:[.,]0*)?\s*")


def find_header(lines: Iterable[str]) -> tuple[int, str] | None:
    """The index of the line that names the columns, below any title, and its separator."""
    alone = None
    for index, line in enumerate(islice(lines, _HEADER_LINES)):
        for separator in "\t,;|":
            with suppress(csv.Error):
                names = [cell.strip().lower() for cell in next(csv.reader([line], delimiter=separator), [])]
                if _TEXT_COLUMNS.intersection(names):
                    if len(names) > 1:
                        return index, separator
                    alone = alone or (index, "\t")  # in a single column, commas are text
    return alone


def read_delimited(path: Location, name: str) -> Iterator[RawRow]:
    found = find_header(line for _, line in read_lines(path, name))
    if found is None:
        raise InputError(f"{name}: no header with a column named text in the first {_HEADER_LINES} lines")
    index, separator = found
    first = next(split_cells(islice(read_lines(path, name), index, None), separator))
    # Where the header has a space after each separator, that space is no part of a text, nor of its offsets.
    is_spaced = len(first.value) > 1 and all(cell.startswith(" ") for cell in first.value[1:])
    rows = split_cells(islice(read_lines(path, name), index + 1, None), separator, is_spaced)
    header = [cell.strip() for cell in first.value]
    if repeated := [key for key, count in Counter(map(str.lower, header)).items() if key and count > 1]:
        raise InputError(f"{name}:{first.number}: two columns are named {repeated[0]}")
    for row in rows:
        if row.fault:
            yield row
        elif any(cell.strip() for cell in row.value[len(header) :]):
            fault = f"{len(row.value)} cells under a header of {len(header)}; quote any cell that holds {separator!r}"
            yield RawRow(row.number, separator.join(row.value), fault)
        elif any(cell.strip() for cell in row.value) and [cell.strip() for cell in row.value] != header:
            cells = enumerate(zip(header, row.value + [""] * len(header), strict=False), 1)
            fields = {
                key or f"column_{place}": _typed(key.lower(), cell) for place, (key, cell) in cells if key or cell
            }
            yield RawRow(row.number, fields)


def split_cells(lines: Iterable[tuple[int, str]], separator: str, is_spaced: bool = False) -> Iterator[RawRow]:
    """Rows whose values are lists of cells."""
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    taken: list[tuple[int, str]] = []

    def take() -> Iterator[str]:
        for numbered in lines:
            taken.append(numbered)
            yield numbered[1]

    reader = csv.reader(take(), delimiter=separator, strict=True, skipinitialspace=is_spaced)
    while True:
        taken.clear()
        try:
            cells = next(reader)
            row = RawRow(taken[0][0], cells)
        except StopIteration:
            return
        except csv.Error as error:
            number, text = taken[0][0], "".join(line for _, line in taken)
            if separator == "\t" and len(taken) == 1:  # most programs write TSV with no quoting
                row = RawRow(number, text.rstrip("\r\n").split("\t"))
            else:
                row = RawRow(
                    number, text, f"a quote is stray or not closed, in lines {number} to {taken[-1][0]} ({error})"
                )
        yield row


def split_labels(cell: str) -> list[Any]:
    """A JSON or Python list, or names parted by commas, semicolons or bars."""
    if cell.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        return [label.strip(" '\"") for label in cell.strip(" []").split(",")]
    return [label for label in re.split("[,;|]", cell) if label.strip()]


def _typed(column: str, cell: str) -> Any:
    if column in ("id", "start", "end", "mention", "labels", "seq_labels") and not cell.strip():
        return None
    if column in ("start", "end") and (number := _WHOLE_NUMBER.fullmatch(cell)):
        return int(number[1])
    return split_labels(cell) if column in ("labels", "seq_labels") else cell
