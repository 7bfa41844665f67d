"""Deductive reasoning: an LSTM that gives labels one by one, each in the light of those before it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from lrn_ray.config import DecoderConfig
from lrn_ray.labels import LabelSet
from lrn_ray.model.reading import Reading, top

_BARRED = -1e4  # finite, so that the matching and its gradients stay defined


@dataclass(frozen=True)
class Deduction:
    """The decoder's steps. Its choices are the candidates, then EOS."""

    log_probabilities: Tensor  # [mentions, steps, candidates + 1]
    states: Tensor  # [mentions, steps, hidden]

    def reached(self) -> Tensor:
        """Whether greedy decoding gets to each step: EOS was not chosen before it."""
        ends = self.log_probabilities.argmax(-1) == self.log_probabilities.shape[-1] - 1
        return (ends.cumsum(1) - ends.long()) == 0

    def order(self) -> Tensor:
        """The step, from 1, at which greedy decoding gives each candidate; 0 if it does not."""
        choices = self.log_probabilities.argmax(-1)
        steps = torch.arange(1, choices.shape[1] + 1, device=choices.device) * self.reached()
        order = torch.zeros_like(self.log_probabilities[:, 0], dtype=torch.long)
        return order.scatter_reduce(1, choices, steps, "amax")[:, :-1]

    def marginals(self) -> Tensor:
        """Each candidate's chance of being given at some step before EOS."""
        probabilities = self.log_probabilities.exp()
        going = F.pad((1 - probabilities[:, :-1, -1]).cumprod(1), (1, 0), value=1.0)
        return 1 - (1 - going[..., None] * probabilities[..., :-1]).prod(1)

    def set_loss(self, gold: Tensor) -> Tensor:
        """The cross-entropy under the best order of each mention's gold candidates."""
        steps, end = self.log_probabilities.shape[1], self.log_probabilities.shape[2] - 1
        costs = -self.log_probabilities.detach().cpu().numpy()
        targets = torch.full(costs.shape[:2], -1)
        for row, wanted in enumerate(gold.cpu()):
            columns = wanted.nonzero()[:, 0]
            count = min(len(columns), steps)
            _, matched = linear_sum_assignment(costs[row, :count][:, columns.numpy()])
            targets[row, :count] = columns[matched]
            targets[row, count : count + 1] = end
        return self.cross_entropy(targets.to(gold.device))

    def cross_entropy(self, targets: Tensor) -> Tensor:
        """Each mention's mean over its steps. `targets` are candidates, then EOS, then -1."""
        losses = F.nll_loss(self.log_probabilities.transpose(1, 2), targets, ignore_index=-1, reduction="none")
        return losses.sum(1) / (targets >= 0).sum(1)


def listed_order(ranks: Tensor, steps: int) -> Tensor:
    """Targets in the order that the data lists them. `ranks` count each mention's gold candidates from 1."""
    places = ranks[:, None] == torch.arange(1, steps + 1, device=ranks.device)[:, None]
    ends = F.pad(places.any(2), (1, 0), value=True)[:, :-1]
    return torch.where(places.any(2), places.int().argmax(2), torch.where(ends, ranks.shape[1], -1))


class Attention(nn.Module):
    """Additive attention (the paper's equations 1 to 6). Keys are projected once, by the caller."""

    def __init__(self, query_size: int, value_size: int) -> None:
        super().__init__()
        self.query = nn.Linear(query_size, query_size, bias=False)
        self.key = nn.Linear(value_size, query_size)
        self.energy = nn.Linear(query_size, 1, bias=False)

    def forward(self, state: Tensor, keys: Tensor, values: Tensor, real: Tensor | None = None) -> Tensor:
        energies = self.energy(torch.tanh(self.query(state)[:, None] + keys))[..., 0]
        if real is not None:
            energies = energies.masked_fill(~real, -torch.inf)
        return (energies.softmax(-1)[:, None] @ values)[:, 0]


