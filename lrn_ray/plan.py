"""All that a run or a search reads, checked and pinned before any work starts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lrn_ray.config import STUDENT, STUDENT_ENCODER, Config
from lrn_ray.datasets import Dataset
from lrn_ray.dotted import flatten
from lrn_ray.errors import InputError
from lrn_ray.files import digest
from lrn_ray.hub import local_files, pin_attributes, pin_model
from lrn_ray.labels import LabelSet
from lrn_ray.model.description import Description, find_model, portable_name
from lrn_ray.recipes import load_config
from lrn_ray.run_folder import describe_inputs
from lrn_ray.storage import Location, locate


def training_config(recipe: Location | None, overrides: Iterable[str], stored: dict[str, Any] | None = None) -> Config:
    """With `train.init`, the model and attribute settings default to that model's."""
    overrides = list(overrides)
    config = load_config(recipe, overrides, stored)
    if stored or not config.train.init:
        return config
    start = Description.load(find_model(config.train.init))
    return load_config(
        recipe, overrides, {"model": start.model.model_dump(), "attributes": start.attributes.model_dump()}
    )


def student_config(recipe: Location | None, overrides: Sequence[str]) -> Config:
    """Another encoder gives the labels' vectors too, and takes no setting that counts the default one's layers."""
    config = load_config(recipe, overrides, STUDENT)
    if config.model.encoder == STUDENT_ENCODER:
        return config
    own = {"model.graph.vectors": config.model.encoder, "model.narrow_from": None, "train.frozen_layers": 0}
    return load_config(recipe, overrides, Config().updated(STUDENT).updated(own).model_dump())


@dataclass(frozen=True)
class Plan:
    config: Config
    dataset: Dataset
    labels: LabelSet
    manifest: dict[str, Any]
    models: list[Location]
    """The folders and files of models that workers will read."""

    @classmethod
    def make(cls, config: Config, data: str | None) -> "Plan":
        dataset = Dataset.find(data, config.data)
        labels = dataset.check()
        config, models = pin(config)
        digests = {key: digest(path) for key, path in models.items()}
        manifest = describe_inputs(config, data and str(dataset.folder.resolve()), dataset.digests(), digests)
        return cls(config, dataset, labels, manifest, list(models.values()))


def pin(config: Config) -> tuple[Config, dict[str, Location]]:
    """Settings that mean the same to every worker, and the models that they name by path or URI."""
    if config.ensemble:
        (first, own_models), *others = map(pin, config.members())
        ensemble = tuple(member.model_dump(mode="json", include={"model", "train"}) for member, _ in others)
        paths = {str(path): path for _, theirs in others for path in theirs.values()}
        return first.model_copy(update={"ensemble": ensemble}), own_models | paths
    config = config.model_copy(update={"attributes": pin_attributes(config.attributes)})
    if not config.train.init:
        config = config.model_copy(update={"model": pin_model(config.model)})
        return config, dict(local_files(config.attributes, config.model))
    # The encoder and the word vectors come from the trained model.
    init = portable_name(config.train.init)
    start = Description.load(find_model(init))
    if start.members:
        raise InputError(f"{config.train.init} is an ensemble; start from one of the folders in its members/")
    ours, theirs = (dict(flatten(model.model_dump())) for model in (config.model, start.model))
    for key in ("encoder", "readout", "graph.vectors", "graph.glove"):
        if ours[key] != theirs[key]:
            raise InputError(f"model.{key} must stay {theirs[key]}, as in {config.train.init}")
    models: dict[str, Location] = dict(local_files(config.attributes))
    if locate(init).exists():
        models["train.init"] = locate(init)
    return config.updated({"train.init": init}), models
