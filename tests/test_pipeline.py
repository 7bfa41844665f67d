"""The stages, through the command line and a real Ray."""

import json
import shutil
import signal
import subprocess
from functools import partial

import psutil
import pyarrow.parquet as pq
import pytest
import torch
from helpers import LRN, assert_same_types, lrn, read_lines, write_lines
from safetensors.torch import load_file

from lrn_ray.datasets import SAMPLE

pytestmark = pytest.mark.slow


def weights(run):
    return load_file(run / "model/reasoning.safetensors") | load_file(run / "model/encoder/model.safetensors")


def stored(run, name):
    return json.loads((run / name).read_text())


def test_a_run_leaves_its_results_and_shows_only_ours(finished_run):
    run, result = finished_run
    metrics = stored(run, "metrics.json")
    assert (metrics["dev"]["mentions"], metrics["test"]["mentions"]) == (49, 30)
    assert "FBI agents" in result.stdout and "--data ultrafine" in result.stdout
    assert not any(noise in result.stderr + result.stdout for noise in ("INFO", "WARNING", "pid="))
    assert "INFO" in (run / "ray.log").read_text()
    assert [path.name for path in run.rglob(".*")] in ([], [".lock"])


def test_the_winning_thresholds_are_in_the_model_and_give_the_reported_scores(finished_run):
    run, _ = finished_run
    trials = stored(run, "trials.json")
    best = max(trials, key=lambda trial: trial["dev_f1"])
    assert len({trial["theta_c"] for trial in trials}) == 6
    assert {**stored(run, "model/lrn.json")["decider"]["thresholds"], "dev_f1": best["dev_f1"]} == best
    scores = json.loads(
        lrn(
            "evaluate", SAMPLE / "dev.jsonl", "--model", run / "model", "--json", "--set", "compute.precision=fp32"
        ).stdout
    )
    assert scores == stored(run, "metrics.json")["dev"]
    assert scores["total"]["f1"] == pytest.approx(best["dev_f1"], abs=0.01)


def test_the_same_command_again_redoes_nothing(finished_run, recipe):
    run, first = finished_run
    again = lrn("run", recipe, "--out", run)
    assert "Ray" not in again.stderr
    assert again.stdout == first.stdout


def test_other_settings_never_replace_or_reuse_a_model(finished_run, recipe):
    run, _ = finished_run
    assert "different train.seed" in lrn("run", recipe, "--out", run, "--set", "train.seed=1", code=2).stderr
    assert (run / "metrics.json").exists()


def test_tune_searches_again_with_new_ranges(finished_run, tmp_path):
    run = shutil.copytree(finished_run[0], tmp_path / "run")
    result = lrn("tune", "--out", run, "--set", "tune.decision=[0.55, 0.6]")
    assert "Training" not in result.stderr
    assert 0.55 <= stored(run, "model/lrn.json")["decider"]["thresholds"]["decision"] <= 0.6
    assert not (run / "metrics.json").exists()


