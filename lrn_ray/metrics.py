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
_SCORE_BINS = 10


def macro(
    correct: np.ndarray, predicted: np.ndarray, gold: np.ndarray, repeats: np.ndarray | int = 1
) -> dict[str, float]:
    """From each mention's counts, each `repeats` times. F1 is that of the two means, not a mean of F1s.

    Precision leaves out mentions with no prediction, and recall those with no gold label.
    """
    precision, recall = (
        _ratio((repeats * correct / sizes.clip(1)).sum(), (repeats * (sizes > 0)).sum()) for sizes in (predicted, gold)
    )
    return _with_f1(precision, recall)


def score(
    pairs: Iterable[tuple[Collection[str], Collection[str]]],
    label_names: Sequence[str] = (),
    training_counts: Mapping[str, int] | None = None,
) -> Scores:
    """Score (gold, predicted) pairs.

    Ultra-Fine's `label_names` add its tiers, and `training_counts` adds the labels seen 0, 1 and 2 times.
    Predictions that map labels to scores add the calibration error.
    """
    groups: dict[str, set[str] | None] = {"total": None, **tiers(label_names)}
    sizes: dict[str, Counter[tuple[int, ...]]] = {name: Counter() for name in groups}
    tallies: dict[str, Counter[str]] = {"correct": Counter(), "predicted": Counter(), "gold": Counter()}
    excess, scored = [0.0] * _SCORE_BINS, 0
    for gold, predicted in pairs:
        for label, chance in predicted.items() if isinstance(predicted, Mapping) else ():
            excess[min(int(chance * _SCORE_BINS), _SCORE_BINS - 1)] += chance - (label in gold)
            scored += 1
        sets = (set(gold) & set(predicted), set(predicted), set(gold))
        for name, group in groups.items():
            sizes[name][tuple(len(labels if group is None else labels & group) for labels in sets)] += 1
        for tally, labels in zip(tallies.values(), sets, strict=True):
            tally.update(labels)
    columns = {
        name: np.array([(*row, count) for row, count in rows.items()]).reshape(-1, 4).T for name, rows in sizes.items()
    }
    hits, given, wanted, repeats = columns["total"]
    scores: Scores = {name: _rounded(macro(*column)) for name, column in columns.items()}
    scores["micro"] = _rounded(
        _with_f1(_ratio(hits @ repeats, given @ repeats), _ratio(hits @ repeats, wanted @ repeats))
    )
    scores["accuracy"] = round(_ratio(((hits == given) & (hits == wanted)) @ repeats, repeats.sum()), 2)
    scores["mentions"] = int(repeats.sum())
    if scored:
        scores["calibration_error"] = round(sum(map(abs, excess)) / scored, 4)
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
    gold: Iterable[Record], predicted: Iterable[tuple[str, Collection[str]]]
) -> Iterator[tuple[Collection[str], Collection[str]]]:
    """Pairs for `score`. Both sides must have the same ids, or the score would be of something else.

    Only predictions that come before their turn are held.
    """
    stream = iter(predicted)
    early: dict[str, Collection[str]] = {}
    for record in gold:
        while record.id not in early:
            if (found := next(stream, None)) is None:
                raise InputError(f"{record.origin}: no prediction has the id {record.id!r}")
            early[found[0]] = found[1]
        yield record.labels or (), early.pop(record.id)
    if spare := next(iter(early.items()), None) or next(stream, None):
        raise InputError(f"the predictions hold the id {spare[0]!r}, which the gold file lacks")


def _ratio(part: float, whole: float) -> float:
    return float(100 * part / whole) if whole else 0.0


def _with_f1(precision: float, recall: float) -> dict[str, float]:
    f1 = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return {"precision": precision, "recall": recall, "f1": f1}


def _rounded(values: dict[str, float]) -> dict[str, float]:
    return {name: round(value, 2) for name, value in values.items()}
