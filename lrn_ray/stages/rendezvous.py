"""Training workers on one machine meet through a file. PyTorch's usual TCP store listens on every interface."""

import os
import tempfile
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


@dataclass
class OneMachine(TorchConfig):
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