def test_a_foreign_folder_is_refused(recipe, tmp_path):
    (tmp_path / "thesis.tex").touch()
    assert "did not make it" in lrn("run", recipe, "--out", tmp_path, code=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_label_outside_the_set_stops_the_run_before_any_work(recipe, tmp_path):
    data = shutil.copytree(SAMPLE, tmp_path / "data")
    write_lines(
        data / "test.jsonl", [{"text": "[[a]]", "labels": ["person"]}, {"text": "[[a]]", "labels": ["Martian"]}]
    )
    result = lrn("run", recipe, "--data", data, "--out", tmp_path / "run", code=2)
    assert "test.jsonl:2: the label 'Martian' is not in the label set" in result.stderr
    assert not (tmp_path / "run").exists()


def test_two_workers_take_the_same_steps_as_one(recipe, finished_run, tmp_path):
    # 228 rows make a batch of 227, which two workers split unevenly, then one of a single row.
    settings = ["train.epochs=1", "train.batch_size=227", "model.decoder.dropout=0"]
    runs = [tmp_path / "1", tmp_path / "2"]
    for run in runs:
        run.mkdir()
        shutil.copy(finished_run[0] / "run.json", run)
        shutil.copytree(finished_run[0] / "attributes", run / "attributes")
        lrn(
            "train",
            recipe,
            "--out",
            run,
            *(f"--set={setting}" for setting in [*settings, f"compute.train_workers={run.name}"]),
        )
    (one,), (two,) = (stored(run, "history.json") for run in runs)
    assert one["losses"] == pytest.approx(two["losses"], abs=1e-3)
    assert one["dev_f1"] == pytest.approx(two["dev_f1"], abs=0.01)
    # A step moves a weight by about its rate, 1e-3 or more.
    torch.testing.assert_close(*map(weights, runs), atol=1e-4, rtol=0)


def test_an_interrupted_run_leaves_no_process_and_resumes_to_the_same_model(recipe, tmp_path):
    arguments = ["train", str(recipe), "--set", "train.epochs=6", "--out"]
    # A shell's background job, such as CI, passes on an ignored SIGINT.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [*LRN, *arguments, tmp_path / "stopped"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=listen) as process:
        next(line for line in process.stderr if line.startswith("Epoch 3"))
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    _, alive = psutil.wait_procs(children, timeout=20)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    assert "Epoch 1" not in lrn(*arguments, tmp_path / "stopped").stderr
    lrn(*arguments, tmp_path / "straight")
    torch.testing.assert_close(weights(tmp_path / "stopped"), weights(tmp_path / "straight"))
    history = stored(tmp_path / "stopped", "history.json")
    assert stored(tmp_path / "stopped", "model/lrn.json")["dev_f1"] == max(epoch["dev_f1"] for epoch in history)


def test_preprocess_writes_every_row_in_order(masked_lms, tmp_path):
    source = write_lines(
        tmp_path / "in.jsonl", [{"id": f"{n:03}", "text": "By [[the FBI agents]]."} for n in range(25)]
    )
    lrn(
        "preprocess",
        "in.jsonl",
        "--out",
        "out",
        f"--set=attributes.masked_lm={masked_lms['bert']}",
        "--set=compute.shard_rows=4",
        cwd=tmp_path,
    )
    rows = pq.read_table(tmp_path / "out").to_pylist()
    assert [row["id"] for row in rows] == [f"{n:03}" for n in range(25)]
    assert rows[0]["entity_attributes"] == ["fbi", "agent"]
    assert len(rows[0]["context_attributes"]) == 10 and 0 < rows[0]["context_attributes"][0]["probability"] < 1
    assert sorted(tmp_path.iterdir()) == [source, tmp_path / "out"]
    (tmp_path / "out/notes.txt").touch()
    other = f"--set=attributes.masked_lm={masked_lms['roberta']}"
    assert "would delete notes.txt" in lrn("preprocess", source, "--out", tmp_path / "out", other, code=2).stderr


def test_a_fault_in_an_actor_is_named_and_leaves_nothing(masked_lms, tmp_path):
    source = write_lines(tmp_path / "in.jsonl", [{"text": "[[a]]"}, {"text": "[[" + "coach " * 200 + "]]"}])
    result = lrn(
        "preprocess",
        source,
        "--out",
        tmp_path / "out",
        f"--set=attributes.masked_lm={masked_lms['bert']}",
        "--set=compute.shard_rows=1",
        code=2,
    )
    assert "in.jsonl:2: the mention and its template" in result.stderr
    assert list(tmp_path.iterdir()) == [source]


def test_a_fault_in_a_training_worker_is_named(recipe, tmp_path):
    result = lrn("train", recipe, "--out", tmp_path / "run", "--set", "train.frozen_layers=9", code=2)
    assert result.stderr.endswith("error: train.frozen_layers is over the encoder's 2 layers\n")


def test_ray_data_predicts_what_one_process_does(model):
    arguments = (
        "predict",
        SAMPLE / "train.jsonl",
        "--model",
        model,
        "--set=compute.precision=fp32",
        "--set=compute.shard_rows=30",
    )
    through_ray = lrn(*arguments, "--set=compute.ray_from_rows=100")
    assert "Starting Ray" in through_ray.stderr
    assert_same_types(read_lines(through_ray.stdout), read_lines(lrn(*arguments).stdout))
