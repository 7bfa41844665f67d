"""The whole job: preprocess, train, tune and evaluate, each skipped if the run folder already holds its result."""

from collections.abc import Iterable
from typing import Any, Literal

from lrn_ray.config import Config
from lrn_ray.datasets import Dataset
from lrn_ray.ensemble import assemble
from lrn_ray.evidence import Evidence
from lrn_ray.files import read_json, write_json
from lrn_ray.formats import read_predicted_labels
from lrn_ray.inputs import Options
from lrn_ray.labels import LabelSet
from lrn_ray.metrics import pair_by_id, score
from lrn_ray.model.description import MANIFEST, Description
from lrn_ray.output import write_predictions
from lrn_ray.plan import Plan
from lrn_ray.predictions import Prediction
from lrn_ray.run_folder import RunFolder
from lrn_ray.shards import predictions_table, read_table, shards_in, stream_examples
from lrn_ray.stages.cluster import Cluster
from lrn_ray.stages.predict import predict_shards
from lrn_ray.stages.preprocess import preprocess
from lrn_ray.terminal import console
from lrn_ray.work import Work

Stage = Literal["train", "tune", "evaluate"]


def run_until(last: Stage, config: Config, data: str | None, run: RunFolder, address: str | None) -> None:
    plan = Plan.make(config, data)
    config = plan.config
    with run.claim(plan.manifest), Cluster(address, run.log) as cluster:
        if not run.metrics.exists():
            cluster.require_visible([run.root], plan.models)
        extract(cluster, run, plan.dataset, config, plan.dataset.splits)
        if not run.has_model and config.ensemble:
            _fit_ensemble(cluster, run, plan)
        elif not run.has_model:
            fit(cluster, run, config, plan.labels)
        if last != "train" and not run.trials.exists():
            cluster.start()
            from lrn_ray.stages.tune import tune_thresholds

            tune_thresholds(run, config)
        if last == "evaluate" and not run.metrics.exists():
            evaluate(cluster, run, plan.dataset, config)
        if last == "evaluate" and not run.report.exists():
            from lrn_ray.report import write_report

            write_report(run)


def fit(cluster: Cluster, run: RunFolder, config: Config, labels: LabelSet) -> None:
    cluster.start()
    from lrn_ray.stages.train import train

    pool = cluster.pool(config.compute, config.compute.train_workers, 1, config.train.batch_size, whole_gpus=True)
    train(cluster, run, config, labels, pool)


def _fit_ensemble(cluster: Cluster, run: RunFolder, plan: Plan) -> None:
    members = [(config, run.member(plan.manifest, config)) for config in plan.config.members()]
    for number, (config, member) in enumerate(members, 1):
        if not member.has_model:
            console.print(f"Member {number} of {len(members)}: {config.model.encoder}")
            fit(cluster, member, config, plan.labels)
    assemble(run, [member for _, member in members])


def extract(cluster: Cluster, run: RunFolder, dataset: Dataset, config: Config, splits: Iterable[str]) -> None:
    preprocess(cluster, {run.attributes(split): dataset.source(split) for split in splits}, config)


def evaluate(cluster: Cluster, run: RunFolder, dataset: Dataset, config: Config) -> None:
    description = Description.load(run.model)
    types = description.decider.types(Evidence.load(run.dev_scores), description.labels)
    dev = zip(stream_examples(run.shards("dev")), types, strict=True)
    table = predictions_table(Prediction.of(example.record, found) for example, found in dev)
    write_predictions(lambda: [table], run.predictions("dev"))
    if "test" in dataset.splits:
        work = Work.beside(run.predictions("test"), [read_json(run.model / MANIFEST), dataset.digests()])
        predict_shards(cluster, str(run.model), run.attributes("test"), work.results, config, Options())
        write_predictions(lambda: map(read_table, shards_in(work.results)), run.predictions("test"))
        work.finish()
    metrics: dict[str, Any] = {
        split: score(
            pair_by_id(
                (example.record for example in stream_examples(run.shards(split))),
                read_predicted_labels(run.predictions(split)),
            ),
            dataset.label_names or (),
            description.labels.count_by_name,
        )
        for split in dataset.splits
        if split != "train"
    }
    write_json(run.metrics, metrics | {"thresholds": description.decider.thresholds.model_dump(), "fitted_on": "dev"})
