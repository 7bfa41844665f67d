"""Starting a private Ray, or joining a cluster, and fitting workers to it."""

import math
import os
import secrets
import signal
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from types import TracebackType
from unittest.mock import patch

import platformdirs

from lrn_ray.config import ComputeConfig
from lrn_ray.errors import InputError, RowError
from lrn_ray.storage import Location
from lrn_ray.terminal import console, others_to_file

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise workers started under `uv run` rebuild the environment.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_EMBEDDED = {
    # Despite its name, this is what makes Ray use the loopback address on any system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # Ray can post one report to say that statistics are off.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    # By default workers yield to every other program, and crawl on a busy laptop.
    "RAY_worker_niceness": "0",
    # Nothing reads these on one machine, and they take time from the work.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    # Other users of this machine can reach loopback too.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}
# glibc hands freed tensors back to the kernel, and faulting them in again costs a fifth of a training step.
_WORKERS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1), "MALLOC_ARENA_MAX": "1"}
_NODE_ID = "ray.io/node-id"
# Rows travel in Parquet files, so the object store needs little.
_OBJECT_STORE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Pool:
    """How many workers to start, and what each one reserves."""

    size: int
    cpus: float
    gpus: float

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def compute(self, compute: ComputeConfig) -> ComputeConfig:
        """The settings for one of these workers."""
        return compute.model_copy(update={"device": "cuda" if self.gpus else "cpu"})


class Cluster:
    """Ray for the length of a `with` block. It starts at the first `start`, so finished work costs nothing.

    Ray reads its environment on import: stages call `start` before they import it.
    """

    def __init__(self, address: str | None, log: Path | None = None) -> None:
        self.address = address
        self._log = log or platformdirs.user_log_path("lrn-ray") / f"ray-{time.strftime('%Y%m%d-%H%M%S')}.log"
        self._started = False
        self._stack = ExitStack()

    @classmethod
    def running(cls, address: str | None) -> "Cluster":
        """For code in one of Ray's own processes."""
        cluster = cls(address)
        cluster._started = True
        return cluster

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._stack.close()
        if self._started and isinstance(error, Exception) and not isinstance(error, InputError):
            if cause := input_error_behind(error):
                raise InputError(cause) from None
            console.print(f"Ray's log is in {self._log}")

    def start(self) -> None:
        if self._started:
            return
        self._started = True
        console.print(f"Joining Ray at {self.address}" if self.address else "Starting Ray")
        self._stack.enter_context(others_to_file(self._log))
        self._stack.enter_context(patch.dict(os.environ, _ALWAYS if self.address else _ALWAYS | _EMBEDDED))
        import ray

        if self.address:
            _join(self.address)
        else:
            home = tempfile.TemporaryDirectory(prefix="lrn", ignore_cleanup_errors=True)
            _start_embedded(Path(self._stack.enter_context(home)))
        self._stack.callback(ray.shutdown)
        # Ray's own handler would exit without the clean-up that an interrupt gets.
        self._stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))

    def pool(
        self, compute: ComputeConfig, wanted: int | None, cpu_default: int, most: int, whole_gpus: bool = False
    ) -> Pool:
        pool = plan_pool(compute, wanted, cpu_default, most)
        gpus = sum(node.get("GPU", 0) for node in _node_resources())
        if pool.gpus and not gpus and not self.address:
            raise InputError("compute.device is cuda, but Ray finds no GPU")
        if whole_gpus and 0 < pool.gpus < 1:
            if not self.address:
                raise InputError(f"{pool.size} workers need a GPU each, but Ray finds {gpus:.0f}")
            return replace(pool, gpus=1)  # an autoscaler may yet bring them
        return pool

    def require_visible(self, written: Iterable[Location], read: Iterable[Location]) -> None:
        """Refuse a local path that another node of a joined cluster lacks, or has as a folder of its own."""
        if not self.address:
            return
        self.start()
        import ray

        with ExitStack() as stack:
            probes = {path: path for path in read if isinstance(path, Path) and path.is_absolute()}
            for folder in {folder for folder in written if isinstance(folder, Path)}:
                probes[folder] = Path(stack.enter_context(tempfile.NamedTemporaryFile(dir=folder, prefix=".lrn-")).name)
            # Strings and a plain function, so that the task imports nothing.
            check = ray.remote(num_cpus=0)(lambda paths: list(map(os.path.exists, paths)))
            nodes = [node for node in ray.nodes() if node["Alive"]] if probes else []
            paths = list(map(str, probes.values()))
            answers = [check.options(label_selector={_NODE_ID: node["NodeID"]}).remote(paths) for node in nodes]
            for seen in ray.get(answers):
                if not all(seen):
                    raise unseen(list(probes)[seen.index(False)])


