"""What words alone say of a label: its kin in WordNet, and whether the text names it.

People who call a mention a striker also accept "player" and "athlete", and a small training set shows few such pairs.
"""

import re
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from lrn_ray.attributes import Example
from lrn_ray.evidence import LEXICAL_KINDS
from lrn_ray.labels import LabelSet
from lrn_ray.model.associations import sparse_rows
from lrn_ray.templates import tidy
from lrn_ray.wordnet import load_wordnet

_GENERATIONS = 8
_NEAR_CHARACTERS = 300
_WORD = re.compile(r"[^\W\d_]+")


def is_in_text(examples: Sequence[Example], shortlist: np.ndarray, labels: LabelSet) -> np.ndarray:
    """[mentions, shortlist]: 1 where the label, or its plural, is a word near the mention."""
    phrases, found = labels.phrases, []
    for example, own in zip(examples, shortlist.tolist(), strict=True):
        record = example.record
        near = record.text[max(0, record.start - _NEAR_CHARACTERS) : record.end + _NEAR_CHARACTERS]
        words = set(_WORD.findall(tidy(near).lower()))
        found.append([phrases[label] in words or f"{phrases[label]}s" in words for label in own])
    return np.array(found, np.float32)


class Lexicon:
    def __init__(self, labels: LabelSet) -> None:
        self._labels, self._wordnet = labels, load_wordnet()
        senses = self._senses([{phrase: 1.0} for phrase in labels.phrases])
        self._sense_counts = np.diff(senses.indptr)
        self._rarity = 2 / (2 + np.array(labels.counts, np.float32))
        # Each of these is [synsets, labels].
        synonyms = senses.sign().T.tocsr()
        generation = parents = self._wordnet.parents @ synonyms
        ancestors = sparse.csr_array(parents.shape, dtype=np.float32)
        for distance in range(1, _GENERATIONS):
            generation = (self._wordnet.parents @ generation).sign()
            ancestors = ancestors.maximum(generation * distance**-0.5)
        self._kin = synonyms.maximum(parents).maximum(ancestors)
        self._relations = [_between_others(senses @ related) for related in (synonyms, parents, ancestors)]

    def __call__(self, examples: Sequence[Example], shortlist: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """[mentions, shortlist, LEXICAL_KINDS]"""
        rows = np.arange(len(examples))[:, None]

        def support(sources: sparse.csr_array, links: sparse.csr_array) -> np.ndarray:
            return -np.expm1(-(sources @ links).toarray()[rows, shortlist])

        def believed(weights: np.ndarray) -> sparse.csr_array:
            cells = np.broadcast_to(rows, shortlist.shape).ravel(), shortlist.ravel()
            return sparse.csr_array((weights.ravel(), cells), (len(examples), len(self._rarity)))

        beliefs = believed(probabilities), believed(probabilities * self._rarity[shortlist])
        context = self._senses([{word: own**0.5 for word, own in example.context.items()} for example in examples])
        entity = self._senses([dict.fromkeys(example.entity, 1.0) for example in examples])
        columns = [
            is_in_text(examples, shortlist, self._labels),
            *(support(belief, relation) for belief in beliefs for relation in self._relations),
            support(context, self._kin),
            support(entity, self._kin),
            self._sense_counts[shortlist] > 0,
            np.log1p(self._sense_counts[shortlist]),
        ]
        return np.stack(columns, -1, dtype=np.float32).reshape(*shortlist.shape, len(LEXICAL_KINDS))

    def _senses(self, bags: Sequence[dict[str, float]]) -> sparse.csr_array:
        rows = self._wordnet.rows
        known = [{rows[word]: weight for word, weight in bag.items() if word in rows} for bag in bags]
        return sparse_rows(known, len(rows)) @ self._wordnet.senses


def _between_others(links: sparse.csr_array) -> sparse.csr_array:
    """At most 1, and none from a label to itself."""
    links = links.minimum(1)
    return links - sparse.diags_array(links.diagonal())
