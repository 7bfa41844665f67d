"""Fixed vectors for labels and attributes, from a sentence encoder or a GloVe file."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor

from lrn_ray.chunks import chunks
from lrn_ray.config import GraphConfig
from lrn_ray.errors import InputError
from lrn_ray.files import read_lines
from lrn_ray.hub import fetch_model, load_tokenizer, quietly

_UNKNOWN = "<unknown word>"
_MAX_PHRASE_TOKENS = 32
_REMEMBERED_PHRASES = 50_000


class WordVectors(Protocol):
    size: int

    def __call__(self, phrases: Sequence[str]) -> Tensor:
        """A row for each phrase, on the CPU: of unit length, or zero if the phrase is unknown."""

    def save(self, folder: Path) -> None: ...


def fetch_vectors(config: GraphConfig) -> WordVectors:
    return GloveVectors.read(Path(config.glove)) if config.glove else EncoderVectors(fetch_model(config.vectors)[0])


def load_vectors(config: GraphConfig, folder: Path) -> WordVectors:
    """What `save` wrote."""
    return GloveVectors.load(folder) if config.glove else EncoderVectors(folder)


class EncoderVectors:
    """The mean of a sentence encoder's last states."""

    @quietly()
    def __init__(self, folder: Path) -> None:
        self._tokenizer = load_tokenizer(folder, split_special_tokens=True)
        self._model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32, use_safetensors=True)
        self._known: dict[str, Tensor] = {}
        self.size: int = self._model.config.hidden_size

    @quietly()
    def save(self, folder: Path) -> None:
        self._model.save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)

    def __call__(self, phrases: Sequence[str]) -> Tensor:
        # Attributes come mostly from a few thousand words, so few are new after the first batches.
        if len(self._known) > _REMEMBERED_PHRASES:
            self._known = {}
        known = self._known
        for batch in chunks(sorted(set(phrases) - known.keys(), key=lambda phrase: (len(phrase), phrase)), 256):
            known.update(zip(batch, self._encode(batch), strict=True))
        return torch.stack([known[phrase] for phrase in phrases])

    @torch.no_grad()
    def _encode(self, phrases: list[str]) -> Tensor:
        batch = self._tokenizer(
            phrases, padding=True, truncation=True, max_length=_MAX_PHRASE_TOKENS, return_tensors="pt"
        )
        return F.normalize((self._model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1))


class GloveVectors:
    """The mean of a phrase's words in a table."""

    def __init__(self, tokenizer: Tokenizer, table: Tensor) -> None:
        self._tokenizer, self._table = tokenizer, table
        self.size: int = table.shape[1]

    @classmethod
    def read(cls, path: Path) -> "GloveVectors":
        """Lines of a word and its numbers. Words are folded to lower case, and the first of each wins."""
        rows: dict[str, np.ndarray] = {}
        size = 0
        for number, line in read_lines(path):
            fields = line.split()
            if not fields or (number == 1 and len(fields) == 2 and all(map(str.isdigit, fields))):
                continue  # a blank line, or word2vec's header
            size = size or len(fields) - 1
            try:
                vector = np.array(fields[-size:], dtype=np.float16)
                if not size or len(vector) < size or not np.isfinite(vector).all():
                    raise ValueError
            except ValueError:
                raise InputError(f"{path}:{number}: expected a word and {size or 'its'} numbers") from None
            # A few of GloVe's words are, or hold, odd spaces.
            rows.setdefault(" ".join(fields[:-size]).lower(), vector)
        if not rows:
            raise InputError(f"{path}: no vectors in the file")
        rows[_UNKNOWN] = np.zeros(size, np.float16)
        tokenizer = Tokenizer(models.WordLevel({word: row for row, word in enumerate(rows)}, _UNKNOWN))
        tokenizer.normalizer = normalizers.Lowercase()
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        return cls(tokenizer, torch.from_numpy(np.stack(list(rows.values()))))

    @classmethod
    def load(cls, folder: Path) -> "GloveVectors":
        table = load_file(folder / "vectors.safetensors")["table"]
        return cls(Tokenizer.from_file(str(folder / "tokenizer.json")), table)

    def save(self, folder: Path) -> None:
        folder.mkdir()
        self._tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        save_file({"table": self._table}, folder / "vectors.safetensors")

    def __call__(self, phrases: Sequence[str]) -> Tensor:
        return F.normalize(mean_rows(self._table, [encoding.ids for encoding in self._tokenizer.encode_batch(phrases)]))


def mean_rows(table: Tensor, bags: Sequence[Sequence[int]]) -> Tensor:
    """The mean of each bag's rows in fp32, or zeros for an empty bag."""
    rows = torch.tensor([row for bag in bags for row in bag], dtype=torch.long)
    starts = torch.tensor([0, *accumulate(map(len, bags))][:-1], dtype=torch.long)
    places = torch.arange(len(rows), device=table.device)
    return F.embedding_bag(places, table.detach()[rows].float(), starts.to(places), mode="mean")
