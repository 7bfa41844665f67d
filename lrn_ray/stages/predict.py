"""Batch prediction: in this process for a small input, through Ray Data for a large one."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import gettempdir

import pyarrow as pa

from lrn_ray.config import ComputeConfig, Config, MentionConfig
from lrn_ray.files import digest, read_json
from lrn_ray.formats import Source
from lrn_ray.hub import finder_files, local_files, pin_attributes
from lrn_ray.inputs import Options, Request
from lrn_ray.loading import long_lived
from lrn_ray.model.description import MANIFEST, Description, find_model, portable_name
from lrn_ray.shards import count_rows, examples_from, predictions_table, rows_from, shards_in
from lrn_ray.stages.cluster import Cluster
from lrn_ray.stages.mapping import map_shards, pending_shards
from lrn_ray.storage import Location, files_in, locate
from lrn_ray.terminal import progress
from lrn_ray.work import Transform, Work, transform_shard


@contextmanager
def predicted(
    source: Source, model: str, options: Options, config: Config, address: str | None, out: Location | None = None
) -> Iterator[list[Location]]:
    """All the prediction shards, in the input's order. A fault is raised before any is given.

    They wait beside `out`, where the same command resumes, or else in a scratch folder.
    """
    model = portable_name(model)
    folder = find_model(model)
    attributes = Description.load(folder).attributes
    local_models = local_files(attributes) | finder_files(config.mentions)
    with ExitStack() as stack:
        if out is not None and (out.is_file() or not out.exists()):
            settings = config.model_dump(
                mode="json", include={"mentions": True, "data": True, "compute": {"precision"}}
            )
            inputs = [digest(source.path), str(source), source.kind, read_json(folder / MANIFEST), files_in(folder)]
            inputs += [digest(path) for path in local_models.values() if path.exists()]
            work = Work.beside(out, [*inputs, repr(options), settings])
        else:
            out = Path(source.path.name if source.name is None else "stdin").resolve()
            # The system's temporary folder is seldom shared between nodes.
            scratch = config.compute.scratch or (Path.cwd() if address else gettempdir())
            work = Work(locate(scratch) / f".lrn-{uuid.uuid4().hex}")
            if isinstance(work.root, Path):
                work.root.mkdir(0o700, parents=True)
            stack.callback(work.finish)
        with work.dropped_if_useless(), Cluster(address) as cluster:
            cluster.require_visible([work.root.parent], [locate(model), *local_models.values()])
            mentions = work.load(source, config.compute.shard_rows, config.data.skip_invalid)
            pin_attributes(attributes)  # fetches the masked LM once, not in every actor
            if address or mentions >= config.compute.ray_from_rows:
                predict_shards(cluster, model, work.rows, work.results, config, options)
            else:
                with long_lived():
                    predict = _load_typer(model, options, config.mentions, config.compute)
                _predict_here(predict, work, config)
        yield shards_in(work.results)
        if config.data.skip_invalid:
            work.report_rejects(out.parent / f"{out.name}.rejects.jsonl")
        work.finish()


def predict_shards(
    cluster: Cluster, model: str, source: Location, target: Location, config: Config, options: Options
) -> None:
    """Shards of rows, or of this model's attributes, into shards of predictions."""
    map_shards(cluster, partial(_load_typer, model, options, config.mentions), {source: target}, config, "Predicting")


def _predict_here(predict: Transform, work: Work, config: Config) -> None:
    pending, done = pending_shards({work.rows: work.results}), 0
    with progress("Predicting", count_rows(source for source, _ in pending), visible=len(pending) > 1) as show:
        for source, target in pending:
            done += transform_shard(predict, source, target, config.data.skip_invalid)
            show(done)


def _load_typer(model: str, options: Options, mentions: MentionConfig, compute: ComputeConfig) -> Transform:
    from lrn_ray.predictor import EntityTyper

    typer = EntityTyper(find_model(model), compute, mentions)

    def predict(table: pa.Table) -> pa.Table:
        if "context_attributes" in table.column_names and len(table):
            return predictions_table(typer.predict_examples(examples_from(table), [options] * len(table)))
        return predictions_table(typer.answer([Request(rows_from(table), options)])[0])

    return predict