def unseen(path: Location) -> InputError:
    return InputError(
        f"{path} is a local path that another node of the cluster cannot see; "
        "use a shared file system, or a URI such as s3://bucket/folder"
    )


def this_node() -> dict[str, str]:
    """A label selector, for what must live as long as its caller."""
    import ray

    return {_NODE_ID: ray.get_runtime_context().get_node_id()}


def this_node_resource() -> dict[str, float]:
    """The same as a resource, which Tune takes. Nodes on one machine share an address, but the head has a name."""
    import ray

    own = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == this_node()[_NODE_ID])
    return {max(name for name in own if name.startswith("node:")): 0.001}


def plan_pool(
    compute: ComputeConfig, wanted: int | None, cpu_default: int, most: int = sys.maxsize, spare_cpus: int = 0
) -> Pool:
    """Workers that the cluster can hold at once: `wanted`, else one a GPU, else `cpu_default` a node."""
    nodes = _node_resources()
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    cpus = sorted(node["CPU"] for node in nodes if node.get("CPU")) or [1]
    if compute.device == "cuda" and not gpus:
        return Pool(min(wanted or 1, most), 0, 1)  # an autoscaler may yet bring GPU nodes
    if gpus and compute.device != "cpu":
        size = min(wanted or gpus, most)
        return Pool(size, 0, 1 if size <= gpus else _largest_share([1] * gpus, size))
    if cpus[-1] <= spare_cpus:
        return Pool(wanted or len(cpus), 0, 0)
    cpus[-1] -= spare_cpus
    size = min(wanted or sum(min(cpu_default, max(1, int(node))) for node in cpus), most)
    return Pool(size, _largest_share(cpus, size), 0)


def _node_resources() -> list[dict[str, float]]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _largest_share(nodes: list[float], workers: int) -> float:
    """The most that each worker can reserve while all fit. Ray takes whole numbers, or fractions of one."""
    share = sorted((node / parts for node in nodes for parts in range(1, workers + 1)), reverse=True)[workers - 1]
    return int(share) if share >= 1 else 1000 // math.ceil(1 / share) / 1000


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address, runtime_env={"env_vars": _WORKERS})
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"--address {address}: {error}") from None


def _start_embedded(home: Path) -> None:
    import ray

    # Without this file in its home, Ray asks cloud metadata addresses where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    # Ray counts a container's quota of cores, but not an affinity mask.
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    workers_environment = _WORKERS | {"HOME": str(Path.home())}
    with patch.dict(os.environ, HOME=str(home)):
        ray.init(
            "local",
            num_cpus=allowed if allowed != os.cpu_count() else None,
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            runtime_env={"env_vars": workers_environment},
            _temp_dir=str(home),
        )


def input_error_behind(error: BaseException | None) -> str | None:
    """The message of an `InputError` that a worker raised, out of the errors that Ray wraps it in."""
    while error is not None:
        if type(error) in (InputError, RowError):
            return str(error)
        failures = getattr(error, "worker_failures", {}).values()
        error = next(iter(failures), None) or getattr(error, "cause", None) or error.__cause__
    return None
