"""The label set: names, training counts and tiers."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from lrn_ray.errors import InputError
from lrn_ray.files import read_lines
from lrn_ray.records import clean_label
from lrn_ray.storage import Location

# SHA-256 of the first 130 names in Ultra-Fine's types.txt, which is not ours to ship.
_ULTRAFINE_DIGEST = "0283676830e53dbef09835d5489db327d87e0856b8b0fa7259fb6bed908afbb6"
_ULTRAFINE_TIERS = {"general": slice(0, 9), "fine": slice(9, 130), "ultra_fine": slice(130, None)}


@dataclass(frozen=True)
class LabelSet:
    """The labels that a model can give, and how often each occurred in training."""

    names: tuple[str, ...]
    counts: tuple[int, ...]

    @classmethod
    def count(cls, training_labels: Iterable[Iterable[str]], names: Sequence[str] | None = None) -> "LabelSet":
        """Count the training labels. Without `names`, they are the label set."""
        counts = Counter(label for labels in training_labels for label in labels)
        names = sorted(counts) if names is None else names
        return cls(tuple(names), tuple(counts[name] for name in names))

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @cached_property
    def count_by_name(self) -> dict[str, int]:
        return dict(zip(self.names, self.counts, strict=True))

    @cached_property
    def index_by_phrase(self) -> dict[str, int]:
        """Where labels share a phrase, the commonest."""
        return {self.phrases[label]: label for label in sorted(range(len(self.names)), key=self.counts.__getitem__)}

    @cached_property
    def phrases(self) -> list[str]:
        return [phrase(name) for name in self.names]


def phrase(label: str) -> str:
    """A label as plain words: `/person/movie_star` is "movie star"."""
    leaf = label.strip("/").rpartition("/")[2] if label.startswith("/") else label
    return " ".join(re.sub("[_/]", " ", leaf).lower().split()) or label


def read_label_names(path: Location) -> list[str]:
    """One label a line. Blank lines and repeats are dropped."""
    names = list(dict.fromkeys(clean_label(line) for _, line in read_lines(path) if line.strip()))
    if not names:
        raise InputError(f"{path}: no labels in the file")
    return names


def tiers(names: Sequence[str]) -> dict[str, set[str]]:
    """Ultra-Fine's three tiers, which its file's line numbers define. Other label sets have none."""
    if hashlib.sha256("\n".join(names[:130]).encode()).hexdigest() != _ULTRAFINE_DIGEST:
        return {}
    return {tier: set(names[lines]) for tier, lines in _ULTRAFINE_TIERS.items()}
