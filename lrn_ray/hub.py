"""Finding a pretrained model: a folder, or a download from the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import HFValidationError

from lrn_ray.config import AttributeConfig, MentionConfig, ModelConfig
from lrn_ray.errors import InputError

_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]


def fetch_model(name: str, revision: str | None = None) -> tuple[Path, str | None]:
    """The model's folder on this machine and, for a hub model, its commit.

    The cache comes first, so that a model which is already here causes no request.
    """
    if Path(name).is_dir():
        if not (Path(name) / "config.json").is_file():
            raise InputError(f"{name} holds no config.json, so it is not a Hugging Face model")
        return Path(name), None
    config = _cached(name, "config.json", revision)
    if config and _cached(name, "model.safetensors", revision) and _cached(name, "tokenizer.json", revision):
        return config.parent, config.parent.name
    folder = download(name, revision, _FILES, "*/*")
    if not any(folder.glob("model*.safetensors")):
        raise InputError(f"{name} has no safetensors weights; pickled weights are not loaded")
    return folder, folder.name


def download(name: str, revision: str | None, wanted: list[str], unwanted: str | None = None) -> Path:
    try:
        return Path(
            huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=wanted, ignore_patterns=unwanted)
        )
    except Exception as error:  # the hub's errors share no base class with those of its HTTP client
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{name} is not a folder, and could not be fetched from the hub: {cause}") from None


def load_tokenizer(folder: Path, **options: Any) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, **options)
    # Without its files, transformers makes a tokenizer that knows no word, and says nothing.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{folder} lacks its tokenizer's vocabulary")
    return tokenizer


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back transformers' bars and its reports of unused weights, while we load or save."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def pin_attributes(config: AttributeConfig) -> AttributeConfig:
    """The settings with commits and absolute paths, which mean the same to every worker and at any later time."""
    name, revision = _pin(config.masked_lm, config.revision) if config.templates else (config.masked_lm, None)
    stanza_dir = config.stanza_dir and str(Path(config.stanza_dir).resolve())
    return config.model_copy(update={"masked_lm": name, "revision": revision, "stanza_dir": stanza_dir})


def pin_model(config: ModelConfig) -> ModelConfig:
    """As `pin_attributes`."""
    name, revision = _pin(config.encoder, config.revision)
    glove = config.graph.glove
    if glove and not Path(glove).is_file():
        raise InputError(f"model.graph.glove: {glove} is not a file")
    vectors = {"glove": str(Path(glove).resolve())} if glove else {"vectors": _pin(config.graph.vectors, None)[0]}
    graph = config.graph.model_copy(update=vectors)
    return config.model_copy(update={"encoder": name, "revision": revision, "graph": graph})


def local_files(attributes: AttributeConfig, model: ModelConfig | None = None) -> dict[str, Path]:
    """What pinned settings name on this machine's disk, by setting. A path says nothing of its content."""
    names = {
        "attributes.masked_lm": attributes.masked_lm if attributes.templates else None,
        "attributes.stanza_dir": attributes.stanza_dir,
    }
    if model:
        names |= {"model.encoder": model.encoder, "model.graph.vectors": model.graph.glove or model.graph.vectors}
    return {key: Path(name) for key, name in names.items() if name and Path(name).is_absolute()}


def finder_files(config: MentionConfig) -> dict[str, Path]:
    """As `local_files`, for the mention finder."""
    name = {"transformers": config.model, "stanza": config.stanza_dir}.get(config.finder)
    return {"mentions": Path(name).resolve()} if name and Path(name).is_dir() else {}


def _pin(name: str, revision: str | None) -> tuple[str, str | None]:
    folder, commit = fetch_model(name, revision)
    return (name, commit) if commit else (str(folder.resolve()), None)


def _cached(name: str, file: str, revision: str | None) -> Path | None:
    try:
        found = huggingface_hub.try_to_load_from_cache(name, file, revision=revision)
    except HFValidationError:
        raise InputError(f"{name} is neither a folder nor a hub id") from None
    return Path(found) if isinstance(found, str) else None
