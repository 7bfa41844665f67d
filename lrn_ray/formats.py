"""Readers for the native, Choi, Onoe and Ren formats, and for predictions. All are JSON lines."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from lrn_ray.errors import InputError
from lrn_ray.files import read_lines
from lrn_ray.records import Record, parse_id, parse_labels, parse_offsets, parse_record

Fields = dict[str, Any]


def read_records(path: Path, *, labelled: bool = False, allowed: Collection[str] | None = None) -> Iterator[Record]:
    """Stream a file's mentions, each checked. One without an id gets its line number.

    `labelled` requires labels on every record, and `allowed` restricts them.
    """
    first_lines: dict[str, int] = {}
    for number, fields in _read_objects(path):
        origin = f"{path}:{number}"
        for default_id, native in _to_native(fields, number, origin):
            record = parse_record(native, default_id, origin)
            _claim_id(first_lines, record.id, path, number)
            if labelled and record.labels is None:
                raise InputError(f"{origin}: the record has no labels")
            _check_labels(record.labels or (), allowed, origin)
            yield record
    if not first_lines:
        raise InputError(f"{path}: no mentions in the file")


def read_predicted_labels(path: Path, allowed: Collection[str] | None = None) -> dict[str, tuple[str, ...]]:
    """Each id's labels from a file that `lrn predict` wrote, or one like it."""
    predicted = {}
    first_lines: dict[str, int] = {}
    for number, fields in _read_parquet(path) if is_parquet(path) else _read_objects(path):
        try:
            types = fields.get("types")
            if not isinstance(types, list) or not all(isinstance(entry, dict) for entry in types):
                raise InputError('types must be a list, such as [{"label": "person"}]')
            record_id = parse_id(fields.get("id"), str(number))
            predicted[record_id] = parse_labels([entry.get("label") for entry in types]) or ()
        except InputError as error:
            raise InputError(f"{path}:{number}: {error}") from None
        _claim_id(first_lines, record_id, path, number)
        _check_labels(predicted[record_id], allowed, f"{path}:{number}")
    return predicted


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _check_labels(labels: tuple[str, ...], allowed: Collection[str] | None, origin: str) -> None:
    for label in labels:
        if allowed is not None and label not in allowed:
            raise InputError(f"{origin}: the label {label!r} is not in the label set")


def _claim_id(first_lines: dict[str, int], record_id: str, path: Path, number: int) -> None:
    if record_id in first_lines:
        raise InputError(f"{path}:{number}: the id {record_id!r} repeats line {first_lines[record_id]}")
    first_lines[record_id] = number


def _read_parquet(path: Path) -> Iterator[tuple[int, Fields]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return enumerate(pq.read_table(path, columns=["id", "types"]).to_pylist(), 1)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: not a Parquet file of predictions: {error}") from None


def _read_objects(path: Path) -> Iterator[tuple[int, Fields]]:
    for number, line in read_lines(path):
        if not line.strip():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path}:{number}: not valid JSON ({getattr(error, 'msg', error)}); expected one object a line"
            ) from None
        if not isinstance(value, dict):
            raise InputError(f"{path}:{number}: expected one JSON object a line")
        yield number, _fold_keys(value, f"{path}:{number}")


def _fold_keys(value: Fields, origin: str) -> Fields:
    fields = {key.strip().lower(): item for key, item in value.items()}
    if len(fields) < len(value):
        raise InputError(f"{origin}: two keys differ only in letter case or spaces")
    return fields


def _to_native(fields: Fields, number: int, origin: str) -> list[tuple[str, Fields]]:
    """A line's mentions as native records, each with the id that it gets if it has none."""
    try:
        if "mention_span" in fields:
            keys = ("annot_id", "left_context_token", "mention_span", "right_context_token", "y_str")
            return [(str(number), _from_contexts(fields, *keys))]
        if "word" in fields and "left_context" in fields:
            keys = ("ex_id", "left_context", "word", "right_context", "y_category")
            return [(str(number), _from_contexts(fields, *keys))]
        if "tokens" in fields and "mentions" in fields:
            return [(f"{number}.{index}", native) for index, native in enumerate(_from_ren(fields), 1)]
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    return [(str(number), fields)]


def _from_contexts(fields: Fields, id_key: str, left: str, mention: str, right: str, labels: str) -> Fields:
    if not isinstance(fields[mention], str):
        raise InputError(f"{mention} must be a string")
    span = _join(_tokens(fields, left), fields[mention], _tokens(fields, right))
    return {**span, "id": fields.get(id_key), "labels": fields.get(labels)}


def _from_ren(fields: Fields) -> Iterator[Fields]:
    tokens, mentions = _tokens(fields, "tokens"), fields["mentions"]
    if not isinstance(mentions, list) or not all(isinstance(mention, dict) for mention in mentions):
        raise InputError("mentions must be a list of objects")
    for mention in mentions:
        mention = _fold_keys(mention, "mentions")
        start, end = parse_offsets(mention)
        if not 0 <= start <= end <= len(tokens):
            raise InputError(f"the span {start}:{end} is out of range for {len(tokens)} tokens")
        span = _join(tokens[:start], " ".join(tokens[start:end]), tokens[end:])
        yield {**span, "labels": mention.get("labels")}


def _tokens(fields: Fields, key: str) -> list[str]:
    tokens = fields.get(key)
    if not isinstance(tokens, list) or not all(isinstance(token, str) for token in tokens):
        raise InputError(f"{key} must be a list of strings")
    return tokens


def _join(left: list[str], mention: str, right: list[str]) -> Fields:
    start = sum(len(token) + 1 for token in left)
    return {"text": " ".join([*left, mention, *right]), "start": start, "end": start + len(mention)}
