"""A user's own labels: their synonyms and parents, and which of them a mention's scores select."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lrn_ray.decider import by_expected_f1
from lrn_ray.errors import InputError
from lrn_ray.files import read_lines, read_yaml
from lrn_ray.formats.delimited import split_cells
from lrn_ray.formats.kinds import extension
from lrn_ray.labels import phrase
from lrn_ray.records import clean_label, parse_string
from lrn_ray.storage import Location

Labels = Iterable[str] | Mapping[str, Iterable[str] | str | None]
"""Names, or names with their synonyms."""

MAX_LABEL_CHARACTERS = 200
MAX_DEPTH = 10
# These say nothing of a mention. They stand for whatever their siblings do not cover.
_CATCH_ALLS = {"other", "others", "misc", "miscellaneous"}
_HEADERS = {"label", "labels", "type", "types", "name"}


@dataclass(frozen=True)
class Taxonomy:
    """Sorted, so that the order and repeats of the input change nothing. A path brings its parents with it."""

    names: tuple[str, ...]
    wordings: tuple[tuple[str, ...], ...]
    """For each name, the phrases that stand for it."""

    @classmethod
    def of(cls, labels: "Labels | Taxonomy", origin: str = "labels") -> "Taxonomy":
        if isinstance(labels, Taxonomy):
            return labels
        if isinstance(labels, str) or not isinstance(labels, Iterable):
            raise InputError(f"{origin}: give a list of names, or a mapping from each name to its synonyms")
        return cls._gather(labels.items() if isinstance(labels, Mapping) else ((name, ()) for name in labels), origin)

    @classmethod
    def read(cls, path: Location) -> "Taxonomy":
        """JSON or YAML as `of` takes it; or a label a line, then any synonyms after a colon or in further cells."""
        if extension(path) in ("json", "yaml", "yml"):
            return cls.of(read_yaml(path), str(path))
        if extension(path) not in ("csv", "tsv"):
            lines = (re.split(r":\s|\t", line.strip(), maxsplit=1) for _, line in read_lines(path) if line.strip())
            return cls._gather(((name, _synonyms(rest)) for name, *rest in lines), str(path))
        text = "".join(line for _, line in read_lines(path))
        rows = []
        for row in split_cells(read_lines(path), max("\t;,", key=text.count)):
            if row.fault:
                raise InputError(f"{path}:{row.number}: {row.fault}")
            rows += [row.value] if any(map(str.strip, row.value)) else []
        header = next((place for place, row in enumerate(rows[:3], 1) if row[0].strip().lower() in _HEADERS), 0)
        return cls._gather(((name, _synonyms(rest)) for name, *rest in rows[header:]), str(path))

    @classmethod
    def _gather(cls, entries: Iterable[tuple[Any, Any]], origin: str) -> "Taxonomy":
        found: dict[str, set[str]] = {}
        try:
            for given, synonyms in entries:
                name = _checked(given)
                for step in lineage(name):
                    found.setdefault(step, set() if phrase(step) in _CATCH_ALLS else {phrase(step)})
                listed = synonyms if isinstance(synonyms, Iterable) and not isinstance(synonyms, str) else [synonyms]
                found[name].update(phrase(_checked(synonym)) for synonym in listed if synonym is not None)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
        if not found:
            raise InputError(f"{origin}: no labels")
        names = sorted(found)
        return cls(tuple(names), tuple(tuple(sorted(found[name])) for name in names))

    @cached_property
    def phrases(self) -> list[str]:
        return sorted({wording for wordings in self.wordings for wording in wordings})

    def choose(self, phrase_scores: np.ndarray, decision: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From [mentions, phrases] to [mentions, names]: scores, whether each is kept, and its best phrase or -1."""
        scores, best = self._own_scores(phrase_scores)
        for parent, children in reversed(self._families.items()):
            if parent >= 0:  # a child's evidence is also its parent's
                scores[:, parent] = 1 - (1 - scores[:, parent]) * (1 - scores[:, children].max(1))
        kept, rows = np.zeros(scores.shape, bool), np.arange(len(scores))
        for parent, children in self._families.items():
            share, is_open = (scores[:, parent], kept[:, parent]) if parent >= 0 else (1.0, True)
            strongest = scores[:, children].max(1)
            is_clear = strongest > decision * share
            rest = next((child for child in children if phrase(self.names[child]) in _CATCH_ALLS), None)
            # At the top something is always kept, as it is without own labels.
            must_keep = parent < 0 and rest is None
            kept[:, children] = by_expected_f1(scores[:, children], decision) & np.c_[is_open & (is_clear | must_keep)]
            if rest is not None:
                remaining = rows[is_open & ~is_clear]
                kept[remaining, rest] = True
                scores[remaining, rest] = np.maximum(scores[:, rest], share - strongest)[remaining]
        return scores, kept, best

    def _own_scores(self, phrase_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = np.zeros((len(phrase_scores), len(self.names)))
        best = np.full(scores.shape, -1)
        for label, columns in self._columns.items():
            best[:, label] = columns[phrase_scores[:, columns].argmax(1)]
            scores[:, label] = phrase_scores[:, columns].max(1)
        return scores, best

    @cached_property
    def _columns(self) -> dict[int, np.ndarray]:
        index = {wording: column for column, wording in enumerate(self.phrases)}
        return {
            label: np.array([index[w] for w in wordings]) for label, wordings in enumerate(self.wordings) if wordings
        }

    @cached_property
    def _families(self) -> dict[int, list[int]]:
        """Each parent's children, parents first. The top level's parent is -1."""
        index = {name: label for label, name in enumerate(self.names)}
        families: dict[int, list[int]] = {}
        for label, name in enumerate(self.names):
            families.setdefault(index[steps[-2]] if len(steps := lineage(name)) > 1 else -1, []).append(label)
        return dict(sorted(families.items()))


def lineage(label: str) -> list[str]:
    """A path's parents, then itself: `/person/artist` gives `/person` and `/person/artist`."""
    cuts = [cut.start() for cut in re.finditer("(?<=[^/])/(?=[^/])", label)] if label.startswith("/") else []
    return [*(label[:cut] for cut in cuts), label]


def with_parents(labels: Iterable[str]) -> set[str]:
    return {step for label in labels for step in lineage(label)}


def _checked(value: Any) -> str:
    label = clean_label(parse_string(value, "a label"))
    if not label:
        raise InputError("a label is empty")
    if len(label) > MAX_LABEL_CHARACTERS:
        raise InputError(f"a label is over the limit of {MAX_LABEL_CHARACTERS} characters")
    if len(lineage(label)) > MAX_DEPTH:
        raise InputError(f"a label's path is over the limit of {MAX_DEPTH} levels")
    return label


def _synonyms(cells: list[str]) -> list[str]:
    return [synonym for cell in cells for synonym in re.split("[,;|\t]", cell) if synonym.strip()]
