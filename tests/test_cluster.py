import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import lrn

from lrn_ray.stages.cluster import _largest_share

UNSHARE = ["unshare", "--net"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
CAN_SEAL = all(map(shutil.which, ("unshare", "ip", "taskset"))) and subprocess.run([*UNSHARE, "true"]).returncode == 0
needs_namespace = pytest.mark.skipif(not CAN_SEAL, reason="needs Linux network namespaces and iproute2")
TESTS = Path(__file__).parent


@pytest.mark.slow
@needs_namespace
def test_a_run_on_one_core_listens_on_loopback_only_and_sends_nothing_out(recipe, tmp_path):
    (tmp_path / "home").mkdir()
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    sealed = [*UNSHARE, sys.executable, TESTS / "sealed.py", tmp_path / "seen.json", *one_core]
    environment = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    lrn(
        "run",
        recipe,
        "--out",
        tmp_path / "run",
        "--set=compute.train_workers=2",
        "--set=compute.actors=2",
        prefix=sealed,
        env=environment | {"HOME": str(tmp_path / "home")},
    )
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert (seen["sent"], seen["control"]) == (0, 1)
    assert seen["listeners"] and set(seen["listeners"]) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert (tmp_path / "run/metrics.json").exists()
    assert not {".ray", "ray_bootstrap_config.yaml", "ray_results"} & {
        path.name for path in (tmp_path / "home").iterdir()
    }


JOIN = """
import subprocess, sys
import ray
from ray.cluster_utils import Cluster

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 2, "include_dashboard": False})
try:
    subprocess.run([*sys.argv[1:], "--address", cluster.address], check=True)
    ray.init(cluster.address)
    print("jobs:", len(ray._private.state.jobs()))
finally:
    ray.shutdown()
    cluster.shutdown()
"""


@pytest.mark.slow
@needs_namespace
def test_address_joins_a_cluster_and_leaves_it_running(recipe, tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    private = {
        "HOME": str(tmp_path),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    result = lrn(
        "run",
        recipe,
        "--out",
        tmp_path / "run",
        prefix=[*UNSHARE, sys.executable, "-c", JOIN],
        env=os.environ | private,
    )
    assert "jobs: 2" in result.stdout
    assert (tmp_path / "run/metrics.json").exists()


@pytest.mark.parametrize(
    ("nodes", "workers", "share"),
    [
        ([2], 1, 2),
        ([2], 2, 1),
        ([1], 2, 0.5),
        ([2], 3, 0.5),
        ([3], 2, 1),
        ([8, 2], 2, 4),
        ([8, 8], 3, 4),
        ([1], 3, 0.333),
    ],
)
def test_workers_always_fit_the_nodes(nodes, workers, share):
    assert _largest_share(nodes, workers) == share
