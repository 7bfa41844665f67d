"""Scoring every label from a mention's summary: by the labels' names, or as a plain classifier."""

from collections.abc import Sequence
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrn_ray.labels import LabelSet
from lrn_ray.masked_lm import Encoder, MaskedLM
from lrn_ray.model.vectors import WordVectors, mean_rows
from lrn_ray.templates import PromptWriter

_BRIDGE_WORDS = 12_000
_BRIDGE_RIDGE = 0.3
# Word vectors have unit length. At this length they spread a sentence encoder's logits enough to start from.
_WORD_LENGTH = 5.0
# A mention has about five labels, so this weighs the summed BCE like one softmax term.
_BCE_DIVISOR = 5


def _bce(logits: Tensor, gold: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, gold.float(), reduction="none").sum(1) / _BCE_DIVISOR


def centring_shift(logits: Tensor, labels_per_mention: float) -> Tensor:
    """What to add, so that a sample's logits start near the right number of labels a mention."""
    shifts = torch.linspace(-40, 20, 121, device=logits.device)
    sizes = torch.stack([(logits + shift).sigmoid().sum(1).median() for shift in shifts])
    return shifts[(sizes - labels_per_mention).abs().argmin()]


class Classifier(nn.Module):
    """The paper's baseline: a learned row for each label, under binary cross-entropy alone."""

    def __init__(self, encoder: Encoder, labels: LabelSet) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(len(labels.names), encoder.hidden_size))
        self.bias = nn.Parameter((torch.tensor(labels.counts) + 0.01).log())

    def label_vectors(self, _: Tensor) -> Tensor:
        return self.weight

    def forward(self, summary: Tensor, label_vectors: Tensor, gold: Tensor | None = None) -> Tensor:
        return F.linear(summary, label_vectors, self.bias)

    def rows(self, label_vectors: Tensor) -> tuple[Tensor, Tensor]:
        return label_vectors, self.bias

    def loss(self, logits: Tensor, gold: Tensor) -> Tensor:
        return _bce(logits, gold)


def spelling(encoder: Encoder, writer: PromptWriter, phrases: Sequence[str]) -> tuple[Tensor, Tensor]:
    """Each phrase's mean output embedding, and its form: several words, several pieces, and their mean bias."""
    if not isinstance(encoder, MaskedLM):
        form = torch.tensor([(" " in phrase, 0.0, 0.0) for phrase in phrases], device=encoder.net.device).view(-1, 3)
        return form.new_zeros(len(phrases), 1), form
    pieces = [writer.pieces(" " + phrase) for phrase in phrases]
    table, bias = encoder.vocabulary.weight.detach(), encoder.vocabulary.bias
    form = torch.tensor([(" " in phrase, len(ids) > 1) for phrase, ids in zip(phrases, pieces, strict=True)])
    biases = mean_rows(table.new_zeros(len(table), 1) if bias is None else bias[:, None], pieces)
    # Centred on the vocabulary, not on the labels, so that no label's score depends on another.
    return mean_rows(table, pieces) - table.mean(0), torch.cat([form.view(-1, 2).to(biases), biases], 1)


