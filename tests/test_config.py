import pytest
from helpers import ROOT

from lrn_ray import InputError
from lrn_ray.config import Config
from lrn_ray.recipes import load_config


def test_overrides_beat_the_recipe(tmp_path):
    (tmp_path / "r.yaml").write_text("train: {epochs: 7, seed: 3, encoder_rate: 1e-4}")
    config = load_config(
        tmp_path / "r.yaml", ["train.epochs=4", "model.prompt={mention}: {mask}", "tune.theta_c=[0.1, 0.2]"]
    )
    assert (config.train.epochs, config.train.seed, config.train.encoder_rate) == (4, 3, 1e-4)
    assert (config.model.prompt, config.tune.theta_c) == ("{mention}: {mask}", (0.1, 0.2))


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("train.epoch=3", "train.epoch: no such setting"),
        ("train.epochs=0", "greater than 0"),
        ("train.epochs", "expected key=value"),
        ("model.prompt={mention}", "needs a {mask}"),
        ("model.prompt={mask} {text}", "unknown field {text}"),
        ("model.prompt={mask} {left!r}", "write each field plainly"),
        ("model.decoder.enabled=false", "graph.enabled needs decoder.enabled"),
        ("tune.decision=[0.5, 0.2]", r"must be \[low, high\]"),
    ],
)
def test_a_bad_setting_is_named(override, cause):
    with pytest.raises(InputError, match=cause):
        load_config(None, [override])


@pytest.mark.parametrize("recipe", sorted((ROOT / "pipelines").glob("*.yaml")), ids=lambda path: path.name)
def test_every_recipe_is_valid_and_changes_something(recipe):
    assert load_config(recipe) != Config()


def test_a_recipe_overrides_the_one_that_it_extends(tmp_path):
    (tmp_path / "a.yaml").write_text("train: {epochs: 7, seed: 3}")
    (tmp_path / "b.yaml").write_text("extends: a.yaml\ntrain: {seed: 4}")
    assert load_config(tmp_path / "b.yaml") == Config().updated({"train.epochs": 7, "train.seed": 4})
    (tmp_path / "a.yaml").write_text("extends: b.yaml")
    with pytest.raises(InputError, match="in a circle"):
        load_config(tmp_path / "b.yaml")
