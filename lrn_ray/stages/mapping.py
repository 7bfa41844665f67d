"""Ray Data: a pool of actors turns each shard into another. Preprocessing and prediction both use it."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lrn_ray.config import ComputeConfig
from lrn_ray.errors import InputError
from lrn_ray.files import staged
from lrn_ray.shards import count_rows, shards_in
from lrn_ray.stages.cluster import Cluster
from lrn_ray.terminal import progress

Transform = Callable[[pa.Table], pa.Table]
# Single-threaded actors waste the least, but each holds a copy of the model.
_ACTORS_PER_CPU_NODE = 4


def map_shards(
    cluster: Cluster,
    load: Callable[[ComputeConfig], Transform],
    folders: Mapping[Path, Path],
    compute: ComputeConfig,
    description: str,
) -> None:
    """Transform each source folder's shards into its target folder, skipping those already there.

    Actors write whole shards under their source's name, so order is kept and a retry repeats no row.
    """
    jobs = [
        {"source": str(shard.resolve()), "target": str((target / shard.name).resolve())}
        for source, target in folders.items()
        for shard in shards_in(source)
        if not (target / shard.name).exists()
    ]
    if not jobs:
        return
    cluster.start()
    import ray.data

    pool = cluster.pool(compute, compute.actors, _ACTORS_PER_CPU_NODE, len(jobs))
    results = ray.data.from_items(jobs, override_num_blocks=len(jobs)).map_batches(
        _ShardWorker,
        fn_constructor_args=(load, pool.compute(compute), pool.threads),
        batch_size=1,
        # One shard at a time, so that none waits behind a busy actor while another is idle.
        compute=ray.data.ActorPoolStrategy(size=pool.size, max_tasks_in_flight_per_actor=1),
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
    )
    with progress(description, count_rows(Path(job["source"]) for job in jobs)) as show:
        done = 0
        for result in results.iter_batches(batch_size=None, prefetch_batches=0):
            if fault := "".join(result["fault"]):
                raise InputError(fault)
            done += int(result["rows"].sum())
            show(done)


class _ShardWorker:
    def __init__(self, load: Callable[[ComputeConfig], Transform], compute: ComputeConfig, threads: int) -> None:
        import torch

        torch.set_num_threads(threads)
        self._load, self._compute = load, compute
        self._transform: Transform | None = None

    def __call__(self, jobs: dict[str, Any]) -> Iterator[dict[str, list[Any]]]:
        for source, target in zip(jobs["source"], jobs["target"], strict=True):
            try:
                # Loaded here, as Ray would restart an actor whose constructor fails, and hide the cause.
                self._transform = self._transform or self._load(self._compute)
                table = self._transform(pq.read_table(source))
            except InputError as error:
                yield {"rows": [0], "fault": [str(error)]}
                continue
            with staged(Path(target)) as draft:
                pq.write_table(table, draft)
            yield {"rows": [len(table)], "fault": [""]}
