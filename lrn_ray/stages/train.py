"""Ray Train: fit the network, and keep the epoch that is best on dev.

This module imports Ray, so import it after `Cluster.start`.
"""

import os
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import Any

import ray.train
import torch
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Empty, Queue
from tensorboardX import SummaryWriter

from lrn_ray.config import Config
from lrn_ray.files import read_json, staged, write_json
from lrn_ray.labels import LabelSet
from lrn_ray.run_folder import DEV_SCORES, HISTORY, MODEL, RunFolder
from lrn_ray.shards import count_rows
from lrn_ray.stages.cluster import Cluster, Pool
from lrn_ray.terminal import console, progress


def train(cluster: Cluster, run: RunFolder, config: Config, labels: LabelSet) -> None:
    """Leaves the model, its dev scores and the history in `run`. It resumes from the last finished epoch."""
    pool = cluster.pool(config.compute, config.compute.train_workers, 1, config.train.batch_size, whole_gpus=True)
    config = config.model_copy(update={"compute": pool.compute(config.compute)})
    events = Queue(actor_options={"num_cpus": 0})
    trainer = TorchTrainer(
        _work,
        train_loop_config={"config": config, "labels": labels, "run": run, "threads": pool.threads, "events": events},
        torch_config=TorchConfig() if cluster.address else _OneMachine(),
        scaling_config=_scaling(pool),
        run_config=ray.train.RunConfig(
            name=run.checkpoints.name,
            storage_path=str(run.root),
            # Ray keeps the latest checkpoint beside the best.
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1, checkpoint_score_attribute="dev_f1"),
        ),
    )
    with (
        progress("Training", config.train.steps(count_rows(run.shards("train")))) as show,
        SummaryWriter(str(run.tensorboard), flush_secs=10) as board,
    ):
        result = _fit_and_show(trainer, events, show, board)
    events.shutdown()
    best = Path(result.get_best_checkpoint("dev_f1", "max").path)
    write_json(run.history, read_json(Path(result.checkpoint.path) / HISTORY))
    shutil.copyfile(best / DEV_SCORES, run.dev_scores)
    with staged(run.model) as draft:
        shutil.copytree(best / MODEL, draft)
    shutil.rmtree(run.checkpoints)


def _scaling(pool: Pool) -> ray.train.ScalingConfig:
    resources = {"CPU": pool.cpus, "GPU": pool.gpus}
    return ray.train.ScalingConfig(num_workers=pool.size, use_gpu=bool(pool.gpus), resources_per_worker=resources)


def _fit_and_show(trainer: TorchTrainer, events: Queue, show: Callable[[int], None], board: SummaryWriter) -> Any:
    """Fit in a thread. On the main one, Ray would take over Ctrl-C and exit as if all were well."""
    outcome: Future[Any] = Future()

    def fit() -> None:
        try:
            outcome.set_result(trainer.fit())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=fit, daemon=True).start()
    while not (outcome.done() and events.empty()):
        with suppress(Empty):
            event = events.get(timeout=0.5)
            if "epoch" not in event:
                show(event["steps"])
                board.add_scalar("train/loss", event["loss"], event["steps"])
            else:
                board.add_scalar("dev/f1", event["dev_f1"], event["steps"])
                console.print("Epoch {epoch}: loss {loss:.3f}, dev F1 {dev_f1:.2f}".format(**event))
    return outcome.result()


def _work(job: dict[str, Any]) -> None:
    from lrn_ray.epochs import Epochs, is_finished

    torch.set_num_threads(job["threads"])
    run, leads = job["run"], ray.train.get_context().get_world_rank() == 0
    tell = job["events"].put if leads else lambda _: None
    resumed = ray.train.get_checkpoint()
    with resumed.as_directory() if resumed else nullcontext() as folder:
        checkpoint = Path(folder) if folder else None
        if checkpoint and is_finished(read_json(checkpoint / HISTORY), job["config"]):
            return
        epochs = Epochs(
            job["config"],
            job["labels"],
            run.shards("train"),
            run.shards("dev"),
            checkpoint,
            lambda steps, loss: tell({"steps": steps, "loss": loss}),
        )
    for metrics in epochs:
        # Not in the system's temporary folder, which is often held in memory.
        with tempfile.TemporaryDirectory(dir=run.checkpoints) as draft:
            if leads:
                epochs.save(Path(draft))
            ray.train.report(metrics or {"dev_f1": -1}, ray.train.Checkpoint.from_directory(draft) if leads else None)
        if metrics:
            tell(metrics | {"steps": epochs.trainer.steps_done})


@dataclass
class _OneMachine(TorchConfig):
    """Workers meet through a file. PyTorch's usual TCP store listens on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileRendezvous


class _FileRendezvous(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if len(worker_group) == 1:
            return
        # PyTorch deletes the file when the group ends.
        descriptor, store = tempfile.mkstemp(prefix="lrn-group-")
        os.close(descriptor)
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        size = len(worker_group)
        ray.get([worker_group.execute_single_async(rank, _join, backend, store, rank, size) for rank in range(size)])


def _join(backend: str, store: str, rank: int, size: int) -> None:
    torch.distributed.init_process_group(backend, f"file://{store}", rank=rank, world_size=size)
