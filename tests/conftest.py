"""Tiny random models and a tiny run, so that no test needs a download."""

import os

os.environ["HF_HUB_OFFLINE"] = "1"

import pytest
from helpers import lrn, write_recipe
from hypothesis import settings
from tiny_models import FAMILIES, make_masked_lm

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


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
    from lrn_ray.config import load_config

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
    return out, lrn("run", recipe, "--out", out)


@pytest.fixture(scope="session")
def model(config, labels, examples, tmp_path_factory):
    """A model folder, trained without Ray."""
    import pyarrow.parquet as pq

    from lrn_ray.epochs import Epochs
    from lrn_ray.shards import examples_table

    folder = tmp_path_factory.mktemp("trained")
    pq.write_table(examples_table(examples), folder / "train.parquet")
    epochs = Epochs(config, labels, [folder / "train.parquet"], [folder / "train.parquet"])
    list(epochs)
    epochs.save(folder)
    return folder / "model"
