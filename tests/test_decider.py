import numpy as np
import pytest
from scipy.special import expit

from lrn_ray.attributes import Example
from lrn_ray.config import Thresholds
from lrn_ray.decider import Decider, DevScores, by_expected_f1, induction
from lrn_ray.evidence import Evidence
from lrn_ray.explanations import explain
from lrn_ray.labels import LabelSet
from lrn_ray.predictions import Edge, Explanation
from lrn_ray.records import Record

LABELS = LabelSet(("person", "theorist", "scientist"), (9, 2, 0))
# The paper's figure 2: person and theorist are deduced, and "scholar" and "expert" point to scientist.
EVIDENCE = Evidence(
    label=np.array([[0, 1, 2]]),
    logit=np.array([[3.0, 1.0, -3.0]]),
    marginal=np.array([[0.95, 0.7, 0.05]]),
    step=np.array([[1, 2, 0]]),
    association=np.zeros((1, 3, 4)),
    lexical=np.zeros((1, 3, 0)),
    probability=np.array([[0.2, 1.0]]),
    activation=np.array([[0.5, 0.25]]),
    is_entity=np.array([[False, True]]),
    edge_target=np.array([[[2, 1], [2, 0]]]),
    edge_weight=np.array([[[0.8, 0.6], [0.8, 0.0]]]),
)


def decide(weights=None, **thresholds):
    weights = weights or {"readout": 0.5, "decoder": 0.5, "context": 6.0, "entity": 6.0}
    (types,) = Decider(thresholds=Thresholds(**{"decision": 0.25, **thresholds}), weights=weights).types(
        EVIDENCE, LABELS
    )
    return [(found.label, found.source) for found in types]


def test_induction_sums_activation_times_edge_weight():
    np.testing.assert_allclose(
        induction(EVIDENCE, Thresholds(theta_c=0, theta_s=0))[:, 0], [[0, 0.3, 0.4], [0, 0, 0.2]]
    )


def test_each_threshold_can_switch_an_induced_label_off():
    deduced = [("person", "deductive"), ("theorist", "deductive")]
    assert decide() == [*deduced, ("scientist", "inductive")]
    assert decide(theta_c=0.3) == decide(theta_s=0.7) == decide(decision=0.4) == deduced


def test_the_threshold_falls_where_nothing_is_sure():
    assert by_expected_f1(np.array([[0.99, 0.98, 0.3], [0.3, 0.2, 0.05]]), 0.25).tolist() == [[True, True, False]] * 2


def test_the_top_label_is_always_kept():
    assert decide(decision=1) == [("person", "deductive")]


def test_an_explanation_names_the_chain_and_the_attributes():
    example = Example(Record("1", "the expert", 0, 10), {"scholar": 0.2}, ["expert"])
    edges = [Edge("scholar", "context", "scientist", 0.5, 0.8), Edge("expert", "entity", "scientist", 0.25, 0.8)]
    behind = {"person": "person", "scientist": "scientist"}
    assert explain(EVIDENCE, example, LABELS, Thresholds(), behind) == Explanation(["person", "theorist"], edges)


@pytest.mark.parametrize(
    ("rule", "thresholds", "kept"),
    [
        ("union", {"theta_s": 0.5}, {"person", "theorist", "scientist"}),
        ("union", {"theta_s": 0.5, "theta_c": 0.3}, {"person", "theorist"}),
        ("union", {"theta_s": 1}, {"person", "theorist"}),
        ("cutoff", {"decision": 0.5}, {"person", "theorist"}),
        ("cutoff", {"decision": 1}, {"person"}),
    ],
)
def test_the_papers_rules_do_not_read_the_calibrated_scores(rule, thresholds, kept):
    (types,) = Decider(thresholds=Thresholds(**thresholds), weights={"readout": -9}, rule=rule).types(EVIDENCE, LABELS)
    assert {found.label for found in types} == kept


def test_fitting_calibrates_overconfident_scores_and_uses_both_kinds_of_reasoning():
    random = np.random.default_rng(0)
    evidence = EVIDENCE[np.zeros(8000, int)]
    evidence.logit[:] = random.normal(0, 3, evidence.logit.shape)
    evidence.marginal[:] = expit(random.normal(0, 2, evidence.logit.shape))
    evidence.activation[:] = random.random(evidence.activation.shape)
    induced = induction(evidence, Thresholds()).sum(0)
    truth = expit(0.3 * evidence.logit + 0.3 * np.log(evidence.marginal / (1 - evidence.marginal)) + 2 * induced - 1)
    records = [Record("", "x", 0, 1, tuple(np.array(LABELS.names)[row])) for row in random.random(truth.shape) < truth]
    decider, _ = DevScores(evidence[:4000], [Example(row, {}, []) for row in records[:4000]], LABELS).fit(Thresholds())
    assert decider.scores(evidence[4000:], LABELS) == pytest.approx(truth[4000:], abs=0.15)
    assert np.abs(decider.scores(evidence[4000:], LABELS) - truth[4000:]).mean() < 0.02
