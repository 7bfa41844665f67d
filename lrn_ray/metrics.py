"""Scores of predicted label sets, in percent, as the entity typing literature computes them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lrn_ray.errors import InputError
from lrn_ray.labels import tiers
from lrn_ray.records import Record

Scores = dict[str, Any]
SHOTS = (0, 1, 2)


def macro(correct: np.ndarray, predicted: np.ndarray, gold: np.ndarray) -> dict[str, float]:
    """From each mention's counts. F1 is that of the two means, not a mean of F1s.

    Precision leaves out mentions with no prediction, and recall those with no gold label.
    """
    precisions, recalls = (correct[sizes > 0] / sizes[sizes > 0] for sizes in (predicted, gold))
    return _with_f1(_ratio(precisions.sum(), len(precisions)), _ratio(recalls.sum(), len(recalls)))


def score(
    pairs: Iterable[tuple[Collection[str], Collection[str]]],
    label_names: Sequence[str] = (),
    training_counts: Mapping[str, int] | None = None,
) -> Scores:
    """Score (gold, predicted) pairs.

    Ultra-Fine's `label_names` add its tiers, and `training_counts` adds the labels seen 0, 1 and 2 times.
    """
    groups: dict[str, set[str] | None] = {"total": None, **tiers(label_names)}
    sizes: dict[str, list[tuple[int, ...]]] = {name: [] for name in groups}
    tallies: dict[str, Counter[str]] = {"correct": Counter(), "predicted": Counter(), "gold": Counter()}
    for gold, predicted in pairs:
        sets = (set(gold) & set(predicted), set(predicted), set(gold))
        for name, group in groups.items():
            sizes[name].append(tuple(len(labels if group is None else labels & group) for labels in sets))
        for tally, labels in zip(tallies.values(), sets, strict=True):
            tally.update(labels)
    columns = {name: np.array(rows).reshape(-1, 3).T for name, rows in sizes.items()}
    hits, given, wanted = columns["total"]
    scores: Scores = {name: _rounded(macro(*column)) for name, column in columns.items()}
    scores["micro"] = _rounded(_with_f1(_ratio(hits.sum(), given.sum()), _ratio(hits.sum(), wanted.sum())))
    scores["accuracy"] = round(_ratio(((hits == given) & (hits == wanted)).sum(), len(hits)), 2)
    scores["mentions"] = len(hits)
    if training_counts is not None:
        scores["shots"] = {
            str(shots): {
                kind: sum(count for label, count in tally.items() if training_counts.get(label, 0) == shots)
                for kind, tally in tallies.items()
            }
            for shots in SHOTS
        }
    return scores


def pair_by_id(
    gold: Iterable[Record], predicted: Mapping[str, Collection[str]]
) -> Iterator[tuple[Collection[str], Collection[str]]]:
    """Pairs for `score`. Both sides must have the same ids, or the score would be of something else."""
    unmatched = set(predicted)
    for record in gold:
        if record.id not in predicted:
            raise InputError(f"{record.origin}: no prediction has the id {record.id!r}")
        unmatched.discard(record.id)
        yield record.labels or (), predicted[record.id]
    if unmatched:
        raise InputError(f"the predictions hold the id {min(unmatched)!r}, which the gold file lacks")


def _ratio(part: float, whole: float) -> float:
    return float(100 * part / whole) if whole else 0.0


def _with_f1(precision: float, recall: float) -> dict[str, float]:
    f1 = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return {"precision": precision, "recall": recall, "f1": f1}


def _rounded(values: dict[str, float]) -> dict[str, float]:
    return {name: round(value, 2) for name, value in values.items()}
