"""The one model class: encoder, read-out, deductive decoder and inductive graph."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn

from lrn_ray.attributes import Example
from lrn_ray.config import AttributeConfig, ModelConfig
from lrn_ray.evidence import Evidence
from lrn_ray.labels import LabelSet
from lrn_ray.masked_lm import MaskedLM, Packed, batches_by_length
from lrn_ray.model.associations import Associations
from lrn_ray.model.decoder import ClassifyingDecoder, CorrectingDecoder, listed_order
from lrn_ray.model.graph import AttributeGraph
from lrn_ray.model.reading import Reading, top
from lrn_ray.model.readout import Classifier, Readout, centring_shift, spelling
from lrn_ray.model.vectors import WordVectors, fetch_vectors
from lrn_ray.templates import Prompt

# Labels that the read-out is sure to get onto a mention's shortlist, beside the deduced and the linked ones.
_SHORTLIST_MARGIN = 12


class LabelReasoningNetwork(nn.Module):
    """Calling it gives training losses; `score` gives evidence for `Decider`. The settings say which parts it has."""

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
        self._frozen_label_vectors: Tensor | None = None
        self.readout: Readout | Classifier | None = None
        if config.readout == "names":
            self.readout = Readout(encoder, self._writer, labels, vectors.size)
        elif config.readout == "linear":
            self.readout = Classifier(encoder, labels)
        self.decoder: CorrectingDecoder | ClassifyingDecoder | None = None
        if self.readout is None:
            self.decoder = ClassifyingDecoder(config.decoder, encoder.hidden_size, labels)
        elif config.decoder.enabled:
            self.decoder = CorrectingDecoder(config.decoder, encoder.hidden_size)
        self.graph = AttributeGraph(config.graph, vectors, labels, config.decoder.hidden_size, attributes.top_k)

    @classmethod
    def untrained(
        cls,
        config: ModelConfig,
        attributes: AttributeConfig,
        labels: LabelSet,
        training: Iterable[Example],
        parts: tuple[MaskedLM, WordVectors] | None = None,
    ) -> "LabelReasoningNetwork":
        """`parts` are an encoder and word vectors to use in place of the pretrained ones."""
        encoder, vectors = parts or (MaskedLM(config.encoder, config.revision), fetch_vectors(config.graph))
        network = cls(config, attributes, labels, encoder, vectors, Associations.count(training, labels))
        network.graph.label_vectors = vectors(labels.phrases)
        if isinstance(network.readout, Readout):
            network.readout.fit_bridge(encoder, vectors)
        return network

    @property
    def device(self) -> torch.device:
        return self.graph.label_vectors.device

    def freeze(self, dtype: torch.dtype) -> None:
        """Prepare for inference alone: hold the encoder's matrices in the format that they are multiplied in."""
        self.encoder_dtype = dtype
        self.requires_grad_(False).eval()
        self._frozen_label_vectors = self._label_vectors()
        for module in self.encoder.layers.modules():
            if isinstance(module, nn.Linear):
                module.to(dtype)

    def forward(self, examples: Sequence[Example]) -> Tensor:
        """Each mention's loss. None depends on the rest of the batch, so workers can split a batch freely."""
        ranks = self._gold_ranks(examples)
        gold = ranks > 0
        reading = self._read(self._prompts(examples), self._label_vectors(), gold)
        loss = self.readout.loss(reading.logits, gold) if self.readout else torch.zeros((), device=self.device)
        if self.decoder is None:
            return loss

        sizes = gold.sum(1)
        steps = min(int(sizes.max()) + 1, self.config.decoder.max_steps)
        candidates = self.decoder.candidates(reading.logits + 1e4 * gold)
        if self.config.decoder.loss == "set":
            deduction = self.decoder(reading, candidates, steps)
            loss = loss + deduction.set_loss(gold.gather(1, candidates))
        else:
            targets = listed_order(ranks.gather(1, candidates), steps)
            deduction = self.decoder(reading, candidates, steps, targets)
            loss = loss + deduction.cross_entropy(targets)
        if not self.config.graph.enabled:
            return loss

        graphs = self.graph.build(examples)
        activations = self.graph(graphs, deduction.states, torch.arange(steps, device=self.device) <= sizes[:, None])
        return loss + self.config.graph.loss_weight * self.graph.loss(graphs, activations, gold)

    @torch.no_grad()
    def centre(self, examples: Sequence[Example]) -> None:
        """Start the read-out at the right level for this encoder and label set."""
        if self.readout:
            logits = self._read(self._prompts(examples), self._label_vectors()).logits
            self.readout.bias.add_(centring_shift(logits, float((self._gold_ranks(examples) > 0).sum() / len(logits))))

    def score(self, examples: Sequence[Example]) -> Evidence:
        """Evidence for one or more mentions, in their order."""
        return self.score_with_summaries(examples)[0]

    @torch.no_grad()
    def score_with_summaries(self, examples: Sequence[Example]) -> tuple[Evidence, Tensor]:
        prompts = self._prompts(examples)
        vectors = self._label_vectors()
        batches = list(batches_by_length([len(prompt.ids) for prompt in prompts], self.device))
        parts, summaries = [], []
        # Autocast keeps its bf16 copies of the weights until its outermost block ends.
        with torch.autocast(self.device.type, enabled=False):
            for rows in batches:
                reading = self._read([prompts[row] for row in rows], vectors)
                parts.append(self._reason([examples[row] for row in rows], reading))
                summaries.append(reading.summary)
        order = np.argsort(np.concatenate(batches))
        return Evidence.concatenate(parts)[order], torch.cat(summaries)[order]

    def readout_rows(self, phrases: Sequence[str], word_vectors: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Weights and biases that give these phrases' logits from a summary. `known` has their labels, or -1."""
        weight = torch.zeros(len(phrases), self.encoder.hidden_size, device=self.device)
        bias = torch.full((len(phrases),), -torch.inf, device=self.device)
        if isinstance(self.readout, Readout):
            weight, bias = self.readout.rows_by_name(*spelling(self.encoder, self._writer, phrases), word_vectors)
        if self.readout:
            weight[known >= 0], bias[known >= 0] = (
                part[known[known >= 0]] for part in self.readout.rows(self._label_vectors())
            )
        return weight, bias

    def _reason(self, examples: Sequence[Example], reading: Reading) -> Evidence:
        logits, steps = reading.logits, self.config.decoder.max_steps
        graphs = self.graph.build(examples)
        marginals, order = torch.zeros_like(logits), torch.zeros_like(logits, dtype=torch.long)
        activations = torch.zeros_like(graphs.probabilities)
        if self.decoder:
            candidates = self.decoder.candidates(logits)
            deduction = self.decoder(reading, candidates, steps)
            marginals.scatter_(1, candidates, deduction.marginals())
            order.scatter_(1, candidates, deduction.order())
            activations = self.graph(graphs, deduction.states, deduction.reached())
        if self.readout is None:
            logits = marginals.logit(1e-6)
        targets = graphs.labels.flatten(1)
        linked = torch.zeros_like(logits).scatter_add(1, targets, graphs.weights.flatten(1)) > 0

        shortlist = top(logits + 1e3 * (linked | (order > 0)), targets.shape[1] + steps + _SHORTLIST_MARGIN)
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
        if self._frozen_label_vectors is not None:
            return self._frozen_label_vectors
        return self.readout.label_vectors(self.graph.label_vectors) if self.readout else self.graph.label_vectors

    def _prompts(self, examples: Sequence[Example]) -> list[Prompt]:
        return self._writer.write(self.config.prompt, [example.record for example in examples])

    def _read(self, prompts: Sequence[Prompt], label_vectors: Tensor, gold: Tensor | None = None) -> Reading:
        """What follows the encoder is small, and stays in fp32. Without a read-out, the logits are zero."""
        packed = Packed.of(prompts, self.device)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.encoder_dtype == torch.bfloat16):
            tokens = self.encoder(packed).float()
        summary = self.encoder.transform(tokens[packed.focus]) if self.config.has_mask else tokens[packed.focus]
        logits = (
            self.readout(summary, label_vectors, gold)
            if self.readout
            else summary.new_zeros(len(summary), len(label_vectors))
        )
        return Reading(summary, packed.spread(tokens), packed.real, logits, label_vectors)

    def _gold_ranks(self, examples: Sequence[Example]) -> Tensor:
        """[mentions, labels]: each gold label's place in its record, from 1, and 0 for the rest."""
        ranks = torch.zeros(len(examples), len(self.labels.names), dtype=torch.long)
        for row, example in enumerate(examples):
            columns = [self.labels.index[label] for label in example.record.labels or ()]
            ranks[row, columns] = torch.arange(1, len(columns) + 1)
        return ranks.to(self.device)
