"""Deductive reasoning: an LSTM that gives labels one by one, each in the light of those before it."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from lrn_ray.config import DecoderConfig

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
        """Each mention's mean cross-entropy under the best order of its gold candidates, then EOS."""
        steps, end = self.log_probabilities.shape[1], self.log_probabilities.shape[2] - 1
        costs = -self.log_probabilities.detach().cpu().numpy()
        targets = torch.full(costs.shape[:2], -1)
        for row, wanted in enumerate(gold.cpu()):
            columns = wanted.nonzero()[:, 0]
            count = min(len(columns), steps)
            _, matched = linear_sum_assignment(costs[row, :count][:, columns.numpy()])
            targets[row, :count] = columns[matched]
            targets[row, count : count + 1] = end
        targets = targets.to(gold.device)
        losses = F.nll_loss(self.log_probabilities.transpose(1, 2), targets, ignore_index=-1, reduction="none")
        return losses.sum(1) / (targets >= 0).sum(1)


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
    """Corrects the read-out's logits at each step. The correction starts at zero."""

    def __init__(self, config: DecoderConfig, encoder_size: int) -> None:
        super().__init__()
        size = config.hidden_size
        self.normalize = nn.LayerNorm(encoder_size, elementwise_affine=False)
        self.start = nn.Linear(encoder_size, size)
        self.first_input = nn.Parameter(torch.zeros(config.label_embedding_size))
        self.embed = nn.Linear(encoder_size, config.label_embedding_size)
        self.cell = nn.LSTMCell(config.label_embedding_size, size)
        self.context = Attention(size, encoder_size)
        self.premise = Attention(size, size)
        self.dropout = nn.Dropout(config.dropout)
        self.mix = nn.Linear(encoder_size + size, size)
        self.correction = nn.Linear(size, encoder_size)
        self.end = nn.Linear(size, 1)
        for parameter in (*self.correction.parameters(), *self.end.parameters()):
            nn.init.zeros_(parameter)

    def forward(
        self, summary: Tensor, tokens: Tensor, real: Tensor, logits: Tensor, vectors: Tensor, steps: int
    ) -> Deduction:
        """Decode over candidates, given their read-out `logits` and `vectors`."""
        summary, tokens = self.normalize(summary), self.normalize(tokens)
        vectors = F.normalize(vectors, dim=-1)
        token_keys, embeddings = self.context.key(tokens), self.embed(self.normalize(vectors))
        state = torch.tanh(self.start(summary))
        memory = torch.zeros_like(state)
        previous = self.first_input.expand(len(state), -1)
        states, state_keys, outputs = [state], [self.premise.key(state)], []
        given = torch.zeros_like(logits, dtype=torch.bool)
        for _ in range(steps):
            state, memory = self.cell(previous, (state, memory))
            context = self.context(state, token_keys, tokens, real)
            premise = self.premise(state, torch.stack(state_keys, 1), torch.stack(states, 1))
            mixed = torch.tanh(self.mix(self.dropout(torch.cat([context + summary, premise + state], -1))))
            scores = logits + (vectors @ self.correction(mixed)[..., None])[..., 0]
            output = torch.cat([scores.masked_fill(given, _BARRED), self.end(mixed)], -1).log_softmax(-1)
            # No teacher forcing: the next input is the expected label.
            previous = (output[:, None, :-1].exp() @ embeddings)[:, 0]
            given = given | F.one_hot(output.argmax(-1), output.shape[1])[:, :-1].bool()
            states.append(state)
            state_keys.append(self.premise.key(state))
            outputs.append(output)
        return Deduction(torch.stack(outputs, 1), torch.stack(states[1:], 1))
