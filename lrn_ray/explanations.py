"""Why a mention got its types: the order of deduction, and the attributes and edges behind them."""

from collections.abc import Mapping

import numpy as np

from lrn_ray.attributes import Example
from lrn_ray.config import Thresholds
from lrn_ray.decider import counted_attributes, induction
from lrn_ray.evidence import Evidence
from lrn_ray.labels import LabelSet
from lrn_ray.predictions import Edge, Explanation


def explain(
    evidence: Evidence, example: Example, labels: LabelSet, thresholds: Thresholds, behind: Mapping[str, str]
) -> Explanation:
    """`evidence` is the one row of this example. `behind` maps each predicted type to the model's label behind it."""
    names, steps = [labels.names[label] for label in evidence.label[0]], evidence.step[0]
    chain = [names[place] for place in np.argsort(steps) if steps[place]]
    words = dict(enumerate(example.context)) | dict(enumerate(example.entity, int(evidence.is_entity[0].argmax())))
    active = counted_attributes(evidence, thresholds)[0] & (evidence.activation[0] > 0)
    induced = induction(evidence, thresholds).sum(0)[0] > 0
    targets, weights = evidence.edge_target[0], evidence.edge_weight[0]
    edges = [
        Edge(
            words[slot],
            "entity" if evidence.is_entity[0, slot] else "context",
            predicted,
            round(float(evidence.activation[0, slot]), 4),
            round(float(weights[slot, edge]), 4),
        )
        for slot, edge in np.argwhere(active[:, None] & (weights > 0) & induced[targets])
        for predicted, label in behind.items()
        if label == names[targets[slot, edge]]
    ]
    return Explanation(chain, sorted(edges, key=lambda edge: -edge.activation * edge.weight))
