"""Scores every label from the state at the prompt's mask."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrn_ray.labels import LabelSet
from lrn_ray.masked_lm import MaskedLM
from lrn_ray.model.vectors import mean_rows
from lrn_ray.templates import PromptWriter


class Readout(nn.Module):
    """A label's vector is the mean output embedding of its word pieces, so its name is enough to score it.

    Labels seen in training also learn an offset, and all get a prior from their count and form.
    """

    base: Tensor
    form: Tensor
    counts: Tensor
    seen: Tensor

    def __init__(self, encoder: MaskedLM, writer: PromptWriter, labels: LabelSet) -> None:
        super().__init__()
        pieces = [writer.pieces(" " + phrase) for phrase in labels.phrases]
        vocabulary = encoder.vocabulary
        bias = torch.zeros(vocabulary.out_features) if vocabulary.bias is None else vocabulary.bias
        form = [
            (" " in phrase, len(ids) > 1, phrase[0] in "aeiou")  # a prompt's "a" discourages vowels
            for phrase, ids in zip(labels.phrases, pieces, strict=True)
        ]
        counts = torch.tensor(labels.counts, dtype=torch.float32)
        # Centred on the vocabulary, not on the labels, so that no label's score depends on another.
        self.register_buffer("base", mean_rows(vocabulary.weight, pieces) - vocabulary.weight.detach().mean(0))
        self.register_buffer("form", torch.cat([torch.tensor(form), mean_rows(bias[:, None], pieces)], 1))
        self.register_buffer("counts", counts, persistent=False)
        self.register_buffer("seen", counts.nonzero()[:, 0], persistent=False)
        self.offsets = nn.Parameter(torch.zeros(len(self.seen), encoder.hidden_size))
        self.scale = nn.Parameter(torch.tensor(0.6))
        self.form_weights = nn.Parameter(torch.tensor([-1.0, -0.5, 0.5, 0.0]))
        self.count_weights = nn.Parameter(torch.tensor([0.7, -0.5]))
        self.bias = nn.Parameter(torch.tensor(0.0))

    def label_vectors(self) -> Tensor:
        return self.base.index_add(0, self.seen, self.offsets)

    def forward(self, summary: Tensor, label_vectors: Tensor, gold: Tensor | None = None) -> Tensor:
        """Logits, [mentions, labels].

        In training, `gold` takes each mention's own labels out of the counts. The prior then meets
        labels that are right though unseen, as it will in use.
        """
        prior = self._count_prior(self.counts)
        if gold is not None:
            prior = torch.where(gold, self._count_prior((self.counts - 1).clamp(min=0)), prior)
        return self.scale * F.linear(summary, label_vectors) + prior + self.form @ self.form_weights + self.bias

    def _count_prior(self, counts: Tensor) -> Tensor:
        return self.count_weights[0] * counts.log1p() + self.count_weights[1] * (counts == 0)

    @torch.no_grad()
    def centre(self, logits: Tensor, labels_per_mention: float) -> None:
        """Set the bias so that a sample's logits start near the right number of labels a mention."""
        shifts = torch.linspace(-40, 20, 121, device=logits.device)
        sizes = torch.stack([(logits + shift).sigmoid().sum(1).median() for shift in shifts])
        self.bias.add_(shifts[(sizes - labels_per_mention).abs().argmin()])
