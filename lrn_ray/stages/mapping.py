"""Ray Data: a pool of actors turns each shard into another. Preprocessing and prediction both use it."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lrn_ray.config import ComputeConfig, Config
from lrn_ray.errors import InputError
from lrn_ray.loading import long_lived
from lrn_ray.shards import count_rows, shards_in
from lrn_ray.stages.cluster import Cluster, unseen
from lrn_ray.storage import Location, locate, remove_drafts
from lrn_ray.terminal import progress
from lrn_ray.work import Transform, transform_shard

Load = Callable[[ComputeConfig], Transform]
# Single-threaded actors waste the least, but each holds a copy of the model.
ACTORS_PER_CPU_NODE = 4
_LONG_JOB_SHARDS = 20


def pending_shards(folders: Mapping[Location, Location]) -> list[tuple[Location, Location]]:
    """Each shard of a source folder that its target folder lacks, and where it goes."""
    pending = []
    for source, target in folders.items():
        done = {shard.name for shard in shards_in(target)}
        pending += [(shard, target / shard.name) for shard in shards_in(source) if shard.name not in done]
    return pending


def map_shards(
    cluster: Cluster, load: Load, folders: Mapping[Location, Location], config: Config, description: str
) -> None:
    """Actors write whole shards under their source's name, so order is kept and a retry repeats no row."""
    if pending := pending_shards(folders):
        cluster.start()
        import ray.data

        pool = cluster.pool(config.compute, config.compute.actors, ACTORS_PER_CPU_NODE, len(pending))
        jobs = [{"source": str(source.resolve()), "target": str(target.resolve())} for source, target in pending]
        # A queued shard saves the wait between two, but in a short job it would sit behind a busy actor.
        in_flight = 2 if len(pending) >= _LONG_JOB_SHARDS * pool.size else 1
        results = ray.data.from_items(jobs, override_num_blocks=len(jobs)).map_batches(
            _ShardWorker,
            fn_constructor_args=(load, pool.compute(config.compute), pool.threads, config.data.skip_invalid),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=pool.size, max_tasks_in_flight_per_actor=in_flight),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
        )
        with progress(description, count_rows(source for source, _ in pending)) as show:
            done = 0
            for result in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                for row in result.to_pylist():
                    if row["fault"]:
                        raise pickle.loads(row["fault"])
                    done += row["rows"]
                show(done)
    for target in folders.values():
        remove_drafts(target)


class _ShardWorker:
    @long_lived()
    def __init__(self, load: Load, compute: ComputeConfig, threads: int, skip_invalid: bool) -> None:
        import torch

        torch.set_num_threads(threads)
        self._load, self._compute, self._skip_invalid = load, compute, skip_invalid
        self._transform: Transform | None = None

    def __call__(self, jobs: dict[str, Any]) -> Iterator[Any]:
        import pyarrow as pa

        for source, target in zip(map(locate, jobs["source"]), map(locate, jobs["target"]), strict=True):
            rows, fault = 0, b""
            try:
                if not source.exists():  # this node may have joined since the driver looked
                    raise unseen(source)
                # Loaded here, as Ray would restart an actor whose constructor fails, and hide the cause.
                if self._transform is None:
                    with long_lived():
                        self._transform = self._load(self._compute)
                rows = transform_shard(self._transform, source, target, self._skip_invalid)
            except (InputError, OSError) as error:
                fault = pickle.dumps(error)
            yield pa.table({"rows": [rows], "fault": [fault]})
