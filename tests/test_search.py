"""`lrn tune --space`."""

import csv
import json
import signal

import pytest
from helpers import ROOT, lrn, lrn_here, started, stored, wait_for

from lrn_ray import EntityTyper, InputError
from lrn_ray.config import Config
from lrn_ray.recipes import load_config
from lrn_ray.search.space import Space


@pytest.mark.parametrize("path", sorted((ROOT / "tune").glob("*.yaml")), ids=lambda path: path.name)
def test_every_space_gives_valid_settings(path):
    import optuna

    space, study = Space.read(path, Config()), optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    drawn = [space.decode(study.ask(space.distributions(Config())).params) for _ in range(20)]
    assert len({Config().updated(space.settings(point)) for point in drawn}) > 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("space: {train.rate: [1]}", "train.rate: no such setting"),
        ("space: {train.clip: {low: 2, high: 1}}", "low must be below high"),
        ("{space: {train.clip: [1, 2]}, start: [{train.clip: 3}]}", "outside the space"),
        ("variants: {a: {train.batch_size: 0}}", "space.yaml: train.batch_size"),
        ("trials: 3", "give a space"),
    ],
)
def test_a_bad_space_is_named(tmp_path, content, cause):
    (tmp_path / "space.yaml").write_text(content)
    with pytest.raises(InputError, match=cause):
        Space.read(tmp_path / "space.yaml", Config())


@pytest.mark.slow
def test_a_search_outlives_a_failed_trial_and_a_killed_driver_and_stops_a_poor_trial(recipe, tmp_path):
    frozen = dict.fromkeys(("train.encoder_rate", "train.offset_rate", "train.prior_rate", "train.reasoning_rate"), 0)
    variants = {"good": {"train.clip": 2}, "poor": frozen | {"train.epochs": 500}, "=bad": {"train.frozen_layers": 9}}
    (tmp_path / "space.yaml").write_text(json.dumps({"variants": variants}))
    out = tmp_path / "search"
    arguments = (
        "tune",
        recipe,
        "--space",
        tmp_path / "space.yaml",
        "--out",
        out,
        "--set=train.epochs=3",
        "--set=train.score_every=2",
    )
    with started(*arguments) as process:
        wait_for(process, "Trial 1 complete")
        process.send_signal(signal.SIGKILL)
    finished_at = (out / "trials/1/history.json").stat().st_mtime_ns
    assert "277/277" not in lrn(*arguments).stderr  # the attributes of train and dev
    assert (out / "trials/1/history.json").stat().st_mtime_ns == finished_at

    table = list(csv.DictReader((out / "trials.csv").read_text().splitlines()))
    assert [(row["variant"], row["state"]) for row in table] == [
        ("good", "complete"),
        ("poor", "stopped"),
        ("'=bad", "failed"),
    ]
    assert table[1]["epochs"] == "2" and "train.frozen_layers" in table[2]["error"]
    assert stored(out, "metrics.json")["dev"]["total"]["f1"] == pytest.approx(float(table[0]["dev_f1"]), abs=0.01)
    assert len(stored(out, "trials.json")) == 6 and len(list((out / "attributes").iterdir())) == 1
    assert load_config(out / "best.yaml").train.clip == 2
    assert EntityTyper.from_pretrained(out / "model").predict("[[She]] won.")[0].labels
    assert "Importance of each setting" in (out / "report.html").read_text(encoding="utf-8")
    assert not list(out.glob("trials/*/checkpoints"))

    assert "Ray" not in lrn_here(*arguments).stderr
    with pytest.raises(InputError, match=r"a search with different train\.seed"):
        lrn_here(*arguments, "--set=train.seed=1")
