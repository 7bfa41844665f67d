"""From evidence to types: one calibrated score for each label, and the thresholds that keep or drop it."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from lrn_ray.attributes import Example
from lrn_ray.config import Rule, Section, Thresholds
from lrn_ray.evidence import CUE_KINDS, LEXICAL_KINDS, Evidence
from lrn_ray.labels import LabelSet
from lrn_ray.metrics import macro
from lrn_ray.predictions import EntityType

# Where the weights stay if dev is too small to say better. Any other starts at 0.
_PRIOR_WEIGHTS = {"readout": 0.5, "decoder": 0.5, "context": 0.5, "entity": 0.5}
_PRIOR_STRENGTH = 3.0
# Dividing by this lets the prior hold a product with a logit as firmly as it holds its other factor.
_TYPICAL_LOGIT = 5
_NEWTON_STEPS = 25
_DECISIONS = np.arange(0.1, 0.505, 0.01).round(2)
# For each rule, the threshold that matters most and the values tried for it after an epoch.
_GRIDS = {
    "calibrated": ("decision", _DECISIONS),
    "cutoff": ("decision", _DECISIONS),
    "union": ("theta_s", np.arange(0, 1.01, 0.05).round(2)),
}


class Decider(Section):
    """A logistic regression over what deduction and induction say of each label, fitted on dev, and a rule."""

    thresholds: Thresholds
    weights: dict[str, float]
    rule: Rule = "calibrated"

    def scores(self, evidence: Evidence, labels: LabelSet) -> np.ndarray:
        features = _features(evidence, labels, self.thresholds)
        scores: np.ndarray = expit(sum(weight * features[name] for name, weight in self.weights.items()))
        return scores

    def types(self, evidence: Evidence, labels: LabelSet) -> list[list[EntityType]]:
        """Each mention's types, best first."""
        scores = self.scores(evidence, labels)
        kept = _chosen(self.rule, evidence, self.thresholds, scores)
        return ranked_types(labels.names, evidence.label, scores, kept, self.induced(evidence))

    def induced(self, evidence: Evidence) -> np.ndarray:
        """Labels that the graph activates above θs and that the decoder's chain lacks."""
        return (induction(evidence, self.thresholds).sum(0) > 0) & (evidence.step == 0)


def ranked_types(
    names: Sequence[str], labels: np.ndarray, scores: np.ndarray, kept: np.ndarray, induced: np.ndarray
) -> list[list[EntityType]]:
    """Each row's kept cells, best first. `labels` index `names`."""
    found: list[list[EntityType]] = [[] for _ in scores]
    order = np.argsort(-scores[kept], kind="stable")
    cells = (array[order].tolist() for array in (kept.nonzero()[0], labels[kept], scores[kept], induced[kept]))
    for row, label, score, is_induced in zip(*cells, strict=True):
        found[row].append(EntityType(names[label], round(score, 4), "inductive" if is_induced else "deductive"))
    return found


class DevScores:
    """Cached evidence beside its gold labels. Trying thresholds on it repeats no encoder pass.

    With a teacher's scores in their place, F1 is what those scores expect.
    """

    def __init__(
        self, evidence: Evidence, examples: Sequence[Example], labels: LabelSet, rule: Rule = "calibrated"
    ) -> None:
        self.evidence, self.labels, self.rule = evidence, labels, rule
        gold = [example.targets for example in examples]
        self.gold_sizes = np.array([sum(own.values()) for own in gold])
        self.targets = np.array(
            [[own.get(labels.names[label], 0) for label in row] for row, own in zip(evidence.label, gold, strict=True)],
            np.float32,
        )

    def fit(self, thresholds: Thresholds) -> tuple[Decider, float]:
        """The decider for these thresholds, and its macro F1 on the same rows."""
        decider, scores = self._fit(thresholds)
        return decider, self._f1(thresholds, scores)

    def f1(self, thresholds: Thresholds) -> float:
        """As `fit`, but it fits nothing where the rule does not read the scores."""
        return self.fit(thresholds)[1] if self.rule == "calibrated" else self._f1(thresholds, self.evidence.logit)

    def fit_with_best_decision(self, thresholds: Thresholds) -> tuple[Decider, float]:
        decider, scores = self._fit(thresholds)
        name, grid = _GRIDS[self.rule]
        tried = [thresholds.model_copy(update={name: value}) for value in grid.tolist()]
        best = max(tried, key=lambda thresholds: self._f1(thresholds, scores))
        return decider.model_copy(update={"thresholds": best}), self._f1(best, scores)

    def _f1(self, thresholds: Thresholds, scores: np.ndarray) -> float:
        kept = _chosen(self.rule, self.evidence, thresholds, scores)
        return macro((kept * self.targets).sum(1), kept.sum(1), self.gold_sizes)["f1"]

    def _fit(self, thresholds: Thresholds) -> tuple[Decider, np.ndarray]:
        features = _features(self.evidence, self.labels, thresholds)
        inputs = np.stack([feature.ravel() for feature in features.values()], 1, dtype=np.float32)
        prior = np.array([_PRIOR_WEIGHTS.get(name, 0.0) for name in features])
        weights = _logistic_regression(inputs, self.targets.ravel(), prior)
        decider = Decider(
            thresholds=thresholds, weights=dict(zip(features, weights.tolist(), strict=True)), rule=self.rule
        )
        return decider, expit(inputs @ weights).reshape(self.targets.shape)


