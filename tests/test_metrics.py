import json

import pytest
from helpers import PUBLIC_DATA, lrn, needs_public_data

from lrn_ray import InputError
from lrn_ray.metrics import pair_by_id, score
from lrn_ray.records import Record

PAIRS = [("ab", "a"), ("c", "cde"), ("f", ""), ("g", "g")]


def test_scores_worked_by_hand():
    scores = score(PAIRS)
    # Precision over the three mentions with a prediction: (1 + 1/3 + 1) / 3. Recall: (1/2 + 1 + 0 + 1) / 4.
    assert scores["total"] == {"precision": 77.78, "recall": 62.5, "f1": 69.31}
    assert scores["micro"] == {"precision": 60.0, "recall": 60.0, "f1": 60.0}
    assert scores["accuracy"] == 25.0
    assert "general" not in scores


def test_rare_labels_are_counted_by_training_frequency():
    assert score(PAIRS, training_counts={"a": 9, "b": 1, "c": 2, "d": 2})["shots"] == {
        "0": {"correct": 1, "predicted": 2, "gold": 2},
        "1": {"correct": 0, "predicted": 0, "gold": 1},
        "2": {"correct": 1, "predicted": 2, "gold": 1},
    }


@pytest.mark.parametrize(("predicted", "cause"), [({}, "gold:1: no prediction"), ({"a": (), "b": ()}, "the id 'b'")])
def test_ids_must_match(predicted, cause):
    with pytest.raises(InputError, match=cause):
        list(pair_by_id([Record("a", "x", 0, 1, (), "gold:1")], predicted.items()))


@needs_public_data
def test_the_papers_predictions_score_as_its_table_2():
    data = PUBLIC_DATA / "ultrafine"
    result = lrn(
        "evaluate",
        data / "dev.json",
        "--predictions",
        data / "paper_dev_predictions.jsonl",
        "--types",
        data / "types.txt",
        "--json",
    )
    scores = json.loads(result.stdout)
    assert {tier: list(scores[tier].values()) for tier in ("total", "general", "fine", "ultra_fine")} == {
        "total": [53.68, 38.57, 44.89],
        "general": [77.79, 76.41, 77.09],
        "fine": [55.80, 50.55, 53.05],
        "ultra_fine": [43.39, 25.97, 32.49],
    }


def test_calibration_error_is_the_mean_gap_between_score_and_share_right_by_tenths():
    pairs = [({"a"}, {"a": 0.95, "b": 0.25}), ({"b"}, {"a": 0.91, "b": 0.21})]
    assert score(pairs)["calibration_error"] == pytest.approx((abs(1.86 - 1) + abs(0.46 - 1)) / 4)
    assert "calibration_error" not in score([({"a"}, {"a"})])
