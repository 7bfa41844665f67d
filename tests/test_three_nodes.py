"""Every stage on a cluster of three nodes, through an S3 server, while actors, nodes and the driver are killed."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from unittest.mock import patch

import psutil
import pytest
import torch
from helpers import (
    actors,
    assert_same_types,
    lrn,
    read_lines,
    started,
    stored,
    trained_here,
    wait_until,
    weights,
    write_lines,
)
from s3 import s3_bucket
from sealed import needs_namespace, private_ray

from lrn_ray.datasets import SAMPLE
from lrn_ray.shards import read_examples, shards_in
from lrn_ray.storage import copy, files_in, locate

pytestmark = [pytest.mark.extended, needs_namespace]
NODES = """
import sys
from ray.cluster_utils import Cluster

checks = {"health_check_period_ms": 1000, "health_check_initial_delay_ms": 0, "health_check_failure_threshold": 3}
size = {"num_cpus": 1, "object_store_memory": 2**27}
cluster = Cluster(True, head_node_args={"include_dashboard": False, "_system_config": checks, **size})
for _ in sys.stdin:
    cluster.add_node(**size, wait=False)
    print(cluster.address, flush=True)
cluster.shutdown()
"""
ROWS = [{"id": f"{number:04}", "text": f"{number} [[agents]] left."} for number in range(240)]


class Nodes:
    def __init__(self, process):
        self.process = process
        self.add()
        self.add()

    def add(self):
        print(file=self.process.stdin, flush=True)
        self.option = f"--address={self.process.stdout.readline().strip()}"

    def kill_one(self, name):
        """A node other than the head that runs this actor."""
        raylets = sorted((child for child in self.process.children() if child.name() == "raylet"), key=lambda p: p.pid)
        node = next(raylet for raylet in raylets[1:] if actors(raylet, name))
        for process in (node, *node.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, private_ray(tmp_path_factory.mktemp("home"))))
        # Train first asks for as many workers as before a node was lost, and by default waits a minute for them.
        stack.enter_context(
            patch.dict(os.environ, RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S="15", RAY_worker_niceness="0")
        )
        stack.enter_context(s3_bucket())
        nodes = stack.enter_context(
            psutil.Popen([sys.executable, "-c", NODES], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        yield Nodes(nodes)


@pytest.fixture
def bucket(cluster, request):
    return locate("s3://bucket") / request.node.name


def kill_in_turn(cluster, arguments, actor, progress):
    """Kill an actor, then a node, then the driver, each after more progress. Returns the progress by then."""
    with started(*arguments, cluster.option) as process:

        def has_gone_on():
            return progress() > before + 3 and len(actors(cluster.process, actor)) > 1

        for kill in (lambda: actors(cluster.process, actor)[0].kill(), lambda: cluster.kill_one(actor), process.kill):
            before = progress()
            wait_until(has_gone_on, process, 0.3)
            kill()
    cluster.add()
    return progress()


def results(bucket):
    return {name: stamp for name, stamp in files_in(bucket).items() if "/results/part-" in name}


def test_preprocessing(cluster, bucket, masked_lms, tmp_path):
    copy(write_lines(tmp_path / "in.jsonl", ROWS), bucket / "in.jsonl")
    settings = (f"--set=attributes.masked_lm={masked_lms['bert']}", "--set=compute.shard_rows=2")
    arguments = ("preprocess", bucket / "in.jsonl", "--out", bucket / "out", *settings)
    done = kill_in_turn(cluster, arguments, "_ShardWorker", lambda: len(results(bucket)))
    total = int(lrn(*arguments, cluster.option).stderr.split("/")[1].split()[0])
    assert 0 < total <= len(ROWS) - 2 * done
    assert [example.record.id for example in read_examples(shards_in(bucket / "out"))] == [row["id"] for row in ROWS]
    assert not results(bucket)


def test_prediction(cluster, bucket, model, typer, tmp_path):
    copy(write_lines(tmp_path / "in.jsonl", ROWS), bucket / "in.jsonl")
    copy(model, bucket / "model")
    settings = ("--set=compute.precision=fp32", "--set=compute.shard_rows=2")
    arguments = ("predict", bucket / "in.jsonl", "--model", bucket / "model", "--out", bucket / "out.jsonl", *settings)
    done = kill_in_turn(cluster, arguments, "_ShardWorker", lambda: len(results(bucket)))
    total = int(lrn(*arguments, cluster.option).stderr.split("/")[1].split()[0])
    assert 0 < total <= len(ROWS) - 2 * done
    expected = [found.to_dict() for found in typer.predict(ROWS)]
    assert_same_types(read_lines((bucket / "out.jsonl").read_bytes().decode()), expected)


def last_checkpoint(folder):
    """The steps in the latest whole checkpoint under the folder."""
    names = [name for name in files_in(folder) if name.endswith("checkpoint_manager_snapshot.json")]
    with suppress(OSError, IndexError, TypeError, ValueError):  # it may be rewritten while we read
        return stored(folder, names[0])["latest_checkpoint_result"]["metrics"]["steps"]
    return 0


def test_a_whole_run(cluster, bucket, recipe, tmp_path):
    copy(SAMPLE, bucket / "data")
    settings = ("--set=model.decoder.dropout=0", "--set=compute.checkpoint_steps=4", "--set=train.epochs=3")
    arguments = ("run", recipe, "--data", bucket / "data", "--out", bucket / "run", *settings)
    assert kill_in_turn(cluster, arguments, "RayTrainWorker", lambda: last_checkpoint(bucket)) < 45
    lrn(*arguments, cluster.option)
    assert stored(bucket / "run", "metrics.json")["test"]["mentions"] == 30
    assert sum(len(epoch["losses"]) for epoch in stored(bucket / "run", "history.json")) == 45
    # A step moves a weight by about its rate, 1e-3 or more.
    torch.testing.assert_close(
        weights(bucket / "run/model"), weights(trained_here(bucket / "run", tmp_path)), atol=5e-4, rtol=0
    )


def test_a_search(cluster, bucket, recipe, tmp_path):
    space = {"trials": 3, "grace_epochs": None, "space": {"model.graph.loss_weight": {"low": 0.1, "high": 10}}}
    (tmp_path / "space.yaml").write_text(json.dumps(space))
    settings = ("--set=compute.checkpoint_steps=4", "--set=train.epochs=3")
    arguments = ("tune", recipe, "--space", tmp_path / "space.yaml", "--out", bucket / "search", *settings)

    def steps():
        return sum(last_checkpoint(bucket / f"search/trials/{number}") for number in (1, 2, 3))

    kill_in_turn(cluster, arguments, "RayTrainWorker", steps)
    points = [trial["point"] for trial in stored(bucket / "search", "search.json")["trials"]]
    lrn(*arguments, cluster.option)
    trials = stored(bucket / "search", "search.json")["trials"]
    assert [(trial["point"], trial["state"]) for trial in trials] == [(point, "complete") for point in points]


def test_a_local_path_that_other_nodes_cannot_see_is_refused_before_any_work(cluster, recipe, tmp_path):
    own_disk = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs none {tmp_path} && exec "$@"', "sh"]
    result = lrn("run", recipe, "--out", tmp_path / "run", cluster.option, prefix=own_disk, code=2)
    assert "another node of the cluster cannot see" in result.stderr and "Attributes" not in result.stderr


PIPELINE = """
import json, sys
import ray.data
from lrn_ray import predict_dataset

ray.init(sys.argv[1])
rows = ray.data.from_items([{"id": "007", "text": "[[She]] won.", "n": 1.5}, {"id": "b", "text": "[[It]]", "n": 2.0}])
typed = predict_dataset(rows, sys.argv[2], labels=["person"], settings={"compute.actors": 1})
with open(sys.argv[3], "w") as file:
    json.dump(typed.take_all(), file)
"""


def test_a_ray_dataset(cluster, model, tmp_path):
    subprocess.run(
        [sys.executable, "-c", PIPELINE, cluster.option.partition("=")[2], model, tmp_path / "rows"],
        check=True,
        timeout=200,
    )
    rows = sorted((row["id"], row["n"], row["types"][0]["label"]) for row in stored(tmp_path, "rows"))
    assert rows == [("007", 1.5, "person"), ("b", 2.0, "person")]
