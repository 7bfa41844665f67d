"""Fixed word vectors for the attribute graph, from a GloVe file or a hub model's embeddings."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor

from lrn_ray.config import GraphConfig
from lrn_ray.errors import InputError
from lrn_ray.files import read_lines
from lrn_ray.hub import fetch_model, quietly
from lrn_ray.templates import plain_text_tokenizer

_UNKNOWN = "<unknown word>"


class WordVectors:
    """A phrase's vector is the mean of its tokens' rows in a table, at unit length; zero if none is known."""

    def __init__(self, tokenizer: Tokenizer, table: Tensor) -> None:
        self._tokenizer = plain_text_tokenizer(tokenizer)
        self._table = table.half()
        self.size: int = table.shape[1]

    @classmethod
    def from_config(cls, config: GraphConfig) -> "WordVectors":
        return cls.from_glove(Path(config.glove)) if config.glove else cls.from_hub(config.vectors)

    @classmethod
    @quietly()
    def from_hub(cls, name: str) -> "WordVectors":
        folder, _ = fetch_model(name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32, use_safetensors=True)
        table = model.get_input_embeddings().weight.detach()
        # Embeddings share a large common direction, which would make all words look alike.
        table = table - table.mean(0)
        table[tokenizer.all_special_ids] = 0
        return cls(tokenizer.backend_tokenizer, table)

    @classmethod
    def from_glove(cls, path: Path) -> "WordVectors":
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
    def load(cls, folder: Path) -> "WordVectors":
        table = load_file(folder / "vectors.safetensors")["table"]
        return cls(Tokenizer.from_file(str(folder / "tokenizer.json")), table)

    def save(self, folder: Path) -> None:
        folder.mkdir()
        self._tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        save_file({"table": self._table}, folder / "vectors.safetensors")

    def __call__(self, phrases: Sequence[str]) -> Tensor:
        encodings = self._tokenizer.encode_batch([" " + phrase for phrase in phrases], add_special_tokens=False)
        return F.normalize(mean_rows(self._table, [encoding.ids for encoding in encodings]))


def mean_rows(table: Tensor, bags: Sequence[Sequence[int]]) -> Tensor:
    """The mean of each bag's rows in fp32, or zeros for an empty bag."""
    rows = torch.tensor([row for bag in bags for row in bag], dtype=torch.long)
    starts = torch.tensor([0, *accumulate(map(len, bags))][:-1], dtype=torch.long)
    return F.embedding_bag(torch.arange(len(rows)), table.detach()[rows].float(), starts, mode="mean")
