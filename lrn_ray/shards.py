"""Records, attributes and predictions as Parquet. A folder of numbered shards keeps the input's order."""

import random
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lrn_ray.attributes import Example
from lrn_ray.chunks import chunks
from lrn_ray.records import Prediction, Record

_SPAN = [("id", pa.string()), ("text", pa.string()), ("start", pa.int64()), ("end", pa.int64())]
_RECORD = [*_SPAN, ("labels", pa.list_(pa.string())), ("origin", pa.string())]
_RECORD_COLUMNS = [name for name, _ in _RECORD]
_CONTEXT = pa.struct([("word", pa.string()), ("probability", pa.float32())])
_TYPE = pa.struct([("label", pa.string()), ("score", pa.float64()), ("source", pa.string())])

RECORDS = pa.schema(_RECORD)
EXAMPLES = pa.schema(
    [*_RECORD, ("context_attributes", pa.list_(_CONTEXT)), ("entity_attributes", pa.list_(pa.string()))]
)
PREDICTIONS = pa.schema([*_SPAN, ("mention", pa.string()), ("types", pa.list_(_TYPE))])

# Shards that training holds at once, and shuffles among.
_SHUFFLE_WINDOW = 64


def shards_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("part-*.parquet"))


def count_rows(shards: Iterable[Path]) -> int:
    return sum(pq.read_metadata(shard).num_rows for shard in shards)


def write_record_shards(records: Iterable[Record], folder: Path, rows: int) -> None:
    folder.mkdir(parents=True)
    for number, chunk in enumerate(chunks(records, rows)):
        table = pa.Table.from_pylist([_row(record) for record in chunk], RECORDS)
        pq.write_table(table, folder / f"part-{number:08}.parquet")


def records_from(table: pa.Table) -> list[Record]:
    return [
        Record(**{**row, "labels": None if row["labels"] is None else tuple(row["labels"])})
        for row in table.select(_RECORD_COLUMNS).to_pylist()
    ]


def examples_from(table: pa.Table) -> list[Example]:
    columns = (table["context_attributes"].to_pylist(), table["entity_attributes"].to_pylist())
    return [
        Example(record, {entry["word"]: entry["probability"] for entry in context}, entity)
        for record, context, entity in zip(records_from(table), *columns, strict=True)
    ]


def read_examples(shards: Iterable[Path]) -> list[Example]:
    return [example for shard in shards for example in examples_from(pq.read_table(shard))]


def shuffled_examples(shards: Sequence[Path], seed: str) -> Iterator[Example]:
    """Every example once, in an order that only the seed and the shards decide."""
    generator = random.Random(seed)
    for window in chunks(generator.sample(shards, len(shards)), _SHUFFLE_WINDOW):
        examples = read_examples(window)
        generator.shuffle(examples)
        yield from examples


def examples_table(examples: Iterable[Example]) -> pa.Table:
    rows = [
        {
            **_row(example.record),
            "context_attributes": list(example.context.items()),
            "entity_attributes": example.entity,
        }
        for example in examples
    ]
    return pa.Table.from_pylist(rows, EXAMPLES)


def predictions_table(predictions: Iterable[Prediction]) -> pa.Table:
    return pa.Table.from_pylist([prediction.to_dict() for prediction in predictions], PREDICTIONS)


def _row(record: Record) -> dict[str, Any]:
    return {name: getattr(record, name) for name in _RECORD_COLUMNS}
