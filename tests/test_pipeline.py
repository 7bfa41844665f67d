"""The stages, through the command line and a real Ray."""

import json
import os
import shutil
import signal

import pyarrow.parquet as pq
import pytest
import torch
from helpers import (
    actors,
    assert_all_end,
    assert_same_types,
    lrn,
    lrn_here,
    read_lines,
    started,
    stored,
    trained_here,
    wait_for,
    weights,
    write_lines,
)
from sealed import staying_on_loopback

from lrn_ray import InputError
from lrn_ray.datasets import SAMPLE

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("finished run")]


def test_a_run_leaves_its_results_and_shows_only_ours(finished_run):
    run, result = finished_run
    metrics = stored(run, "metrics.json")
    assert (metrics["dev"]["mentions"], metrics["test"]["mentions"]) == (49, 30)
    assert "FBI agents" in result.stdout and "--data ultrafine" in result.stdout
    assert not any(noise in result.stderr + result.stdout for noise in ("INFO", "WARNING", "pid="))
    assert "INFO" in (run / "ray.log").read_text()
    assert b"train/loss" in next((run / "tensorboard").iterdir()).read_bytes()
    assert not {".ray", "ray_bootstrap_config.yaml", "ray_results"} & {path.name for path in run.parent.iterdir()}
    assert [path.name for path in run.rglob(".*")] in ([], [".lock"])


def test_the_winning_thresholds_are_in_the_model_and_give_the_reported_scores(finished_run):
    run, _ = finished_run
    trials = stored(run, "trials.json")
    best = max(trials, key=lambda trial: trial["dev_f1"])
    assert len({trial["theta_c"] for trial in trials}) == 6
    assert {**stored(run, "model/lrn.json")["decider"]["thresholds"], "dev_f1": best["dev_f1"]} == best
    scores = json.loads(
        lrn_here(
            "evaluate", SAMPLE / "dev.jsonl", "--model", run / "model", "--json", "--set", "compute.precision=fp32"
        ).stdout
    )
    assert scores == stored(run, "metrics.json")["dev"]
    assert scores["total"]["f1"] == pytest.approx(best["dev_f1"], abs=0.01)


def test_the_same_command_again_redoes_nothing(finished_run, recipe):
    run, first = finished_run
    again = lrn_here("run", recipe, "--out", run)
    assert "Ray" not in again.stderr
    assert again.stdout == first.stdout


def test_other_settings_never_replace_or_reuse_a_model(finished_run, recipe):
    run, _ = finished_run
    with pytest.raises(InputError, match=r"different train\.seed"):
        lrn_here("run", recipe, "--out", run, "--set", "train.seed=1")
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


def with_attributes_of(finished, run):
    shutil.copytree(finished / "attributes", run / "attributes")
    shutil.copy(finished / "run.json", run)
    return run


def test_two_workers_on_one_core_take_the_same_steps_as_one(recipe, finished_run, tmp_path):
    run = with_attributes_of(finished_run[0], tmp_path / "run")
    # 228 rows make a batch of 227, which two workers split unevenly, then one of a single row.
    settings = ["train.epochs=1", "train.batch_size=227", "model.decoder.dropout=0", "compute.train_workers=2"]
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if shutil.which("taskset") else []
    with staying_on_loopback():
        lrn("train", recipe, "--out", run, *(f"--set={setting}" for setting in settings), prefix=one_core)
    alone = trained_here(run, tmp_path / "alone")
    (one,), (two,) = (stored(folder, "history.json") for folder in (alone.parent, run))
    assert one["losses"] == pytest.approx(two["losses"], abs=1e-3)
    assert one["dev_f1"] == pytest.approx(two["dev_f1"], abs=0.01)
    # A step moves a weight by about its rate, 1e-3 or more.
    torch.testing.assert_close(weights(alone), weights(run / "model"), atol=1e-4, rtol=0)


def test_training_outlives_its_worker_and_an_interrupt_and_gives_the_same_model(recipe, finished_run, tmp_path):
    run = with_attributes_of(finished_run[0], tmp_path / "run")
    arguments = ["train", recipe, "--set=train.epochs=6", "--out", run]
    with started(*arguments) as process:
        wait_for(process, "Epoch 1")
        actors(process, "RayTrainWorker")[0].kill()
        wait_for(process, "Epoch 3")
        children = process.children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert_all_end(children)
    assert "Epoch 1" not in lrn(*arguments).stderr
    torch.testing.assert_close(
        weights(run / "model"), weights(trained_here(run, tmp_path / "straight")), atol=1e-4, rtol=0
    )
    assert stored(run, "model/lrn.json")["dev_f1"] == max(epoch["dev_f1"] for epoch in stored(run, "history.json"))


def test_a_run_trains_each_member_of_an_ensemble_and_scores_the_whole(recipe, finished_run, masked_lms, tmp_path):
    run = with_attributes_of(finished_run[0], tmp_path / "run")
    members = json.dumps([{"model.encoder": masked_lms["roberta"], "train.epochs": 1}])
    assert "Member 2 of 2" in lrn("run", recipe, "--out", run, f"--set=ensemble={members}").stderr
    assert stored(run / "model/members/2", "encoder/config.json")["model_type"] == "roberta"
    torch.testing.assert_close(weights(run / "model/members/1"), weights(finished_run[0] / "model"))
    scored = lrn_here(
        "evaluate", SAMPLE / "test.jsonl", "--model", run / "model", "--json", "--set=compute.precision=fp32"
    )
    assert json.loads(scored.stdout)["total"] == pytest.approx(stored(run, "metrics.json")["test"]["total"], abs=0.5)
    assert (run / "report.html").is_file() and not (run / "members").exists()


def test_a_local_model_that_changed_under_its_path_is_noticed(finished_run, recipe, tmp_path):
    run = shutil.copytree(finished_run[0], tmp_path / "run")
    manifest = stored(run, "run.json")
    manifest["models_sha256"]["model.encoder"] = "another"
    (run / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=r"different model\.encoder"):
        lrn_here("run", recipe, "--out", run)


def test_a_run_folder_of_format_1_is_taken_up(finished_run, recipe, tmp_path):
    run = shutil.copytree(finished_run[0], tmp_path / "run")
    manifest = stored(run, "run.json")
    del manifest["models_sha256"], manifest["config"]["data"], manifest["config"]["model"]["readout"]
    (run / "run.json").write_text(json.dumps(manifest | {"format_version": 1}))
    assert lrn_here("run", recipe, "--out", run).stdout == finished_run[1].stdout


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


@pytest.mark.extended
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


@pytest.mark.extended
def test_a_fault_in_a_training_worker_is_named(recipe, finished_run, tmp_path):
    result = lrn(
        "train",
        recipe,
        "--out",
        with_attributes_of(finished_run[0], tmp_path / "run"),
        "--set",
        "train.frozen_layers=9",
        code=2,
    )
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
    assert_same_types(read_lines(through_ray.stdout), read_lines(lrn_here(*arguments).stdout))
