"""Batch prediction: in this process for a small input, through Ray Data for a large one."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from lrn_ray.config import ComputeConfig
from lrn_ray.hub import pin_attributes
from lrn_ray.model.description import Description
from lrn_ray.records import Record
from lrn_ray.shards import count_rows, examples_from, predictions_table, records_from, shards_in, write_record_shards
from lrn_ray.stages.cluster import Cluster
from lrn_ray.stages.mapping import Transform, map_shards
from lrn_ray.terminal import progress


@contextmanager
def predicted(
    records: Iterable[Record], model: Path, compute: ComputeConfig, address: str | None, scratch: Path | None
) -> Iterator[Iterator[pa.Table]]:
    """All the predictions, as tables in the records' order. A fault is raised before any is given.

    Shards wait on disk, under `scratch` or the system's temporary folder.
    """
    attributes = Description.load(model).attributes
    with tempfile.TemporaryDirectory(prefix=".lrn-", dir=scratch) as name:
        source, target = Path(name, "records"), Path(name, "predictions")
        write_record_shards(records, source, compute.shard_rows)
        pin_attributes(attributes)  # fetches the masked LM once, not in every actor
        rows = count_rows(shards_in(source))
        if address or rows >= compute.ray_from_rows:
            with Cluster(address) as cluster:
                predict_shards(cluster, model, source, target, compute)
        else:
            _predict_here(model, source, target, compute, rows)
        yield map(pq.read_table, shards_in(target))


def predict_shards(cluster: Cluster, model: Path, source: Path, target: Path, compute: ComputeConfig) -> None:
    """Shards of records, or of this model's attributes, into shards of predictions."""
    map_shards(cluster, partial(_load_typer, model.resolve()), {source: target}, compute, "Predicting")


def _predict_here(model: Path, source: Path, target: Path, compute: ComputeConfig, rows: int) -> None:
    predict = _load_typer(model, compute)
    target.mkdir()
    with progress("Predicting", rows, visible=rows > compute.shard_rows) as show:
        for number, shard in enumerate(shards_in(source), 1):
            pq.write_table(predict(pq.read_table(shard)), target / shard.name)
            show(min(rows, number * compute.shard_rows))


def _load_typer(model: Path, compute: ComputeConfig) -> Transform:
    from lrn_ray.predictor import EntityTyper

    typer = EntityTyper(model, compute)

    def predict(table: pa.Table) -> pa.Table:
        if "context_attributes" in table.column_names:
            return predictions_table(typer.predict_examples(examples_from(table)))
        return predictions_table(typer.predict_records(records_from(table)))

    return predict
