"""`lrn serve` and the files in serve/, on Ray Serve."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import requests
import yaml
from helpers import (
    ROOT,
    actors,
    assert_all_end,
    assert_same_types,
    lrn_here,
    started,
    wait_for,
    wait_until,
)
from sealed import needs_namespace, private_ray, staying_on_loopback

from lrn_ray import InputError

TEXTS = [f"They were arrested by [[{number} FBI agents]]." for number in range(24)]


def post(url, text, **fields):
    return requests.post(f"{url}v1/types", json={"mentions": [text], **fields}, timeout=90)


def is_healthy(url):
    with suppress(requests.ConnectionError):
        return requests.get(f"{url}healthz").ok


@pytest.mark.slow
@staying_on_loopback()
def test_the_service_batches_outlives_its_replicas_and_leaves_nothing(model, typer, tmp_path):
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    with started("serve", "--model", model, "--port=0", "--set=compute.precision=fp32", env=environment) as process:
        url = wait_for(process, "Serving at").split()[2]
        labels = [None, ["agent", "boat"], ["/person/athlete"]] * 8
        with ThreadPoolExecutor(25) as pool:
            faulty = pool.submit(post, url, "[[" + "coach " * 200 + "]]")
            answers = list(pool.map(lambda text, own: post(url, text, labels=own).json()["results"][0], TEXTS, labels))
        assert faulty.result().status_code == 422
        assert_same_types(
            answers, [typer.predict(t, labels=own)[0].to_dict() for t, own in zip(TEXTS, labels, strict=True)]
        )
        assert requests.post(f"{url}v1/types", b" " * 2**23).status_code == 413

        requests.put(f"{url}v1/thresholds", json={"decision": 1})
        for name in ("Typer", "Gateway"):
            actors(process, name)[0].kill()
            while (response := post(url, TEXTS[0])).status_code != 200:
                assert name == "Gateway" or (response.status_code, response.headers["Retry-After"]) == (503, "1")
            assert len(response.json()["results"][0]["types"]) == 1

        logs = [*tmp_path.rglob("*.log")]
        logs += [file.path for child in process.children(recursive=True) for file in open_logs(child)]
        assert logs and not any(b"arrested" in Path(log).read_bytes() for log in logs)
        children = process.children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert_all_end(children)


def open_logs(process):
    with suppress(psutil.Error):
        return [file for file in process.open_files() if "/logs/" in file.path]
    return []


def test_another_address_needs_a_key(model, monkeypatch):
    monkeypatch.setenv("LRN_API_KEY", " ")
    with pytest.raises(InputError, match="set a key in LRN_API_KEY"):
        lrn_here("serve", "--model", model, "--host", "0.0.0.0")


@pytest.mark.parametrize("name", ["cpu.yaml", "kuberay.yaml"])
def test_the_deployment_files_build_the_application(name, model):
    from ray.serve._private.build_app import build_app
    from ray.serve.schema import ServeDeploySchema

    from lrn_ray.stages.deployments import application

    file = yaml.safe_load((ROOT / "serve" / name).read_text())
    (described,) = ServeDeploySchema(
        **yaml.safe_load(file["spec"]["serveConfigV2"]) if "spec" in file else file
    ).applications
    assert described.import_path == f"{application.__module__}:{application.__name__}"
    built = build_app(
        application(described.args | {"model": str(model)}), name="lrn", make_deployment_handle=lambda *_: None
    )
    deployments = {deployment.name: deployment for deployment in built.deployments}
    assert deployments.keys() == {deployment.name for deployment in described.deployments}
    assert (
        deployments["Typer"]._deployment_config.autoscaling_config.max_replicas == described.args["serve.max_replicas"]
    )


@pytest.mark.extended
@needs_namespace
def test_serve_run_takes_the_file_and_its_thresholds(model, tmp_path):
    file = yaml.safe_load((ROOT / "serve/cpu.yaml").read_text())
    file["applications"][0]["args"]["model"] = str(model)
    file["applications"][0]["deployments"][1]["user_config"] = {"decision": 0.9}
    (tmp_path / "serve.yaml").write_text(json.dumps(file))
    command = [Path(sys.executable).with_name("serve"), "run", tmp_path / "serve.yaml"]
    with subprocess.Popen(command, env=private_ray(tmp_path)) as process:
        try:
            wait_until(lambda: is_healthy("http://127.0.0.1:8000/"), process)
            assert requests.get("http://127.0.0.1:8000/v1/model").json()["thresholds"]["decision"] == 0.9
            assert post("http://127.0.0.1:8000/", TEXTS[0]).json()["results"][0]["types"]
        finally:
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
            process.kill()
