"""Writing predictions: JSON lines, or by extension Parquet, CSV or TSV, and gzipped."""

import csv
import gzip
import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from lrn_ray.errors import InputError
from lrn_ray.files import to_json
from lrn_ray.formats.kinds import READERS, extension, kind_of
from lrn_ray.shards import EXPLANATION, PREDICTIONS
from lrn_ray.storage import Location, staged

Tables = Callable[[], Iterable[pa.Table]]
"""Gives the prediction shards, as often as it is called: a table's columns must be known before its rows."""

# JSON allows these raw, but many line readers would split at them.
_LINE_BREAKS = {chr(code).encode(): b"\\u%04x" % code for code in (0x85, 0x2028, 0x2029)}
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")


def refuse_foreign_file(out: Location, source: Location) -> None:
    """Replace only an empty file or earlier predictions."""
    if out.is_dir():
        raise InputError(f"--out {out} is a folder; name a file")
    if str(out.resolve()) == str(source.resolve()):
        raise InputError(f"--out {out} would overwrite the input")
    if not out.is_file():
        return
    with out.open("rb") as file:
        if not file.read(1):
            return
    with suppress(InputError, KeyError):
        first = next(READERS[kind_of(out, str(out))](out, str(out)), None)
        if first is None or (isinstance(first.value, dict) and {"mention", "types"} <= first.value.keys()):
            return
    raise InputError(f"--out {out} exists and holds no predictions; this would overwrite it")


def write_predictions(tables: Tables, out: Location | None) -> None:
    """To `out`, whole or not at all; without it, to standard output."""
    if out is None:
        _write_lines(tables, sys.stdout.buffer)
        return
    # A pipe or a device, such as /dev/null, must be written to and not replaced.
    is_stream = isinstance(out, Path) and out.exists() and not out.is_file()
    with (
        nullcontext(Path(str(out))) if is_stream else staged(out) as draft,
        gzip.open(draft, "wb") if out.name.lower().endswith(".gz") else draft.open("wb") as opened,
    ):
        file: Any = opened
        if extension(out) == "parquet":
            _write_parquet(tables, file)
        elif extension(out) in ("csv", "tsv"):
            _write_delimited(tables, file, "," if extension(out) == "csv" else "\t")
        else:
            _write_lines(tables, file)


def _rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    for row in table.to_pylist():
        extra = row.pop("extra")
        if row["explanation"] is None:
            del row["explanation"]
        yield row | json.loads(extra) if extra else row


def _write_lines(tables: Tables, file: BinaryIO) -> None:
    for table in tables():
        lines = b"".join(to_json(row) + b"\n" for row in _rows(table))
        for raw, escaped in _LINE_BREAKS.items():
            lines = lines.replace(raw, escaped)
        file.write(lines)
    file.flush()


def _other_columns(tables: Tables) -> dict[str, pa.DataType | None]:
    """The explanation and the input's columns, each with its type, or None if its values have no common one."""
    columns: dict[str, pa.DataType | None] = {}
    for table in tables():
        if table["explanation"].null_count < len(table):
            columns[EXPLANATION.name] = EXPLANATION.type
        extras = [json.loads(extra) for extra in table["extra"].drop_null().to_pylist()]
        for name in dict.fromkeys(name for extra in extras for name in extra):
            try:
                kinds = (columns.get(name, pa.null()), pa.array([extra.get(name) for extra in extras]).type)
                schemas = [pa.schema([(name, kind)]) for kind in kinds]
                columns[name] = pa.unify_schemas(schemas, promote_options="permissive").types[0]
            except (pa.ArrowException, OverflowError, TypeError):
                columns[name] = None
    # Parquet has no type for an object without keys.
    return {name: None if "struct<>" in str(kind) else kind for name, kind in columns.items()}


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else to_json(value).decode()


def _write_parquet(tables: Tables, file: BinaryIO) -> None:
    others = _other_columns(tables)
    schema = pa.schema(
        [*PREDICTIONS, *((name, pa.string() if kind is None else kind) for name, kind in others.items())]
    )
    mixed = [name for name, kind in others.items() if kind is None]
    with pq.ParquetWriter(file, schema) as writer:
        for table in tables():
            if others:
                rows = [row | {name: _as_text(row.get(name)) for name in mixed} for row in _rows(table)]
                table = pa.Table.from_pylist(rows, schema)
            writer.write_table(table.select(schema.names))


def _write_delimited(tables: Tables, file: BinaryIO, separator: str) -> None:
    names = [*PREDICTIONS.names, "scores", *_other_columns(tables)]
    # The byte-order mark is how Excel tells UTF-8. Quotes keep a cell whole where it expects another separator.
    with io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
        writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(spreadsheet_cell, names))
        for row in (row for table in tables() for row in _rows(table)):
            labels, scores = ("; ".join(str(found[key]) for found in row["types"]) for key in ("label", "score"))
            row.update(types=labels, scores=scores)
            writer.writerow(spreadsheet_cell(row.get(name)) for name in names)


def spreadsheet_cell(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, int | float):
        return value
    text = _as_text(value) or ""
    return f"'{text}" if _FORMULA.match(text) else text
