"""The one model class: encoder, read-out, deductive decoder and inductive graph."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn

from lrn_ray.attributes import Example
from lrn_ray.chunks import chunks
from lrn_ray.config import AttributeConfig, ModelConfig, Precision
from lrn_ray.evidence import Evidence, without_reasoning
from lrn_ray.int8 import calibrated
from lrn_ray.labels import LabelSet
from lrn_ray.masked_lm import Encoder, MaskedLM
from lrn_ray.model.associations import Associations
from lrn_ray.model.decoder import ClassifyingDecoder, CorrectingDecoder, listed_order
from lrn_ray.model.graph import AttributeGraph
from lrn_ray.model.lexicon import Lexicon, is_in_text
from lrn_ray.model.reading import Reading, top
from lrn_ray.model.readout import Classifier, Readout, centring_shift, spelling
from lrn_ray.model.vectors import WordVectors, fetch_vectors
from lrn_ray.packing import Packed, batches_by_length
from lrn_ray.records import as_record, parse_row
from lrn_ray.templates import Prompt

# Labels that the read-out is sure to get onto a mention's shortlist, beside the deduced and the linked ones.
_SHORTLIST_MARGIN = 12
# A read-out on its own takes this many mentions at once, and lists this many labels for each.
_READOUT_ROWS = 256
_READOUT_SHORTLIST = 40


def encoder_class(config: ModelConfig) -> type[Encoder]:
    return Encoder if config.readout == "vectors" else MaskedLM


class LabelReasoningNetwork(nn.Module):
    """Calling it gives training losses; `score` gives evidence for `Decider`. The settings say which parts it has."""

    def __init__(
        self,
        config: ModelConfig,
        attributes: AttributeConfig,
        labels: LabelSet,
        encoder: Encoder,
        vectors: WordVectors,
        associations: Associations,
    ) -> None:
        super().__init__()
        self.config, self.attributes, self.labels = config, attributes, labels
        self.encoder, self.associations = encoder, associations
        self._writer = encoder.prompt_writer(config.max_tokens)
        self._frozen_label_vectors: Tensor | None = None
        self.readout: Readout | Classifier | None = None
        if config.readout in ("names", "vectors"):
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
        parts: tuple[Encoder, WordVectors] | None = None,
    ) -> "LabelReasoningNetwork":
        """`parts` are an encoder and word vectors to use in place of the pretrained ones."""
        encoder, vectors = parts or (
            encoder_class(config)(config.encoder, config.revision),
            fetch_vectors(config.graph),
        )
        associations = Associations.count(training if config.associations else (), labels)
        network = cls(config, attributes, labels, encoder, vectors, associations)
        network.graph.label_vectors = vectors(labels.phrases)
        if isinstance(network.readout, Readout):
            network.readout.fit_bridge(encoder, vectors)
        return network

    @property
    def device(self) -> torch.device:
        return self.graph.label_vectors.device

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(self.labels)

    def freeze(self, precision: Precision) -> None:
        """Prepare for inference alone. A sentence encoder is chosen for its speed, so it may run in int8."""
        encoder = self.encoder
        encoder.freeze(precision)
        if self.config.readout == "vectors" and encoder.suits_int8(precision) and calibrated.fits(encoder.net.config):
            sample = [as_record(parse_row({"text": text}, "", "")) for text in calibrated.SAMPLE]
            prompts = self._writer.write(self.config.prompt, sample)
            calibrated.quantize(encoder.layers, lambda: encoder.focus_states(prompts, self.config.narrow_from))
        self.requires_grad_(False).eval()
        self._frozen_label_vectors = self._label_vectors()

    def forward(self, examples: Sequence[Example]) -> Tensor:
        """Each mention's loss. None depends on the rest of the batch, so workers can split a batch freely."""
        targets = self._by_label([example.targets for example in examples])
        gold = targets == 1
        reading = self._read(self._prompts(examples), self._label_vectors(), gold)
        loss = self.readout.loss(reading.logits, targets) if self.readout else torch.zeros((), device=self.device)
        if self.decoder is None:
            return loss

        sizes = gold.sum(1)
        steps = min(int(sizes.max()) + 1, self.config.decoder.max_steps)
        candidates = self.decoder.candidates(reading.logits + 1e4 * gold)
        if self.config.decoder.loss == "set":
            deduction = self.decoder(reading, candidates, steps)
            loss = loss + deduction.set_loss(gold.gather(1, candidates))
        else:
            ranks = self._by_label([dict(zip(example.targets, count(1))) for example in examples])
            listed = listed_order(ranks.gather(1, candidates), steps)
            deduction = self.decoder(reading, candidates, steps, listed)
            loss = loss + deduction.cross_entropy(listed)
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
            size = sum(sum(example.targets.values()) for example in examples) / len(examples)
            self.readout.bias.add_(centring_shift(logits, size))

    def score(self, examples: Sequence[Example]) -> Evidence:
        """Evidence for one or more mentions, in their order."""
        return self.score_with_summaries(examples)[0]

    @torch.no_grad()
    def score_with_summaries(self, examples: Sequence[Example]) -> tuple[Evidence, Tensor]:
        prompts = self._prompts(examples)
        vectors = self._label_vectors()
        lengths = [len(prompt.ids) for prompt in prompts]
        batches = list(
            batches_by_length(lengths, self.device, self.encoder.hidden_size)
            if self.decoder
            else chunks(np.lexsort((lengths, [prompt.is_bare for prompt in prompts])).tolist(), _READOUT_ROWS)
        )
        parts, summaries = [], []
        # Autocast keeps its bf16 copies of the weights until its outermost block ends.
        with torch.autocast(self.device.type, enabled=False):
            for rows in batches:
                reading = self._read([prompts[row] for row in rows], vectors)
                parts.append(self._evidence([examples[row] for row in rows], reading))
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

    def _evidence(self, examples: Sequence[Example], reading: Reading) -> Evidence:
        if self.decoder:
            found = {name: array.cpu().numpy() for name, array in self._reason(examples, reading, self.decoder).items()}
        else:
            best = reading.logits.topk(min(_READOUT_SHORTLIST, reading.logits.shape[1]))
            found = without_reasoning(best.indices.int().cpu().numpy(), best.values.cpu().numpy())
        beliefs = examples, found["label"], expit(found["logit"])
        if self.config.associations:
            lexical = self._lexicon(*beliefs)
        else:
            lexical = is_in_text(examples, found["label"], self.labels)[..., None]
        return Evidence(**found, association=self.associations(*beliefs), lexical=lexical)

    def _reason(
        self, examples: Sequence[Example], reading: Reading, decoder: CorrectingDecoder | ClassifyingDecoder
    ) -> dict[str, Tensor]:
        logits, steps = reading.logits, self.config.decoder.max_steps
        graphs, candidates = self.graph.build(examples), decoder.candidates(logits)
        deduction = decoder(reading, candidates, steps)
        marginals = torch.zeros_like(logits).scatter_(1, candidates, deduction.marginals())
        order = torch.zeros_like(logits, dtype=torch.long).scatter_(1, candidates, deduction.order())
        activations = self.graph(graphs, deduction.states, deduction.reached())
        if self.readout is None:
            logits = marginals.logit(1e-6)
        targets = graphs.labels.flatten(1)
        linked = torch.zeros_like(logits).scatter_add(1, targets, graphs.weights.flatten(1)) > 0

        shortlist = top(logits + 1e3 * (linked | (order > 0)), targets.shape[1] + steps + _SHORTLIST_MARGIN)
        places = torch.arange(shortlist.shape[1], device=self.device).expand_as(shortlist)
        return {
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

    def _label_vectors(self) -> Tensor:
        if self._frozen_label_vectors is not None:
            return self._frozen_label_vectors
        return self.readout.label_vectors(self.graph.label_vectors) if self.readout else self.graph.label_vectors

    def _prompts(self, examples: Sequence[Example]) -> list[Prompt]:
        return self._writer.write(self.config.prompt, [example.record for example in examples])

    def _read(self, prompts: Sequence[Prompt], label_vectors: Tensor, gold: Tensor | None = None) -> Reading:
        """What follows the encoder is small, and stays in fp32. Without a read-out, the logits are zero."""
        tokens = real = torch.empty(0)
        if self.decoder:
            packed = Packed.of(prompts, self.device)
            states = self.encoder(packed).float()
            focus, tokens, real = states[packed.focus], packed.spread(states), packed.real
        else:
            focus = self.encoder.focus_states(prompts, self.config.narrow_from).float()
        summary = self.encoder.transform(focus) if self.config.has_mask else focus
        if self.readout is None:
            return Reading(summary, tokens, real, summary.new_zeros(len(summary), len(label_vectors)), label_vectors)
        # Beside a small encoder, the read-out's one product is not small.
        is_rounded = self.config.readout == "vectors" and self.encoder.dtype == torch.bfloat16
        with torch.autocast(self.device.type, torch.bfloat16, enabled=is_rounded):
            logits = self.readout(summary, label_vectors, gold).float()
        return Reading(summary, tokens, real, logits, label_vectors)

    def _by_label(self, rows: Sequence[Mapping[str, float]]) -> Tensor:
        """[mentions, labels], with 0 for a label that a row lacks."""
        table = np.zeros((len(rows), len(self.labels.names)), np.float32)
        for row, values in enumerate(rows):
            table[row, [self.labels.index[label] for label in values]] = list(values.values())
        return torch.from_numpy(table).to(self.device)
