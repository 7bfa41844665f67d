"""Tiny random models and a tiny run, so that no test needs a download."""

import os
from contextlib import ExitStack

os.environ["HF_HUB_OFFLINE"] = "1"

import pytest
from helpers import lrn, train_here, write_recipe
from hypothesis import settings
from sealed import CAN_SEAL, loopback_only, staying_on_loopback
from tiny_models import FAMILIES, make_masked_lm, make_tagger

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # Before any library starts a thread, as a thread stays in the namespace that it was started in.
    if CAN_SEAL:
        stack = ExitStack()
        stack.enter_context(loopback_only())
        config.add_cleanup(stack.close)


@pytest.fixture(scope="session")
def masked_lms(tmp_path_factory):
    return {family: str(make_masked_lm(family, tmp_path_factory.mktemp(family))) for family in FAMILIES}


@pytest.fixture(params=FAMILIES)
def masked_lm(request, masked_lms):
    return masked_lms[request.param]


@pytest.fixture(scope="session")
def recipe(masked_lms, tmp_path_factory):
    return write_recipe(tmp_path_factory.mktemp("recipe") / "tiny.yaml", masked_lms)


@pytest.fixture(scope="session")
def config(recipe):
    from lrn_ray.recipes import load_config

    return load_config(recipe)


@pytest.fixture(scope="session")
def labels():
    from lrn_ray.datasets import Dataset

    return Dataset.find(None).check()


@pytest.fixture(scope="session")
def examples(config):
    from lrn_ray.attributes.extractor import AttributeExtractor
    from lrn_ray.datasets import Dataset

    return AttributeExtractor(config.attributes, config.compute)(list(Dataset.find(None).records("train")))


@pytest.fixture(scope="session")
def finished_run(recipe, tmp_path_factory):
    """The folder and the output of `lrn run` on the sample."""
    out = tmp_path_factory.mktemp("finished") / "run"
    environment = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    with staying_on_loopback():
        return out, lrn("run", recipe, "--out", out, env=environment | {"HOME": str(out.parent)})


@pytest.fixture(scope="session")
def model(config, labels, examples, tmp_path_factory):
    return train_here(config, labels, examples, tmp_path_factory.mktemp("trained"))


@pytest.fixture(scope="session")
def tagger(tmp_path_factory):
    return str(make_tagger(tmp_path_factory.mktemp("tagger")))


@pytest.fixture(scope="session")
def typer(model, tagger):
    from lrn_ray import EntityTyper

    return EntityTyper.from_pretrained(model, precision="fp32", mentions={"model": tagger})
