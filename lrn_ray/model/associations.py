"""How often each label went with each cue in training: an attribute, a whole mention, or another label."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse

from lrn_ray.attributes import Example
from lrn_ray.chunks import chunks
from lrn_ray.evidence import CUE_KINDS
from lrn_ray.labels import LabelSet
from lrn_ray.templates import tidy

Cues = dict[int, float]


class Associations:
    """A sparse matrix of P(label | cue). Its rows are the labels, then the text cues.

    Text cues are kept as hashes, so that a model folder lists no mention of the training data.
    """

    def __init__(self, cues: np.ndarray, shares: sparse.csr_array) -> None:
        self._cues, self._shares = cues, shares
        self._rows = {cue: row for row, cue in enumerate(cues.tolist(), shares.shape[1])}

    @classmethod
    def count(cls, examples: Iterable[Example], labels: LabelSet) -> "Associations":
        width = len(labels.names)
        rows: dict[int, int] = {}
        together, totals = sparse.csr_array((width, width)), np.zeros(width)
        for chunk in chunks(examples, 20_000):
            gold = [{labels.index[label]: 1.0 for label in example.record.labels or ()} for example in chunk]
            cues = [
                own
                | {
                    rows.setdefault(cue, width + len(rows)): weight
                    for kind in _text_cues(example)
                    for cue, weight in kind.items()
                }
                for example, own in zip(chunk, gold, strict=True)
            ]
            present = sparse_rows(cues, width + len(rows))
            together.resize((present.shape[1], width))
            together = together + present.T @ sparse_rows(gold, width)
            totals = np.pad(totals, (0, present.shape[1] - len(totals))) + present.sum(0)
        together.setdiag(0)
        together.eliminate_zeros()
        # One more than the count, so that a cue seen once is not taken as certain.
        shares = sparse.csr_array(sparse.diags_array(1 / (totals + 1)) @ together, dtype=np.float32)
        return cls(np.array(list(rows), dtype=np.int64), shares)

    @classmethod
    def load(cls, path: Path, labels: LabelSet) -> "Associations":
        arrays, width = load_file(path), len(labels.names)
        shares = sparse.csr_array(
            (arrays["data"], arrays["indices"], arrays["indptr"]), (width + len(arrays["cues"]), width)
        )
        shares.check_format()
        return cls(arrays["cues"], shares)

    def save(self, path: Path) -> None:
        save_file(
            {"cues": self._cues, **{name: getattr(self._shares, name) for name in ("data", "indices", "indptr")}}, path
        )

    def __call__(self, examples: Sequence[Example], shortlist: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Each shortlisted label's mean share over each kind of cue: [mentions, shortlist, CUE_KINDS]."""
        if not self._shares.nnz:
            return np.zeros((*shortlist.shape, len(CUE_KINDS)), np.float32)
        queries: list[Cues] = []
        for example, labels, weights in zip(examples, shortlist, probabilities, strict=True):
            for kind in _text_cues(example):
                total = sum(kind.values()) or 1.0
                queries.append({self._rows[cue]: weight / total for cue, weight in kind.items() if cue in self._rows})
            queries.append(dict(zip(labels.tolist(), (weights / (weights.sum() + 1e-9)).tolist(), strict=True)))
        shares = (sparse_rows(queries, self._shares.shape[0]) @ self._shares).toarray()
        by_kind = shares.reshape(len(examples), -1, shares.shape[1]).transpose(0, 2, 1)
        return np.take_along_axis(by_kind, shortlist[..., None], 1)


def _text_cues(example: Example) -> Iterator[Cues]:
    yield {_hash("context", word): probability**0.5 for word, probability in example.context.items()}
    yield {_hash("entity", word): 1.0 for word in example.entity}
    yield {_hash("mention", tidy(example.record.mention).lower()): 1.0}


def _hash(kind: str, text: str) -> int:
    return int.from_bytes(hashlib.blake2b(f"{kind} {text}".encode(), digest_size=8).digest(), signed=True)


def sparse_rows(rows: Sequence[Cues], width: int) -> sparse.csr_array:
    weights = np.array([weight for row in rows for weight in row.values()], dtype=np.float32)
    columns = np.array([column for row in rows for column in row], dtype=np.int32)
    starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    return sparse.csr_array((weights, columns, starts), (len(rows), width))