def counted_attributes(evidence: Evidence, thresholds: Thresholds) -> np.ndarray:
    """Entity attributes, and context attributes above θc."""
    return evidence.is_entity | (evidence.probability > thresholds.theta_c)


def induction(evidence: Evidence, thresholds: Thresholds, values: np.ndarray | None = None) -> np.ndarray:
    """The paper's equation 12, from context attributes and from entity attributes: [2, mentions, shortlist].

    A label that is not above θs gets zero. `values` replaces the activations in the sum.
    """
    mentions, width = evidence.label.shape
    cells = (evidence.is_entity * mentions + np.arange(mentions)[:, None])[..., None] * width + evidence.edge_target
    counted = counted_attributes(evidence, thresholds)

    def total(by_attribute: np.ndarray) -> np.ndarray:
        by_edge = (by_attribute * counted)[..., None] * evidence.edge_weight
        return np.bincount(cells.ravel(), by_edge.ravel(), 2 * mentions * width).reshape(2, mentions, width)

    scores = total(evidence.activation)
    passing: np.ndarray = (scores if values is None else total(values)) * (scores.sum(0) > thresholds.theta_s)
    return passing


def _features(evidence: Evidence, labels: LabelSet, thresholds: Thresholds) -> dict[str, np.ndarray]:
    readout = np.maximum(evidence.logit, -12)
    marginal = evidence.marginal.clip(1e-4, 1 - 1e-4)
    counts = np.array(labels.counts, dtype=np.float32)[evidence.label]
    probability = expit(readout)
    features = {
        "bias": np.ones_like(readout),
        "readout": readout,
        "readout_probability": probability,
        "decoder": np.log(marginal / (1 - marginal)),
        "decoder_probability": marginal,
        "deduced": evidence.step > 0,
        "count": np.log1p(counts),
        "unseen": counts == 0,
        "expected_size": np.broadcast_to(np.log(probability.sum(1, keepdims=True)), readout.shape),
        "top": np.broadcast_to(readout.max(1, keepdims=True), readout.shape),
    }
    context, entity = induction(evidence, thresholds)
    context_belief, entity_link = induction(evidence, thresholds, np.sqrt(evidence.probability))
    induced = {"context": context, "entity": entity, "context_belief": context_belief, "entity_link": entity_link}
    # Induction is worth most where deduction has had little to learn from.
    scaled = {
        f"{name}*{factor}": values * features[factor]
        for name, values in induced.items()
        for factor in ("count", "unseen", "readout")
    }
    shares = {f"with_{kind}": evidence.association[..., column] for column, kind in enumerate(CUE_KINDS)}
    roots = {f"{name}_root": np.sqrt(values) for name, values in shares.items()}
    rarity = {f"readout*{factor}": readout * features[factor] for factor in ("count", "unseen")}
    lexical = dict(zip(LEXICAL_KINDS, np.moveaxis(evidence.lexical, -1, 0), strict=False))
    lexical |= {f"{name}*readout": values * (readout / _TYPICAL_LOGIT) for name, values in lexical.items()}
    return features | induced | scaled | shares | roots | rarity | lexical


def _chosen(rule: Rule, evidence: Evidence, thresholds: Thresholds, scores: np.ndarray) -> np.ndarray:
    """The labels that the rule keeps. The paper's rules fall back on the network's top label."""
    if rule == "calibrated":
        return by_expected_f1(scores, thresholds.decision)
    if rule == "union":
        kept = (evidence.step > 0) | (induction(evidence, thresholds).sum(0) > 0)
    else:
        kept = expit(evidence.logit) > thresholds.decision
    kept[np.arange(len(kept)), evidence.logit.argmax(1)] |= ~kept.any(1)
    return kept


def by_expected_f1(scores: np.ndarray, decision: float) -> np.ndarray:
    """Labels over their mention's threshold, and always the top one.

    A label raises a set's expected F1 if its score is over half of that F1. So the threshold is `decision` where
    the best set's expected F1 is one half, and moves in proportion to it.
    """
    ranked = -np.sort(-scores, 1)
    expected_f1 = 2 * ranked.cumsum(1) / (np.arange(1, scores.shape[1] + 1) + ranked.sum(1, keepdims=True))
    kept: np.ndarray = scores > 2 * decision * expected_f1.max(1, keepdims=True)
    kept[np.arange(len(scores)), scores.argmax(1)] = True
    return kept


def _logistic_regression(inputs: np.ndarray, targets: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Newton's method with a Gaussian prior on the weights, halving any step that would raise the loss."""

    def loss(weights: np.ndarray) -> float:
        logits = inputs @ weights.astype(np.float32)
        fit = (np.logaddexp(0, logits) - targets * logits).sum(dtype=np.float64)
        return float(fit + _PRIOR_STRENGTH / 2 * np.square(weights - prior).sum())

    weights, current = prior, loss(prior)
    for _ in range(_NEWTON_STEPS):
        scores = expit(inputs @ weights.astype(np.float32))
        gradient = inputs.T @ (scores - targets) + _PRIOR_STRENGTH * (weights - prior)
        hessian = (inputs.T * (scores * (1 - scores))) @ inputs + _PRIOR_STRENGTH * np.eye(len(prior))
        step = np.linalg.solve(hessian, gradient)
        if step @ gradient < 1e-2:
            break
        while (tried := loss(weights - step)) > current and np.abs(step).max() > 1e-6:
            step /= 2
        weights, current = weights - step, tried
    return weights
