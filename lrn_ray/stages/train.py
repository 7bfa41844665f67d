"""Ray Train: fit the network, and keep the epoch that is best on dev.

This module imports Ray, so import it after `Cluster.start`.
"""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from threading import Thread
from typing import Any

import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Empty, Queue
from tensorboardX import SummaryWriter

from lrn_ray.config import Config
from lrn_ray.errors import InputError
from lrn_ray.files import read_json
from lrn_ray.labels import LabelSet
from lrn_ray.model.description import MANIFEST
from lrn_ray.run_folder import DEV_SCORES, HISTORY, MODEL, RunFolder
from lrn_ray.shards import count_rows
from lrn_ray.stages.cluster import Cluster, Pool, this_node, unseen
from lrn_ray.stages.rendezvous import OneMachine
from lrn_ray.storage import Location, arrow_path, copy, remove
from lrn_ray.terminal import console, progress

Event = dict[str, Any]
# Lost workers and nodes. Ray counts announced preemptions apart, without a limit.
_RECOVERIES = 10


def train(
    cluster: Cluster,
    run: RunFolder,
    config: Config,
    labels: LabelSet,
    pool: Pool,
    on_epoch: Callable[[Event], None] = lambda _: None,
) -> None:
    """Leaves the model, its dev scores and the history in `run`. It resumes from the last checkpoint."""
    config = config.model_copy(update={"compute": pool.compute(config.compute)})
    steps = config.train.steps(count_rows(run.shards("train")))
    if not steps or not count_rows(run.shards("dev")):
        raise InputError("no row of train or of dev is left to work on")
    events = Queue(actor_options={"num_cpus": 0, "label_selector": this_node()})
    system, root = arrow_path(run.root)
    trainer = TorchTrainer(
        _work,
        train_loop_config={"config": config, "labels": labels, "run": run, "threads": pool.threads, "events": events},
        torch_config=TorchConfig() if cluster.address else OneMachine(),
        scaling_config=ray.train.ScalingConfig(
            # The number of workers changes no step, so a cluster's training goes on with those that it has.
            num_workers=(1, pool.size) if cluster.address and pool.size > 1 else pool.size,
            use_gpu=bool(pool.gpus),
            resources_per_worker={"CPU": pool.cpus, "GPU": pool.gpus},
        ),
        run_config=ray.train.RunConfig(
            name=run.checkpoints.name,
            storage_path=root,
            storage_filesystem=system,
            failure_config=ray.train.FailureConfig(max_failures=_RECOVERIES),
            # Ray keeps the latest checkpoint beside the best.
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1, checkpoint_score_attribute="dev_f1"),
        ),
    )
    outcome = _in_thread(trainer.fit)
    with progress("Training", steps) as show, _tensorboard(run.tensorboard) as board:
        for event in _events_until(outcome, events):
            if "epoch" in event:
                board.add_scalar("dev/f1", event["dev_f1"], event["steps"])
                console.print("Epoch {epoch}: loss {loss:.3f}, dev F1 {dev_f1:.2f}".format(**event))
                on_epoch(event)
            else:
                board.add_scalar("train/loss", event["loss"], event["steps"])
                show(event["steps"])
    result = outcome.result()
    events.shutdown()
    best, last = (
        run.checkpoints / Path(checkpoint.path).name
        for checkpoint in (result.get_best_checkpoint("dev_f1", "max"), result.checkpoint)
    )
    copy(last / HISTORY, run.history)
    copy(best / DEV_SCORES, run.dev_scores)
    copy(best / MODEL, run.model, MANIFEST)
    remove(run.checkpoints)


def _in_thread(fit: Callable[[], Any]) -> Future[Any]:
    """On the main thread, Ray would take over Ctrl-C and exit as if all were well."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(fit())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    return outcome


def _events_until(outcome: Future[Any], events: Queue) -> Iterator[Event]:
    while not (outcome.done() and events.empty()):
        with suppress(Empty):
            event = events.get(timeout=0.5)
            if "fault" in event:
                raise event["fault"]
            yield event


@contextmanager
def _tensorboard(folder: Location) -> Iterator[SummaryWriter]:
    """An object store cannot be appended to, so it gets the curves when training ends or stops."""
    with nullcontext(folder) if isinstance(folder, Path) else tempfile.TemporaryDirectory() as local:
        try:
            with SummaryWriter(str(local), flush_secs=10) as board:
                yield board
        finally:
            for file in () if isinstance(folder, Path) else Path(local).iterdir():
                copy(file, folder / file.name)


def _work(job: dict[str, Any]) -> None:
    from safetensors import SafetensorError

    try:
        _train(**job)
    except (InputError, OSError, SafetensorError) as error:
        # Another try would meet the same fault, so the driver is told to stop. A full disk is one of these.
        job["events"].put({"fault": OSError(str(error)) if isinstance(error, SafetensorError) else error})
        raise


def _train(config: Config, labels: LabelSet, run: RunFolder, threads: int, events: Queue) -> None:
    from lrn_ray.epochs import Epochs, is_finished

    if not run.root.exists():  # this node may have joined since the driver looked
        raise unseen(run.root)
    torch.set_num_threads(threads)
    leads = ray.train.get_context().get_world_rank() == 0
    tell = events.put if leads else lambda _: None
    resumed = ray.train.get_checkpoint()
    with resumed.as_directory() if resumed else nullcontext() as folder:
        checkpoint = Path(folder) if folder else None
        if checkpoint and is_finished(read_json(checkpoint / HISTORY), config):
            return
        shards = (run.shards("train"), run.shards("dev"))
        epochs = Epochs(config, labels, *shards, checkpoint, lambda steps, loss: tell({"steps": steps, "loss": loss}))
    for metrics in epochs:
        # If it can be, not in the system's temporary folder, which is often held in memory.
        with tempfile.TemporaryDirectory(dir=run.checkpoints if isinstance(run.checkpoints, Path) else None) as draft:
            if leads:
                epochs.save(Path(draft))
            # A checkpoint between two scorings of dev is never the best.
            reported = {"dev_f1": -1, **(metrics or {}), "steps": epochs.trainer.steps_done}
            ray.train.report(reported, ray.train.Checkpoint.from_directory(draft) if leads else None)
        if metrics:
            tell(reported)
