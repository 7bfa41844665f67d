import pytest
import yaml
from helpers import ROOT

from lrn_ray.config import ComputeConfig
from lrn_ray.stages import cluster
from lrn_ray.stages.cluster import Pool, _largest_share, plan_pool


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


@pytest.mark.parametrize(
    ("nodes", "device", "wanted", "pool"),
    [
        ([{"CPU": 8}, {"CPU": 2}], "auto", None, Pool(6, 1, 0)),
        ([{"CPU": 8}, {"CPU": 4, "GPU": 2}], "auto", None, Pool(2, 0, 1)),
        ([{"CPU": 4, "GPU": 1}], "auto", 4, Pool(4, 0, 0.25)),
        ([{"memory": 1}], "cuda", 8, Pool(8, 0, 1)),
    ],
)
def test_a_pool_fits_the_cluster_or_asks_its_autoscaler(monkeypatch, nodes, device, wanted, pool):
    monkeypatch.setattr(cluster, "_node_resources", lambda: nodes)
    assert plan_pool(ComputeConfig(device=device), wanted, 4) == pool


def test_the_launchers_file_is_valid_pinned_and_closed_to_the_world():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    setup, start = (
        " ".join(config[f"head_{name}_commands"] + config[f"worker_{name}_commands"]) for name in ("setup", "start_ray")
    )
    assert "--constraint" in setup and "nightly" not in setup and "dev0" not in setup
    assert start.count("RAY_AUTH_MODE=token") == 2 and "--dashboard-host=127.0.0.1" in start and "0.0.0.0" not in start
    workers = [node for name, node in config["available_node_types"].items() if name != config["head_node_type"]]
    assert all(node["resources"]["GPU"] and node["min_workers"] < node["max_workers"] for node in workers)
