"""The attribute extractor that training, batch jobs and the Python call share."""

from collections import defaultdict
from collections.abc import Sequence

import torch

from lrn_ray.attributes import Example
from lrn_ray.attributes.lemmas import load_lemmatizer
from lrn_ray.config import AttributeConfig, ComputeConfig
from lrn_ray.hardware import pick_device, pick_dtype
from lrn_ray.int8.by_token import quantize
from lrn_ray.masked_lm import MaskedLM
from lrn_ray.records import Record
from lrn_ray.templates import tidy

# Word pieces read for each attribute kept: stop words drop out, and plurals fold into singulars.
PIECES_PER_ATTRIBUTE = 3
_HEAD_ROWS = 128

Fill = list[tuple[int, float]]


class AttributeExtractor:
    """Asks a frozen masked LM what fills each template, and lemmatises the mention."""

    def __init__(self, config: AttributeConfig, compute: ComputeConfig) -> None:
        self._config = config
        if config.templates or config.entity:
            self._lemmatize = load_lemmatizer(config)
        if not config.templates:
            return
        device = pick_device(compute)
        dtype = pick_dtype(compute.precision, device)
        self._lm = MaskedLM(config.masked_lm, config.revision, dtype).to(device)
        self._lm.freeze(compute.precision)
        if self._lm.suits_int8(compute.precision):
            quantize(self._lm.layers)
        self._writer = self._lm.prompt_writer(config.max_tokens)
        self._words: dict[int, str | None] = {}

    def __call__(self, records: Sequence[Record]) -> list[Example]:
        if not records:
            return []
        fills = [self.fill(template, records) for template in self._config.templates]
        entities: list[list[str]] = [[] for _ in records]
        if self._config.entity:
            entities = self._lemmatize([tidy(record.mention) for record in records])
        return [
            Example(record, self.fold(record_fills), entity)
            for record, entity, *record_fills in zip(records, entities, *fills, strict=True)
        ]

    @torch.inference_mode()
    def fill(self, template: str, records: Sequence[Record]) -> list[Fill]:
        """For each record, the likeliest word pieces at the mask and their probabilities."""
        fills: list[Fill] = []
        # The head is large and sees one token a prompt, so it gets larger batches than the encoder.
        for focus in self._lm.focus_states(self._writer.write(template, records)).split(_HEAD_ROWS):
            logits = self._lm.vocabulary(self._lm.transform(focus))
            top = logits.float().softmax(-1).topk(min(self._config.top_k * PIECES_PER_ATTRIBUTE, logits.shape[1]))
            fills += map(list, map(zip, top.indices.tolist(), top.values.tolist()))
        return fills

    def fold(self, fills: Sequence[Fill]) -> dict[str, float]:
        """One record's context attributes: probabilities summed by lemma and averaged over templates."""
        self._learn_words([piece for fill in fills for piece, _ in fill if piece not in self._words])
        probabilities: dict[str, float] = defaultdict(float)
        for fill in fills:
            for piece, probability in fill:
                if word := self._words[piece]:
                    probabilities[word] += probability / len(fills)
        return dict(sorted(probabilities.items(), key=lambda entry: -entry[1])[: self._config.top_k])

    def _learn_words(self, pieces: list[int]) -> None:
        if not pieces:
            return
        words = [self._lm.word(piece) or "" for piece in pieces]
        for piece, lemmas in zip(pieces, self._lemmatize(words), strict=True):
            self._words[piece] = lemmas[0] if lemmas else None
