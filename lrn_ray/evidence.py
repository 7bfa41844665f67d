"""What the network found for each mention, before any threshold. Runs cache it for dev."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save_file

from lrn_ray.storage import Location

CUE_KINDS = ("context", "entity", "mention", "labels")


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

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, rows: np.ndarray | slice) -> "Evidence":
        return Evidence(**{name: array[rows] for name, array in vars(self).items()})

    @classmethod
    def concatenate(cls, parts: Sequence["Evidence"]) -> "Evidence":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @classmethod
    def load(cls, path: Location) -> "Evidence":
        return cls(**load(path.read_bytes()))

    def save(self, path: Path) -> None:
        save_file({name: np.ascontiguousarray(array) for name, array in vars(self).items()}, path)
