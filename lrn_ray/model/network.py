"""The one model class: encoder, read-out, deductive decoder and inductive graph."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import expit
from torch import Tensor, nn

from lrn_ray.attributes import Example
from lrn_ray.config import AttributeConfig, ModelConfig
from lrn_ray.evidence import Evidence
from lrn_ray.labels import LabelSet
from lrn_ray.masked_lm import MaskedLM, Packed, batches_by_length
from lrn_ray.model.associations import Associations
from lrn_ray.model.decoder import Decoder, Deduction
from lrn_ray.model.graph import AttributeGraph, graph_loss
from lrn_ray.model.readout import Readout
from lrn_ray.model.vectors import WordVectors, fetch_vectors
from lrn_ray.templates import Prompt

# A mention has about five labels, so this weighs the summed BCE like one softmax term.
_BCE_DIVISOR = 5
# Labels that the read-out is sure to get onto a mention's shortlist, beside the deduced and the linked ones.
_SHORTLIST_MARGIN = 12


class LabelReasoningNetwork(nn.Module):
    """Calling it gives training losses; `score` gives evidence for `Decider`."""

    def __init__(
        self,
        config: ModelConfig,
        attributes: AttributeConfig,
        labels: LabelSet,
        encoder: MaskedLM,
        vectors: WordVectors,
        associations: Associations,
    ) -> None:
        super().__init__()
        self.config, self.attributes, self.labels = config, attributes, labels
        self.encoder, self.associations = encoder, associations
        self.encoder_dtype = torch.float32
        self._writer = encoder.prompt_writer(config.max_tokens)
        self.readout = Readout(encoder, self._writer, labels, vectors.size)
        self.decoder = Decoder(config.decoder, encoder.hidden_size)
        self.graph = AttributeGraph(config.graph, vectors, labels, config.decoder.hidden_size, attributes.top_k)

    @classmethod
    def untrained(
        cls, config: ModelConfig, attributes: AttributeConfig, labels: LabelSet, training: Iterable[Example]
    ) -> "LabelReasoningNetwork":
        encoder = MaskedLM(config.encoder, config.revision)
        vectors = fetch_vectors(config.graph)
        network = cls(config, attributes, labels, encoder, vectors, Associations.count(training, labels))
        network.graph.label_vectors = vectors(labels.phrases)
        network.readout.fit_bridge(encoder, vectors)
        return network

    @property
    def device(self) -> torch.device:
        return self.readout.bias.device

    def freeze(self, dtype: torch.dtype) -> None:
        """Prepare for inference alone: hold the encoder's matrices in the format that they are multiplied in."""
        self.encoder_dtype = dtype
        self.requires_grad_(False).eval()
        for module in self.encoder.layers.modules():
            if isinstance(module, nn.Linear):
                module.to(dtype)

    def forward(self, examples: Sequence[Example]) -> Tensor:
        """Each mention's loss. None depends on the rest of the batch, so workers can split a batch freely."""
        gold = self._gold(examples)
        sizes = gold.sum(1)
        packed, tokens, summary = self._encode(self._prompts(examples))
        vectors = self._label_vectors()
        logits = self.readout(summary, vectors, gold)
        loss = F.binary_cross_entropy_with_logits(logits, gold.float(), reduction="none").sum(1) / _BCE_DIVISOR
        loss = loss - (logits.log_softmax(1) * gold).sum(1) / sizes.clamp(min=1)

        steps = min(int(sizes.max()) + 1, self.config.decoder.max_steps)
        candidates = self._top(logits + 1e4 * gold, self.config.decoder.candidates)
        deduction = self._deduce(packed, tokens, summary, logits, vectors, candidates, steps)
        loss = loss + deduction.set_loss(gold.gather(1, candidates))

        graphs = self.graph.build(examples)
        activations = self.graph(graphs, deduction.states, torch.arange(steps, device=self.device) <= sizes[:, None])
        return loss + self.config.graph.loss_weight * graph_loss(graphs, activations, gold)

    @torch.no_grad()
    def centre(self, examples: Sequence[Example]) -> None:
        """Start the read-out at the right level for this encoder and label set."""
        _, _, summary = self._encode(self._prompts(examples))
        size = float(self._gold(examples).sum(1).float().mean())
        self.readout.centre(self.readout(summary, self._label_vectors()), size)

    @torch.no_grad()
    def score(self, examples: Sequence[Example]) -> Evidence:
        """Evidence for one or more mentions, in their order."""
        prompts = self._prompts(examples)
        vectors = self._label_vectors()
        batches = list(batches_by_length(prompts, self.device))
        # Autocast keeps its bf16 copies of the weights until its outermost block ends.
        with torch.autocast(self.device.type, enabled=False):
            parts = [self._score([examples[i] for i in rows], [prompts[i] for i in rows], vectors) for rows in batches]
        return Evidence.concatenate(parts)[np.argsort(np.concatenate(batches))]

    def _score(self, examples: Sequence[Example], prompts: Sequence[Prompt], vectors: Tensor) -> Evidence:
        packed, tokens, summary = self._encode(prompts)
        logits = self.readout(summary, vectors)
        steps = self.config.decoder.max_steps
        candidates = self._top(logits, self.config.decoder.candidates)
        deduction = self._deduce(packed, tokens, summary, logits, vectors, candidates, steps)
        marginals = torch.zeros_like(logits).scatter(1, candidates, deduction.marginals())
        order = torch.zeros_like(logits, dtype=torch.long).scatter(1, candidates, deduction.order())

        graphs = self.graph.build(examples)
        activations = self.graph(graphs, deduction.states, deduction.reached())
        targets = graphs.labels.flatten(1)
        linked = torch.zeros_like(logits).scatter_add(1, targets, graphs.weights.flatten(1)) > 0

        shortlist = self._top(logits + 1e3 * (linked | (order > 0)), targets.shape[1] + steps + _SHORTLIST_MARGIN)
        places = torch.arange(shortlist.shape[1], device=self.device).expand_as(shortlist)
        arrays = {
            "label": shortlist.int(),
            "logit": logits.gather(1, shortlist),
            "marginal": marginals.gather(1, shortlist),
            "step": order.gather(1, shortlist).short(),
            "probability": graphs.probabilities,
            "activation": activations,
            "is_entity": (torch.arange(activations.shape[1]) >= self.graph.context_slots).expand_as(activations),
            "edge_target": torch.zeros_like(order)
            .scatter(1, shortlist, places)
            .gather(1, targets)
            .view_as(graphs.labels)
            .int(),
            "edge_weight": graphs.weights,
        }
        found = {name: array.cpu().numpy() for name, array in arrays.items()}
        return Evidence(**found, association=self.associations(examples, found["label"], expit(found["logit"])))

    def _label_vectors(self) -> Tensor:
        return self.readout.label_vectors(self.graph.label_vectors)

    def _prompts(self, examples: Sequence[Example]) -> list[Prompt]:
        return self._writer.write(self.config.prompt, [example.record for example in examples])

    def _encode(self, prompts: Sequence[Prompt]) -> tuple[Packed, Tensor, Tensor]:
        """Token states and each mention's summary g. What follows the encoder is small, and stays in fp32."""
        packed = Packed.of(prompts, self.device)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.encoder_dtype == torch.bfloat16):
            tokens = self.encoder(packed).float()
        return packed, tokens, self.encoder.transform(tokens[packed.focus])

    def _deduce(
        self,
        packed: Packed,
        tokens: Tensor,
        summary: Tensor,
        logits: Tensor,
        vectors: Tensor,
        candidates: Tensor,
        steps: int,
    ) -> Deduction:
        deduction: Deduction = self.decoder(
            summary,
            packed.spread(tokens),
            packed.real,
            logits.gather(1, candidates),
            F.embedding(candidates, vectors),
            steps,
        )
        return deduction

    def _gold(self, examples: Sequence[Example]) -> Tensor:
        gold = torch.zeros(len(examples), len(self.labels.names), dtype=torch.bool)
        for row, example in enumerate(examples):
            gold[row, [self.labels.index[label] for label in example.record.labels or ()]] = True
        return gold.to(self.device)

    @staticmethod
    def _top(scores: Tensor, count: int) -> Tensor:
        return scores.detach().topk(min(count, scores.shape[1])).indices
