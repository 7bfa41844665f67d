"""Starting from a trained model's weights, with another label set."""

from collections.abc import Iterable
from pathlib import Path

import torch

from lrn_ray.attributes import Example
from lrn_ray.config import Config
from lrn_ray.errors import InputError
from lrn_ray.labels import LabelSet
from lrn_ray.model.description import Description
from lrn_ray.model.network import LabelReasoningNetwork
from lrn_ray.model.weights import load_parts, read_reasoning

# Tensors with a row for each label, or for each label that was seen in training. The decoder's EOS comes last.
_BY_LABEL = ("readout.weight", "readout.bias")
_BY_SEEN_LABEL = ("readout.offsets", "decoder.embed.weight", "decoder.output.weight", "decoder.output.bias")


def adapted(folder: Path, config: Config, labels: LabelSet, training: Iterable[Example]) -> LabelReasoningNetwork:
    parts = load_parts(folder, config.model)
    network = LabelReasoningNetwork.untrained(config.model, config.attributes, labels, training, parts)
    try:
        _inherit(network, folder)
    except (RuntimeError, IndexError) as error:
        raise InputError(f"the model.* settings do not fit the weights of {config.train.init}: {error}") from None
    return network


@torch.no_grad()
def _inherit(network: LabelReasoningNetwork, folder: Path) -> None:
    """Copy all that the trained model learned. A label takes over the rows of the old label with its name or phrase."""
    old, new = Description.load(folder).labels, network.labels
    twins = [
        old.index.get(name, old.index_by_phrase.get(phrase))
        for name, phrase in zip(new.names, new.phrases, strict=True)
    ]
    old_seen = {label: row for row, label in enumerate(label for label, count in enumerate(old.counts) if count)}
    seen_twins = [
        old_seen.get(twin) if twin is not None else None for twin, count in zip(twins, new.counts, strict=True) if count
    ]
    readout = network.config.readout
    weights = read_reasoning(folder)
    for name, tensor in network.named_parameters():
        if name not in weights:
            continue  # the encoder's, or those of a part that the trained model lacked
        rows: list[int | None]
        if readout == "linear" and name in _BY_LABEL:
            rows = twins
        elif name in _BY_SEEN_LABEL and (readout == "none" or name.startswith("readout.")):
            rows = [*seen_twins, len(old_seen)][: len(tensor)]
        else:
            tensor.copy_(weights[name])
            continue
        kept = [(row, source) for row, source in enumerate(rows) if source is not None]
        tensor[[row for row, _ in kept]] = weights[name][[source for _, source in kept]]
