"""Rows, attributes and predictions as Parquet. A folder of numbered shards keeps the input's order."""

import json
import random
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lrn_ray.attributes import Example
from lrn_ray.chunks import chunks
from lrn_ray.files import to_json
from lrn_ray.predictions import Prediction
from lrn_ray.records import Document, Record, Row, as_record, weight
from lrn_ray.storage import Location, arrow_path, staged

_SPAN = [("id", pa.string()), ("text", pa.string()), ("start", pa.int64()), ("end", pa.int64())]
_ROW = [
    *_SPAN,
    ("labels", pa.list_(pa.string())),
    ("origin", pa.string()),
    ("extra", pa.string()),
    ("offset", pa.int64()),
]
_CONTEXT = pa.struct([("word", pa.string()), ("probability", pa.float32())])
_TYPE = pa.struct([("label", pa.string()), ("score", pa.float64()), ("source", pa.string())])
_EDGE = pa.struct(
    [
        *((name, pa.string()) for name in ("attribute", "kind", "label")),
        ("activation", pa.float64()),
        ("weight", pa.float64()),
    ]
)

ROWS = pa.schema(_ROW)
EXAMPLES = pa.schema([*_ROW, ("context_attributes", pa.list_(_CONTEXT)), ("entity_attributes", pa.list_(pa.string()))])
SCORED_EXAMPLES = pa.schema([*EXAMPLES, ("scores", pa.list_(pa.float32()))])
PREDICTIONS = pa.schema([*_SPAN, ("mention", pa.string()), ("types", pa.list_(_TYPE))])
EXPLANATION = pa.field("explanation", pa.struct([("chain", pa.list_(pa.string())), ("edges", pa.list_(_EDGE))]))
# The input's other columns wait as JSON, as no one shard shows all their names and types.
_PREDICTION_SHARD = pa.schema([*PREDICTIONS, EXPLANATION, ("extra", pa.string())])

# Shards that training holds at once, and shuffles among.
_SHUFFLE_WINDOW = 64


def shards_in(folder: Location) -> list[Location]:
    return sorted(folder.glob("part-*.parquet"), key=str)


def read_table(shard: Location) -> pa.Table:
    return _open(shard).read(use_threads=False)


def write_table(shard: Location, table: pa.Table) -> None:
    with staged(shard) as draft:
        pq.write_table(table, draft)


def read_footers(shards: Iterable[Location]) -> Iterator[pq.FileMetaData]:
    # In an object store, each is a round trip.
    with ThreadPoolExecutor(16) as pool:
        for window in chunks(shards, 256):
            yield from pool.map(lambda shard: _open(shard).metadata, window)


def count_rows(shards: Iterable[Location]) -> int:
    return sum(footer.num_rows for footer in read_footers(shards))


def write_row_shards(rows: Iterable[Row], folder: Location, size: int) -> int:
    """Shards of about `size` mentions. Returns about how many there are in all."""
    total = 0

    def shard_of(row: Row) -> int:
        nonlocal total
        total += weight(row)
        return (total - 1) // size

    for number, (_, chunk) in enumerate(groupby(rows, shard_of)):
        write_table(folder / f"part-{number:08}.parquet", pa.Table.from_pylist([_columns(row) for row in chunk], ROWS))
    return total


def rows_from(table: pa.Table) -> list[Row]:
    rows: list[Row] = []
    # Attributes of format 1 lack the last two columns.
    for row in table.select([name for name in ROWS.names if name in table.column_names]).to_pylist():
        rest = (row["origin"], json.loads(row["extra"]) if row.get("extra") else {}, row.get("offset", 0))
        if row["start"] is None:
            rows.append(Document(row["id"], row["text"], *rest))
        else:
            labels = None if row["labels"] is None else tuple(row["labels"])
            rows.append(Record(row["id"], row["text"], row["start"], row["end"], labels, *rest))
    return rows


def examples_from(table: pa.Table) -> list[Example]:
    columns = (table["context_attributes"].to_pylist(), table["entity_attributes"].to_pylist())
    scored = table["scores"].to_pylist() if "scores" in table.column_names else [None] * len(table)
    return [
        Example(as_record(row), {entry["word"]: entry["probability"] for entry in context}, entity, scores)
        for row, context, entity, scores in zip(rows_from(table), *columns, scored, strict=True)
    ]


def stream_examples(shards: Iterable[Location]) -> Iterator[Example]:
    return (example for shard in shards for example in examples_from(read_table(shard)))


def read_examples(shards: Iterable[Location]) -> list[Example]:
    return list(stream_examples(shards))


def shuffled_examples(shards: Sequence[Location], seed: str) -> Iterator[Example]:
    """Every example once, in an order that only the seed and the shards decide."""
    generator = random.Random(seed)
    for window in chunks(generator.sample(shards, len(shards)), _SHUFFLE_WINDOW):
        examples = read_examples(window)
        generator.shuffle(examples)
        yield from examples


def examples_table(examples: Iterable[Example], scored: bool = False) -> pa.Table:
    rows = [
        {
            **_columns(example.record),
            "context_attributes": list(example.context.items()),
            "entity_attributes": example.entity,
            "scores": example.scores,
        }
        for example in examples
    ]
    return pa.Table.from_pylist(rows, SCORED_EXAMPLES if scored else EXAMPLES)


def predictions_table(predictions: Iterable[Prediction]) -> pa.Table:
    rows = [found.to_dict() | {"extra": to_json(found.extra) if found.extra else None} for found in predictions]
    return pa.Table.from_pylist(rows, _PREDICTION_SHARD)


def predicted_labels(tables: Iterable[pa.Table]) -> Iterator[tuple[str, dict[str, float]]]:
    for table in tables:
        for row in table.select(["id", "types"]).to_pylist():
            yield row["id"], {entry["label"]: entry["score"] for entry in row["types"]}


def _columns(row: Row) -> dict[str, Any]:
    return {name: getattr(row, name, None) for name in ROWS.names} | {
        "extra": to_json(row.extra) if row.extra else None
    }


def _open(shard: Location) -> pq.ParquetFile:
    system, path = arrow_path(shard)
    return pq.ParquetFile(path, filesystem=system, pre_buffer=True)