class Readout(nn.Module):
    """A label's name is enough to give it a vector, and so a score.

    The vector mixes the mean output embedding of the name's pieces with the name's word vector, carried into the
    same space by a linear bridge. The second matters for names such as "contest|ant", whose pieces say little.
    An encoder without an LM head has no such embeddings, and its labels have their word vectors alone.
    Labels seen in training also learn an offset, and all get a prior from their count and form.
    """

    pieces: Tensor
    bridge: Tensor
    form: Tensor
    counts: Tensor
    seen: Tensor

    def __init__(self, encoder: Encoder, writer: PromptWriter, labels: LabelSet, word_size: int) -> None:
        super().__init__()
        pieces, form = spelling(encoder, writer, labels.phrases)
        counts = torch.tensor(labels.counts, dtype=torch.float32)
        self.register_buffer("pieces", pieces, persistent=False)
        self.register_buffer("bridge", torch.zeros(word_size + 1, encoder.hidden_size))
        self.register_buffer("form", form, persistent=False)
        self.register_buffer("counts", counts, persistent=False)
        self.register_buffer("seen", counts.nonzero()[:, 0], persistent=False)
        self._bridged: Tensor | None
        self.register_buffer("_bridged", None, persistent=False)
        self.offsets = nn.Parameter(torch.zeros(len(self.seen), encoder.hidden_size))
        # Rows: labels of one piece, and of several. Columns: the share of the pieces, and of the bridge.
        self.mix = nn.Parameter(torch.tensor([[0.9, 0.2], [0.3, 1.0]]))
        self.scale = nn.Parameter(torch.tensor(0.6))
        self.form_weights = nn.Parameter(torch.tensor([-1.0, -0.2, 0.0]))
        self.count_weights = nn.Parameter(torch.tensor([0.7, -0.5]))
        self.bias = nn.Parameter(torch.tensor(0.0))

    @torch.no_grad()
    def fit_bridge(self, encoder: Encoder, vectors: WordVectors) -> None:
        """Regress the output embeddings of the encoder's whole words on their word vectors."""
        if not isinstance(encoder, MaskedLM):
            # At best, the word vectors are this encoder's own. Otherwise training must bring the two together.
            self.bridge[:-1] = _WORD_LENGTH * torch.eye(vectors.size, encoder.hidden_size)
            self.mix.fill_(1)
            return
        table = encoder.vocabulary.weight
        whole = ((piece, encoder.word(piece)) for piece in range(min(len(table), len(encoder.tokenizer))))
        words = dict(islice(((piece, word) for piece, word in whole if word and word.islower()), _BRIDGE_WORDS))
        inputs = F.pad(vectors(list(words.values())), (0, 1), value=1.0)
        gram = inputs.T @ inputs + _BRIDGE_RIDGE * torch.eye(inputs.shape[1])
        self.bridge.copy_(torch.linalg.solve(gram, inputs.T @ (table[list(words)] - table.mean(0))))

    def label_vectors(self, word_vectors: Tensor) -> Tensor:
        if self._bridged is None:
            self._bridged = self._across(word_vectors)
        return self._mixed(self.pieces, self.form, self._bridged).index_add(0, self.seen, self.offsets)

    def rows_by_name(self, pieces: Tensor, form: Tensor, word_vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The weights and biases of labels outside the label set, from their `spelling` and word vectors."""
        prior = self._count_prior(form.new_zeros(len(form))) + form @ self.form_weights + self.bias
        return self.scale * self._mixed(pieces, form, self._across(word_vectors)), prior

    def rows(self, label_vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The read-out as a linear layer's weight and bias."""
        return self.scale * label_vectors, self._count_prior(self.counts) + self.form @ self.form_weights + self.bias

    def _across(self, word_vectors: Tensor) -> Tensor:
        return F.pad(word_vectors, (0, 1), value=1.0) @ self.bridge

    def _mixed(self, pieces: Tensor, form: Tensor, bridged: Tensor) -> Tensor:
        mix = torch.where(form[:, 1:2].bool(), self.mix[1], self.mix[0])
        return mix[:, :1] * pieces + mix[:, 1:] * bridged

    def forward(self, summary: Tensor, label_vectors: Tensor, gold: Tensor | None = None) -> Tensor:
        """Logits, [mentions, labels].

        In training, `gold` takes each mention's own labels out of the counts. The prior then meets
        labels that are right though unseen, as it will in use.
        """
        prior = self._count_prior(self.counts)
        if gold is not None:
            prior = torch.where(gold, self._count_prior((self.counts - 1).clamp(min=0)), prior)
        return torch.addmm(prior + (self.form @ self.form_weights + self.bias), self.scale * summary, label_vectors.T)

    def _count_prior(self, counts: Tensor) -> Tensor:
        return self.count_weights[0] * counts.log1p() + self.count_weights[1] * (counts == 0)

    def loss(self, logits: Tensor, gold: Tensor) -> Tensor:
        """`gold` may hold a teacher's scores."""
        return _bce(logits, gold) - (logits.log_softmax(1) * gold).sum(1) / gold.sum(1).clamp(min=1)
