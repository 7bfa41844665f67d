"""Telling a file's kind, from its extension or else its first lines, and reading its rows."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

from lrn_ray.files import open_text, read_lines
from lrn_ray.formats.conll import looks_like_conll, read_conll
from lrn_ray.formats.delimited import find_header, read_delimited
from lrn_ray.formats.json_rows import read_json_rows
from lrn_ray.formats.parquet import read_parquet
from lrn_ray.formats.raw import RawRow
from lrn_ray.passages import passages
from lrn_ray.records import Document
from lrn_ray.storage import Location

Kind = Literal["json", "csv", "conll", "parquet", "lines", "text"]


def _read_marked_lines(path: Location, name: str) -> Iterator[RawRow]:
    return (RawRow(number, {"text": line.rstrip("\r\n")}) for number, line in read_lines(path, name) if line.strip())


READERS: dict[Kind, Callable[[Location, str], Iterator[RawRow]]] = {
    "json": read_json_rows,
    "csv": read_delimited,
    "conll": read_conll,
    "parquet": read_parquet,
    "lines": _read_marked_lines,
}
_EXTENSIONS: dict[Kind, tuple[str, ...]] = {
    "json": ("json", "jsonl", "ndjson"),
    "csv": ("csv", "tsv"),
    "conll": ("conll", "iob", "iob2", "bio"),
    "parquet": ("parquet",),
}
_SAMPLE_CHARACTERS = 2**14


def extension(path: Location) -> str:
    _, dot, last = path.name.lower().removesuffix(".gz").rpartition(".")
    return last if dot else ""


def kind_of(path: Location, name: str) -> Kind:
    named = next((kind for kind, extensions in _EXTENSIONS.items() if extension(path) in extensions), None)
    if named in ("json", "parquet"):
        return named
    with open_text(path, name) as file:
        sample = file.read(_SAMPLE_CHARACTERS)
    if re.match(r'\s*(\[\s*)?\{\s*"', sample):
        return "json"
    if named:
        return named
    lines = sample.splitlines()
    if looks_like_conll(lines):
        return "conll"
    # Prose can hold the word between commas, so here only the first line counts as a header.
    if find_header(sample.lstrip().splitlines()[:1]) and len(lines) > 1:
        return "csv"
    return "lines" if "[[" in sample and "]]" in sample else "text"


def read_text(path: Location, name: str, document_id: str) -> Iterator[Document]:
    """The file as one document, passage by passage."""
    with open_text(path, name) as file:
        for offset, text in passages(iter(partial(file.read, 2**16), "")):
            yield Document(document_id, text, name, {}, offset)
