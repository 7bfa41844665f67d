"""Reading mentions from files, folders and standard input, in any of the formats."""

import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lrn_ray.errors import InputError, RowError
from lrn_ray.files import visible_files
from lrn_ray.formats.kinds import READERS, Kind, kind_of, read_text
from lrn_ray.formats.schemas import fold_keys, rows_from
from lrn_ray.passages import passages
from lrn_ray.records import Document, Record, Row, as_record, parse_id, parse_labels
from lrn_ray.storage import Location

Reject = Callable[[RowError, Any], None]
"""Takes a row's fault and its content."""


def stop(error: RowError, _: Any) -> None:
    raise error


@dataclass(frozen=True)
class Source:
    """A file or a folder of files, and what its rows must be like."""

    path: Location
    kind: Kind | None = None
    name: str | None = None
    """What messages call it, if not its path."""
    documents: bool = False
    """Whether a row may lack a span."""
    labelled: bool = False
    allowed: Collection[str] | None = None
    unique_ids: bool = True

    def __str__(self) -> str:
        return self.name or str(self.path)

    def rows(self, reject: Reject = stop) -> Iterator[Row]:
        """Stream the rows, each checked. One without an id gets its line number, and a long document is cut up."""
        is_empty = True
        with closing(_Ids()) as ids:
            for path, name, prefix in self._files():
                for row in self._read(path, name, prefix, ids, reject):
                    is_empty = False
                    yield row
        if is_empty:
            raise InputError(f"{self}: no mentions in the file")

    def records(self, reject: Reject = stop) -> Iterator[Record]:
        return map(as_record, self.rows(reject))

    def _files(self) -> list[tuple[Location, str, str]]:
        """Each file, its name in messages, and its name in ids."""
        if not self.path.is_dir():
            return [(self.path, str(self), "")]
        return [(self.path / name, str(self.path / name), name) for name in visible_files(self.path)]

    def _read(self, path: Location, name: str, prefix: str, ids: "_Ids", reject: Reject) -> Iterator[Row]:
        kind = self.kind or kind_of(path, name)
        if kind == "text":
            if not self.documents:
                raise InputError(f"{name}: not JSON, CSV, TSV or CoNLL; plain text has no mentions to work on")
            yield from read_text(path, name, prefix or name.rpartition("/")[2])
            return
        for raw in READERS[kind](path, name):
            origin = f"{name}:{raw.number}"
            try:
                if raw.fault:
                    raise RowError(origin, raw.fault)
                rows = rows_from(raw.value, f"{prefix}:{raw.number}" if prefix else str(raw.number), origin)
                for row in rows:
                    self._check(row)
                    if self.unique_ids:
                        ids.claim(row.id, name, raw.number)
            except RowError as error:
                reject(error, raw.value)
                continue
            for row in rows:
                if isinstance(row, Document):
                    yield from (replace(row, text=text, offset=offset) for offset, text in passages([row.text]))
                else:
                    yield row

    def _check(self, row: Row) -> None:
        if self.documents and isinstance(row, Document):
            return
        labels = as_record(row).labels
        if self.labelled and labels is None:
            raise RowError(row.origin, "the record has no labels")
        _check_labels(labels or (), self.allowed, row.origin)


def read_records(path: Location, *, labelled: bool = False, allowed: Collection[str] | None = None) -> Iterator[Record]:
    return Source(path, labelled=labelled, allowed=allowed).records()


@contextmanager
def opened(source: Source) -> Iterator[Source]:
    """Standard input (`-`) and pipes can be read only once, so they are first copied to a file."""
    path, is_stdin = source.path, str(source.path) == "-"
    if not is_stdin and not (isinstance(path, Path) and (path.is_fifo() or path.is_char_device())):
        yield source
        return
    with tempfile.TemporaryDirectory(prefix="lrn-") as folder:
        copy = Path(folder, path.name)
        with nullcontext(sys.stdin.buffer) if is_stdin else path.open("rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield replace(source, path=copy, name="stdin" if is_stdin else str(path))


def read_predicted_labels(
    path: Location, allowed: Collection[str] | None = None
) -> Iterator[tuple[str, Collection[str]]]:
    """Each id and its labels, with any scores, from a file that `lrn predict` wrote or one like it."""
    kind = kind_of(path, str(path))
    with closing(_Ids()) as ids:
        for raw in READERS[kind if kind in ("parquet", "csv") else "json"](path, str(path)):
            try:
                if raw.fault or not isinstance(raw.value, dict):
                    raise InputError(raw.fault or "expected one JSON object a line")
                fields = fold_keys(raw.value)
                row_id, labels = parse_id(fields.get("id"), str(raw.number)), _predicted(fields.get("types"), kind)
            except InputError as error:
                raise RowError(f"{path}:{raw.number}", str(error)) from None
            ids.claim(row_id, str(path), raw.number)
            _check_labels(labels, allowed, f"{path}:{raw.number}")
            yield row_id, labels


def _predicted(types: Any, kind: Kind) -> Collection[str]:
    if kind == "csv" and isinstance(types, str):
        return parse_labels(types.split("; ") if types else []) or ()
    if not isinstance(types, list) or not all(isinstance(entry, dict) for entry in types):
        raise InputError('types must be a list, such as [{"label": "person"}]')
    labels = parse_labels([entry.get("label") for entry in types]) or ()
    scores = [score for entry in types if isinstance(score := entry.get("score"), int | float) and 0 <= score <= 1]
    return dict(zip(labels, scores, strict=True)) if len(labels) == len(scores) == len(types) else labels


def _check_labels(labels: Collection[str], allowed: Collection[str] | None, origin: str) -> None:
    for label in labels:
        if allowed is not None and label not in allowed:
            raise RowError(origin, f"the label {label!r} is not in the label set")


class _Ids:
    """The ids so far. They spill to a temporary file, so memory does not grow with the input."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE ids (id TEXT PRIMARY KEY, file INTEGER, line INTEGER) WITHOUT ROWID")
        self._files: dict[str, int] = {}

    def claim(self, row_id: str, name: str, number: int) -> None:
        file = self._files.setdefault(name, len(self._files))
        try:
            self._database.execute("INSERT INTO ids VALUES (?, ?, ?)", (row_id, file, number))
        except sqlite3.IntegrityError:
            first, line = self._database.execute("SELECT file, line FROM ids WHERE id = ?", (row_id,)).fetchone()
            place = f"line {line}" if first == file else f"{list(self._files)[first]}:{line}"
            raise RowError(f"{name}:{number}", f"the id {row_id!r} repeats {place}") from None

    def close(self) -> None:
        self._database.close()
