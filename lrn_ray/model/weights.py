"""The weights in a model folder. They are whole but for the frozen masked LM, which the description names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor

from lrn_ray.config import AttributeConfig, ModelConfig
from lrn_ray.errors import InputError
from lrn_ray.labels import LabelSet
from lrn_ray.masked_lm import Encoder
from lrn_ray.model.associations import Associations
from lrn_ray.model.network import LabelReasoningNetwork, encoder_class
from lrn_ray.model.vectors import WordVectors, load_vectors

_ASSOCIATIONS = "associations.safetensors"
_REASONING = "reasoning.safetensors"


def save_network(network: LabelReasoningNetwork, folder: Path) -> None:
    network.encoder.save(folder / "encoder")
    network.graph.vectors.save(folder / "vectors")
    network.associations.save(folder / _ASSOCIATIONS)
    weights = {name: tensor for name, tensor in network.state_dict().items() if not name.startswith("encoder.")}
    save_file(weights, folder / _REASONING)


def load_network(
    folder: Path, config: ModelConfig, attributes: AttributeConfig, labels: LabelSet
) -> LabelReasoningNetwork:
    encoder, vectors = load_parts(folder, config)
    with _reading(folder):
        associations = Associations.load(folder / _ASSOCIATIONS, labels)
        network = LabelReasoningNetwork(config, attributes, labels, encoder, vectors, associations)
        encoder_weights = {f"encoder.{name}": tensor for name, tensor in encoder.state_dict().items()}
        network.load_state_dict(encoder_weights | read_reasoning(folder))
    return network.eval()


def load_parts(folder: Path, config: ModelConfig) -> tuple[Encoder, WordVectors]:
    with _reading(folder):
        encoder = encoder_class(config)(str((folder / "encoder").resolve(strict=True)))
        return encoder, load_vectors(config.graph, (folder / "vectors").resolve(strict=True))


def read_reasoning(folder: Path) -> dict[str, Tensor]:
    return load_file(folder / _REASONING)


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(f"{folder}: the model is damaged: {error}") from None
