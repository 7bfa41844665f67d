"""The nouns of Princeton's WordNet 3.0, under the licence beside this file: words, their senses and hypernyms."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from pyarrow import parquet
from scipy import sparse

# Trained models rely on this file's content, so it must never change.
NOUNS = Path(__file__).with_name("nouns.parquet")


@dataclass(frozen=True)
class WordNet:
    rows: dict[str, int]
    """By lower-case word or phrase."""
    senses: sparse.csr_array
    """[words, synsets]: one over the sense's rank, where the commonest is first."""
    parents: sparse.csr_array
    """[synsets, synsets]: 1 for a hypernym."""


@cache
def load_wordnet() -> WordNet:
    table = parquet.ParquetFile(NOUNS).read()
    words, ranks, parents = (table[name].combine_chunks() for name in ("words", "ranks", "parents"))
    spelled, synsets = words.flatten().dictionary_encode(), len(table)
    weights = 1 / ranks.flatten().to_numpy().astype(np.float32)
    return WordNet(
        {word: row for row, word in enumerate(spelled.dictionary.to_pylist())},
        sparse.csc_array((weights, spelled.indices.to_numpy(), words.offsets.to_numpy())).tocsr(),
        sparse.csr_array(
            (np.ones(len(parents.flatten()), np.float32), parents.flatten().to_numpy(), parents.offsets.to_numpy()),
            (synsets, synsets),
        ),
    )
