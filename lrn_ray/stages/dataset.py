"""Prediction as a step of the caller's own Ray Data pipeline."""

import os
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import ray.data

from lrn_ray.config import ComputeConfig, Config, MentionConfig
from lrn_ray.formats.schemas import rows_from
from lrn_ray.inputs import Options, Request
from lrn_ray.loading import long_lived
from lrn_ray.model.description import Description, find_model, portable_name
from lrn_ray.predictions import output_name
from lrn_ray.shards import predictions_table
from lrn_ray.stages.cluster import plan_pool
from lrn_ray.stages.mapping import ACTORS_PER_CPU_NODE
from lrn_ray.taxonomy import Labels, Taxonomy


def predict_dataset(
    dataset: "ray.data.Dataset",
    model: str | os.PathLike[str],
    *,
    labels: Labels | None = None,
    explain: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> "ray.data.Dataset":
    """A lazy dataset with a row a prediction. Other columns pass through with their types.

    `settings` are dotted keys under `compute` and `mentions`. Ray Data keeps no order, so rows without ids get none.
    """
    config = Config().updated(settings or {})
    name = portable_name(model)
    Description.load(find_model(name))
    pool = plan_pool(config.compute, config.compute.actors, ACTORS_PER_CPU_NODE)
    # The actors use every core, but leave one unreserved, or the steps before and after them could never run.
    reserved = plan_pool(config.compute, pool.size, ACTORS_PER_CPU_NODE, spare_cpus=1).cpus
    options = Options(None if labels is None else Taxonomy.of(labels), explain)
    return dataset.map_batches(
        _Typer,
        fn_constructor_args=(name, options, pool.compute(config.compute), config.mentions, pool.threads),
        batch_size=config.compute.shard_rows,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=pool.size),
        num_cpus=reserved,
        num_gpus=pool.gpus,
    )


class _Typer:
    @long_lived()
    def __init__(
        self, model: str, options: Options, compute: ComputeConfig, mentions: MentionConfig, threads: int
    ) -> None:
        import torch

        from lrn_ray.predictor import EntityTyper

        torch.set_num_threads(threads)
        self._typer, self._options = EntityTyper(find_model(model), compute, mentions), options

    def __call__(self, table: pa.Table) -> pa.Table:
        parsed = [rows_from(row, "", f"the row {str(row)[:80]}") for row in table.to_pylist()]
        answers = self._typer.answer([Request(rows, self._options) for rows in parsed])
        sources = pa.array([place for place, answer in enumerate(answers) for _ in answer], pa.int64())
        unused = ["extra"] if self._options.explain else ["extra", "explanation"]
        if not any(name.lower() in ("id", "annot_id", "ex_id") for name in table.column_names):
            unused.append("id")
        result = predictions_table(found for answer in answers for found in answer).drop_columns(unused)
        for name in next((rows[0].extra for rows in parsed if rows), ()):
            result = result.append_column(output_name(name), table[name].take(sources))
        return result
