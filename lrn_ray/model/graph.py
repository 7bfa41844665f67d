"""Inductive reasoning: decoder states activate attributes, which pass that on to labels near them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrn_ray.attributes import Example
from lrn_ray.config import GraphConfig
from lrn_ray.labels import LabelSet, phrase
from lrn_ray.model.vectors import WordVectors

MAX_ENTITY_ATTRIBUTES = 6
_SHARPNESS = 6


@dataclass(frozen=True)
class LocalGraphs:
    """Each mention's bipartite graph: its context attributes, then its entity attributes, padded."""

    vectors: Tensor  # [mentions, attributes, size]
    probabilities: Tensor  # [mentions, attributes]; 1 for entity attributes, 0 for padding
    labels: Tensor  # [mentions, attributes, neighbours]
    weights: Tensor  # like `labels`: 0 below `min_cosine`, and 1 for the same word


class AttributeGraph(nn.Module):
    """Edges come from the cosines of fixed word vectors; only the activation of attributes is learned."""

    label_vectors: Tensor

    def __init__(
        self, config: GraphConfig, vectors: WordVectors, labels: LabelSet, state_size: int, context_slots: int
    ) -> None:
        super().__init__()
        self.vectors = vectors
        self.context_slots = context_slots
        self._config = config
        self._labels = labels
        self._is_papers = config.equations == "paper"
        self.register_buffer("label_vectors", torch.zeros(len(labels.names), vectors.size))
        self.state_projection = nn.Linear(state_size, vectors.size)
        self.attribute_projection = nn.Linear(vectors.size, vectors.size, bias=False)
        self.kind = nn.Parameter(torch.zeros(2, vectors.size))
        nn.init.eye_(self.attribute_projection.weight)
        self.requires_grad_(config.enabled)
        self.kind.requires_grad_(config.enabled and not self._is_papers)

    def build(self, examples: Sequence[Example]) -> LocalGraphs:
        """When the graph is switched off, every slot is padding."""
        if self.training and self._config.synthetic_attributes:
            examples = [self._synthetic(example) for example in examples]
        words = {"": 0}
        slots = torch.zeros(len(examples), self.context_slots + MAX_ENTITY_ATTRIBUTES, dtype=torch.long)
        probabilities = torch.zeros(slots.shape)
        for row, example in enumerate(examples if self._config.enabled else ()):
            entity = dict.fromkeys(example.entity[:MAX_ENTITY_ATTRIBUTES], 1.0)
            for first, attributes in ((0, example.context), (self.context_slots, entity)):
                place = (row, slice(first, first + len(attributes)))
                slots[place] = torch.tensor([words.setdefault(word, len(words)) for word in attributes])
                probabilities[place] = torch.tensor(list(attributes.values()))
        device = self.label_vectors.device
        vectors, slots = self.vectors(list(words)).to(device), slots.to(device)
        nearest = (vectors @ self.label_vectors.T).topk(min(self._config.neighbours, len(self.label_vectors)))
        weights = self._edge_weights(nearest.values)
        weights[0] = 0
        return LocalGraphs(vectors[slots], probabilities.to(device), nearest.indices[slots], weights[slots])

    def forward(self, graphs: LocalGraphs, states: Tensor, reached: Tensor) -> Tensor:
        """Each attribute's highest activation over the steps reached (the paper's equation 11)."""
        is_entity = torch.arange(graphs.vectors.shape[1], device=states.device) >= self.context_slots
        kinds = 0 if self._is_papers else self.kind[is_entity.long()]
        attributes = F.normalize(self.attribute_projection(graphs.vectors) + kinds, dim=-1)
        cosines = attributes @ F.normalize(self.state_projection(states), dim=-1).transpose(1, 2)
        # Most real attributes lead to wrong labels, so a ReLU stays alive only with synthetic ones.
        activations = cosines.relu() if self._is_papers else torch.sigmoid(_SHARPNESS * cosines - 1)
        return (activations * reached[:, None]).amax(-1)

    def loss(self, graphs: LocalGraphs, activations: Tensor, gold: Tensor) -> Tensor:
        """For each mention: equation 15 averaged over all labels, or else the squared error of those with an edge."""
        labels = graphs.labels.flatten(1)
        empty = torch.zeros_like(gold, dtype=activations.dtype)
        scores = empty.scatter_add(1, labels, (activations[..., None] * graphs.weights).flatten(1))
        if self._is_papers:
            return torch.where(gold, -scores, scores).mean(1)
        linked = empty.scatter_add(1, labels, graphs.weights.flatten(1)) > 0
        return ((scores - gold.float()).square() * linked).sum(1) / linked.sum(1).clamp(min=1)

    def _edge_weights(self, cosines: Tensor) -> Tensor:
        least = self._config.min_cosine
        return cosines * (cosines >= least) if self._is_papers else ((cosines - least) / (1 - least)).clamp(0, 1)

    def _synthetic(self, example: Example) -> Example:
        """The authors' training attributes: the rarest gold labels, and as many wrong ones."""
        labels = self._labels
        gold = sorted(example.record.labels or (), key=labels.count_by_name.__getitem__)
        right = gold[: min(self._config.synthetic_attributes, self.context_slots // 2)]
        drawn = (labels.names[index] for index in torch.randint(len(labels.names), (len(right),)).tolist())
        words = [phrase(name) for name in (*right, *(name for name in drawn if name not in gold))]
        return replace(example, context=dict.fromkeys(words, 1.0), entity=[])