class Decoder(nn.Module):
    """The recurrence. Subclasses say how a step's state scores the candidates."""

    def __init__(self, config: DecoderConfig, encoder_size: int, embed: nn.Module) -> None:
        super().__init__()
        size = config.hidden_size
        self.normalize = nn.LayerNorm(encoder_size, elementwise_affine=False)
        self.start = nn.Linear(encoder_size, size)
        self.first_input = nn.Parameter(torch.zeros(config.label_embedding_size))
        self.embed = embed
        self.cell = nn.LSTMCell(config.label_embedding_size, size)
        self.context = Attention(size, encoder_size) if config.contextual_attention else None
        self.premise = Attention(size, size) if config.premise_attention else None
        self.dropout = nn.Dropout(config.dropout)

    def _unroll(
        self, reading: Reading, embeddings: Tensor, score: Callable[[Tensor], Tensor], steps: int, bar: Tensor | None
    ) -> Deduction:
        """`score` takes equation 8's m. No label repeats: each step bars its own choice, or its column of `bar`."""
        summary, tokens = self.normalize(reading.summary), self.normalize(reading.tokens)
        token_keys = self.context and self.context.key(tokens)
        state = torch.tanh(self.start(summary))
        memory = torch.zeros_like(state)
        previous = self.first_input.expand(len(state), -1)
        states, state_keys, outputs = [state], [], []
        choices = torch.arange(embeddings.shape[-2] + 1, device=state.device)
        given = torch.zeros(len(state), len(choices), dtype=torch.bool, device=state.device)
        for step in range(steps):
            state, memory = self.cell(previous, (state, memory))
            context = self.context(state, token_keys, tokens, reading.real) if self.context else 0
            premise = 0
            if self.premise:
                state_keys.append(self.premise.key(states[-1]))
                premise = self.premise(state, torch.stack(state_keys, 1), torch.stack(states, 1))
            scores = score(self.dropout(torch.cat([context + summary, premise + state], -1)))
            output = scores.masked_fill(given, _BARRED).log_softmax(-1)
            # No teacher forcing: the next input is the expected label.
            previous = (output[:, None, :-1].exp() @ embeddings)[:, 0]
            chosen = output.argmax(-1) if bar is None else bar[:, step]
            given = given | ((choices == chosen[:, None]) & (choices < len(choices) - 1))
            states.append(state)
            outputs.append(output)
        return Deduction(torch.stack(outputs, 1), torch.stack(states[1:], 1))


class CorrectingDecoder(Decoder):
    """Corrects the read-out's logits for its top labels at each step. The correction starts at zero."""

    def __init__(self, config: DecoderConfig, encoder_size: int) -> None:
        super().__init__(config, encoder_size, nn.Linear(encoder_size, config.label_embedding_size))
        self.mix = nn.Linear(encoder_size + config.hidden_size, config.hidden_size)
        self.correction = nn.Linear(config.hidden_size, encoder_size)
        self.end = nn.Linear(config.hidden_size, 1)
        self._candidates = config.candidates
        for parameter in (*self.correction.parameters(), *self.end.parameters()):
            nn.init.zeros_(parameter)

    def candidates(self, logits: Tensor) -> Tensor:
        return top(logits, self._candidates)

    def forward(self, reading: Reading, candidates: Tensor, steps: int, bar: Tensor | None = None) -> Deduction:
        logits = reading.logits.gather(1, candidates)
        vectors = F.normalize(F.embedding(candidates, reading.label_vectors), dim=-1)

        def score(joined: Tensor) -> Tensor:
            mixed = torch.tanh(self.mix(joined))
            return torch.cat([logits + (vectors @ self.correction(mixed)[..., None])[..., 0], self.end(mixed)], -1)

        return self._unroll(reading, self.embed(self.normalize(vectors)), score, steps, bar)


class ClassifyingDecoder(Decoder):
    """The paper's: an embedding and an output row for each label. Those unseen in training could learn neither."""

    seen: Tensor

    def __init__(self, config: DecoderConfig, encoder_size: int, labels: LabelSet) -> None:
        counts = torch.tensor(labels.counts)
        seen = counts.nonzero()[:, 0]
        super().__init__(config, encoder_size, nn.Embedding(len(seen), config.label_embedding_size))
        self.register_buffer("seen", seen, persistent=False)
        self.output = nn.Linear(encoder_size + config.hidden_size, len(seen) + 1)
        nn.init.zeros_(self.output.weight)
        # Each label starts at its share of the training labels, and EOS as the commonest.
        self.output.bias.data = torch.cat([counts[seen], counts.max()[None]]).log()

    def candidates(self, logits: Tensor) -> Tensor:
        return self.seen.expand(len(logits), -1)

    def forward(self, reading: Reading, candidates: Tensor, steps: int, bar: Tensor | None = None) -> Deduction:
        return self._unroll(reading, self.embed(torch.arange(len(self.seen)).to(self.seen)), self.output, steps, bar)
