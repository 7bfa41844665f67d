"""Why a mention got its types: the order of deduction, and the attributes behind each induced label."""

from dataclasses import dataclass

import numpy as np

from lrn_ray.attributes import Example
from lrn_ray.config import Thresholds
from lrn_ray.decider import counted_attributes
from lrn_ray.evidence import Evidence
from lrn_ray.labels import LabelSet


@dataclass(frozen=True)
class Explanation:
    chain: list[str]
    """The decoder's labels, in the order that it gave them."""
    attributes: dict[str, list[str]]
    """For each label that the graph reached, the active attributes with an edge to it."""


def explain(evidence: Evidence, example: Example, labels: LabelSet, thresholds: Thresholds) -> Explanation:
    """`evidence` is the one row of this example."""
    names, steps = [labels.names[label] for label in evidence.label[0]], evidence.step[0]
    chain = [names[place] for place in np.argsort(steps) if steps[place]]
    words = dict(enumerate(example.context)) | dict(enumerate(example.entity, int(evidence.is_entity[0].argmax())))
    active = counted_attributes(evidence, thresholds)[0] & (evidence.activation[0] > 0)
    attributes: dict[str, list[str]] = {}
    for slot, edge in np.argwhere(active[:, None] & (evidence.edge_weight[0] > 0)):
        behind = attributes.setdefault(names[evidence.edge_target[0, slot, edge]], [])
        if words[slot] not in behind:
            behind.append(words[slot])
    return Explanation(chain, attributes)
