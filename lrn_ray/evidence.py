"""What the network found for each mention, before any threshold. Runs cache it for dev."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save_file

from lrn_ray.storage import Location

CUE_KINDS = ("context", "entity", "mention", "labels")
LEXICAL_KINDS = (
    "in_text",
    *(f"{kin}_of_{source}" for source in ("label", "rare_label") for kin in ("synonym", "parent", "ancestor")),
    *("kin_of_context", "kin_of_entity", "is_noun", "senses"),
)


@dataclass(frozen=True)
class Evidence:
    """Arrays with one row a mention: its shortlist of labels, and its attribute graph."""

    # [mentions, shortlist]
    label: np.ndarray
    """Index into the label set."""
    logit: np.ndarray
    """The read-out's."""
    marginal: np.ndarray
    """The decoder's probability."""
    step: np.ndarray
    """Place in the decoder's chain, from 1; 0 if not in it."""

    # [mentions, shortlist, CUE_KINDS]
    association: np.ndarray
    """How often the label went with this mention's cues in training."""

    # [mentions, attributes]
    probability: np.ndarray
    activation: np.ndarray
    is_entity: np.ndarray

    # [mentions, attributes, neighbours]
    edge_target: np.ndarray
    """Index into the shortlist."""
    edge_weight: np.ndarray

    # [mentions, shortlist, LEXICAL_KINDS], or only the first kind for a network without associations
    lexical: np.ndarray

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, rows: np.ndarray | slice) -> "Evidence":
        return Evidence(**{name: array[rows] for name, array in vars(self).items()})

    def averaged_with(self, others: Sequence["Evidence"]) -> "Evidence":
        """An ensemble's evidence: this shortlist and graph, with all members' mean logits and marginals."""
        logits, marginals = [self.logit], [self.marginal]
        for other in others:
            same = self.label[:, :, None] == other.label[:, None]
            is_listed, places = same.any(2), same.argmax(2)
            # Most of a shortlist is the member's best labels, so one that it leaves out is below the median.
            unlisted = np.minimum(self.logit, np.median(other.logit, 1, keepdims=True))
            logits.append(np.where(is_listed, np.take_along_axis(other.logit, places, 1), unlisted))
            marginals.append(is_listed * np.take_along_axis(other.marginal, places, 1))
        return replace(self, logit=np.mean(logits, 0), marginal=np.mean(marginals, 0)) if others else self

    @classmethod
    def concatenate(cls, parts: Sequence["Evidence"]) -> "Evidence":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @classmethod
    def load(cls, path: Location) -> "Evidence":
        arrays = load(path.read_bytes())
        # Runs before format 4 have no lexical evidence.
        return cls(**{"lexical": arrays["association"][..., :0]} | arrays)

    def save(self, path: Path) -> None:
        save_file({name: np.ascontiguousarray(array) for name, array in vars(self).items()}, path)


def without_reasoning(label: np.ndarray, logit: np.ndarray) -> dict[str, np.ndarray]:
    """The network's own evidence, for a read-out alone: no chain, and one attribute that has no edge."""
    attribute = np.zeros((len(label), 1), np.float32)
    return {
        "label": label,
        "logit": logit,
        "marginal": np.zeros_like(logit),
        "step": np.zeros(label.shape, np.int16),
        "probability": attribute,
        "activation": attribute,
        "is_entity": attribute.astype(bool),
        "edge_target": attribute[..., None].astype(np.int32),
        "edge_weight": attribute[..., None],
    }
