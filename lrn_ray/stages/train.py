"""Ray Train: fit the network, and keep the epoch that is best on dev.

This module imports Ray, so import it after `Cluster.start`.
"""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

import ray.train
import torch
from ray.experimental import internal_kv
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.v2._internal.execution.scaling_policy.autoscaling_coordinator_client import (
    TrainAutoscalingCoordinatorClient,
)
from ray.util.placement_group import PlacementGroup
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
# After a fault. Workers that did not meet it would wait for the others for ever.
_WINDING_UP_SECONDS = 20


def train(
    cluster: Cluster,
    run: RunFolder,
    config: Config,
    labels: LabelSet,
    pool: Pool,
    goes_on: Callable[[Event], bool] | None = None,
) -> None:
    """Leaves the model, its dev scores and the history in `run`. It resumes from the last checkpoint.

    `goes_on` is asked after each scoring of dev but the last. If it says no, training ends and leaves no model.
    """
    config = config.model_copy(update={"compute": pool.compute(config.compute)})
    rows = count_rows(run.shards("train"))
    if not rows or not count_rows(run.shards("dev")):
        raise InputError("no row of train or of dev is left to work on")
    new_queue = partial(Queue, actor_options={"num_cpus": 0, "label_selector": this_node()})
    events, verdicts, is_stopped = new_queue(), new_queue() if goes_on else None, False
    system, root = arrow_path(run.root)
    trainer = TorchTrainer(
        _work,
        train_loop_config={
            "config": config,
            "labels": labels,
            "run": run,
            "threads": pool.threads,
            "events": events,
            "verdicts": verdicts,
        },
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
    _release_reservations(run, trainer.train_run_context.run_id)
    outcome = _in_thread(trainer.fit)
    with progress("Training", config.train.steps(rows)) as show, _tensorboard(run.tensorboard) as board:
        for event in _events_until(outcome, events):
            if "epoch" in event:
                board.add_scalar("dev/f1", event["dev_f1"], event["steps"])
                loss = "" if event["loss"] is None else f"loss {event['loss']:.3f}, "
                console.print(f"Epoch {event['epoch']}: {loss}dev F1 {event['dev_f1']:.2f}")
                if goes_on and verdicts is not None and event["epoch"] < config.train.epochs:
                    is_stopped = not goes_on(event)
                    verdicts.put(is_stopped)
            else:
                board.add_scalar("train/loss", event["loss"], event["steps"])
                show(event["steps"])
    result = outcome.result()
    if is_stopped:
        return
    best, last = (
        run.checkpoints / Path(checkpoint.path).name
        for checkpoint in (result.get_best_checkpoint("dev_f1", "max"), result.checkpoint)
    )
    copy(last / HISTORY, run.history)
    copy(best / DEV_SCORES, run.dev_scores)
    copy(best / MODEL, run.model, MANIFEST)
    remove(run.checkpoints)


def _group_key(run: RunFolder) -> str:
    return f"lrn-ray/workers/{run.root}"


def _release_reservations(run: RunFolder, run_id: str) -> None:
    """Free what an earlier try still holds, if its process was killed.

    Train frees its workers only with a dashboard, and its claim on the cluster's nodes only after three minutes.
    """
    if group := internal_kv._internal_kv_get(_group_key(run)):
        ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID(group)))
    key = f"lrn-ray/claims/{run.root}"
    if earlier := internal_kv._internal_kv_get(key):
        TrainAutoscalingCoordinatorClient(f"train-{earlier.decode()}").cancel_resource_request()
    internal_kv._internal_kv_put(key, run_id)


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
                wait([outcome], _WINDING_UP_SECONDS)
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
        # Another try would meet the same fault, so Ray is not told of it. A full disk is one of these.
        job["events"].put({"fault": OSError(str(error)) if isinstance(error, SafetensorError) else error})


def _train(
    config: Config, labels: LabelSet, run: RunFolder, threads: int, events: Queue, verdicts: Queue | None
) -> None:
    internal_kv._internal_kv_put(_group_key(run), ray.util.get_current_placement_group().id.binary())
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
            is_asked = verdicts is not None and metrics["epoch"] < config.train.epochs
            if is_asked and broadcast_from_rank_zero(verdicts.get() if leads and verdicts is not None else None):
                return
