"""The whole job: preprocess, train, tune and evaluate, each skipped if the run folder already holds its result."""

import tempfile
from pathlib import Path
from typing import Any, Literal

import pyarrow.parquet as pq

from lrn_ray.config import Config
from lrn_ray.datasets import Dataset
from lrn_ray.evidence import Evidence
from lrn_ray.files import write_json
from lrn_ray.formats import read_predicted_labels
from lrn_ray.hub import pin_attributes, pin_model
from lrn_ray.metrics import pair_by_id, score
from lrn_ray.model.description import Description
from lrn_ray.output import write_predictions
from lrn_ray.records import Prediction
from lrn_ray.run_folder import RunFolder
from lrn_ray.shards import predictions_table, read_examples, shards_in
from lrn_ray.stages.cluster import Cluster
from lrn_ray.stages.predict import predict_shards
from lrn_ray.stages.preprocess import Job, preprocess

Stage = Literal["train", "tune", "evaluate"]


def run_until(last: Stage, config: Config, data: str | None, run: RunFolder, address: str | None) -> None:
    dataset = Dataset.find(data, config.data)
    labels = dataset.check()
    config = config.model_copy(
        update={"attributes": pin_attributes(config.attributes), "model": pin_model(config.model)}
    )
    data = data and str(dataset.folder.resolve())
    with run.claim(config, data, dataset.digests()), Cluster(address, run.log) as cluster:
        jobs = [Job(path, dataset.records(split), run.attributes(split)) for split, path in dataset.splits.items()]
        preprocess(cluster, jobs, config.attributes, config.compute)
        if not run.model.exists():
            cluster.start()
            from lrn_ray.stages.train import train

            train(cluster, run, config, labels)
        if last != "train" and not run.trials.exists():
            cluster.start()
            from lrn_ray.stages.tune import tune_thresholds

            tune_thresholds(run, config)
        if last == "evaluate" and not run.metrics.exists():
            _evaluate(cluster, run, dataset, config)
        if last == "evaluate" and not run.report.exists():
            from lrn_ray.report import write_report

            write_report(run)


def _evaluate(cluster: Cluster, run: RunFolder, dataset: Dataset, config: Config) -> None:
    description = Description.load(run.model)
    types = description.decider.types(Evidence.load(run.dev_scores), description.labels)
    dev = zip(read_examples(run.shards("dev")), types, strict=True)
    write_predictions(
        [predictions_table(Prediction.of(example.record, found) for example, found in dev)], run.predictions("dev")
    )
    if "test" in dataset.splits:
        with tempfile.TemporaryDirectory(dir=run.root, prefix=".test-") as scratch:
            predict_shards(cluster, run.model, run.attributes("test"), Path(scratch), config.compute)
            write_predictions(map(pq.read_table, shards_in(Path(scratch))), run.predictions("test"))
    metrics: dict[str, Any] = {
        split: score(
            pair_by_id(dataset.records(split), read_predicted_labels(run.predictions(split))),
            dataset.label_names or (),
            description.labels.count_by_name,
        )
        for split in dataset.splits
        if split != "train"
    }
    write_json(run.metrics, metrics | {"thresholds": description.decider.thresholds.model_dump(), "fitted_on": "dev"})
