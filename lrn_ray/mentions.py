"""Finding the mentions in raw text, with a Hugging Face token classifier, with Stanza or by rules."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import torch
import transformers
from tokenizers import Encoding

from lrn_ray.attributes.lemmas import load_stanza
from lrn_ray.config import ComputeConfig, MentionConfig
from lrn_ray.errors import InputError
from lrn_ray.formats.conll import tagged_spans
from lrn_ray.hardware import pick_device, pick_dtype
from lrn_ray.hub import fetch_model, load_tokenizer, quietly
from lrn_ray.packing import batches_by_length
from lrn_ray.passages import passages
from lrn_ray.phrase_rules import find_phrases
from lrn_ray.records import Document, Record

Span = tuple[int, int]
# No name is longer: such a span is a finder's mistake, and might not fit the masked LM.
MAX_FOUND_CHARACTERS = 120
_WINDOW_TOKENS = 512


class MentionFinder:
    def __init__(self, config: MentionConfig, compute: ComputeConfig) -> None:
        self._spans: Callable[[list[str]], list[list[Span]]] = _by_rules
        if config.finder != "rules":
            self._spans = _stanza(config) if config.finder == "stanza" else _TokenClassifier(config, compute)

    def __call__(self, documents: Sequence[Document]) -> list[list[Record]]:
        """Each document's mentions, in the order of its text."""
        parts = [
            (number, offset, text)
            for number, document in enumerate(documents)
            for offset, text in passages([document.text])
            if text.strip()
        ]
        found: list[list[Record]] = [[] for _ in documents]
        spans_by_part = self._spans([text for _, _, text in parts]) if parts else []
        for (number, offset, _), spans in zip(parts, spans_by_part, strict=True):
            found[number] += [
                documents[number].mention(offset + start, offset + end)
                for start, end in spans
                if 0 < end - start <= MAX_FOUND_CHARACTERS
            ]
        return found


def _by_rules(texts: list[str]) -> list[list[Span]]:
    return [sorted({(start, end) for _, start, end in find_phrases(text)}) for text in texts]


def _stanza(config: MentionConfig) -> Callable[[list[str]], list[list[Span]]]:
    pipeline = load_stanza(config.language, config.stanza_dir, "tokenize,ner", "mentions.finder")
    return lambda texts: [
        [(entity.start_char, entity.end_char) for entity in document.entities]
        for document in pipeline.bulk_process(texts)
    ]


class _TokenClassifier:
    """Tags whole words by their first piece. A text that is too long for the model is read in windows that overlap."""

    @quietly()
    def __init__(self, config: MentionConfig, compute: ComputeConfig) -> None:
        folder, _ = fetch_model(config.model, config.revision)
        self._device = pick_device(compute)
        self._tokenizer = load_tokenizer(folder, split_special_tokens=True)
        self._model, report = transformers.AutoModelForTokenClassification.from_pretrained(
            folder, dtype=pick_dtype(compute.precision, self._device), use_safetensors=True, output_loading_info=True
        )
        if report["missing_keys"]:
            raise InputError(f"mentions.model: {config.model} is not a token classifier: it lacks its classifier")
        self._model.to(self._device)
        # RoBERTa keeps two positions for itself.
        positions = getattr(self._model.config, "max_position_embeddings", _WINDOW_TOKENS + 2) - 2
        self._window = min(_WINDOW_TOKENS, positions)

    @torch.inference_mode()
    def __call__(self, texts: list[str]) -> list[list[Span]]:
        windows = self._tokenizer(
            texts, truncation=True, max_length=self._window, stride=self._window // 4, return_overflowing_tokens=True
        )
        ids = windows["input_ids"]
        tags: dict[int, list[int]] = {}
        for rows in batches_by_length(list(map(len, ids)), self._device, self._model.config.hidden_size):
            batch = self._tokenizer.pad({"input_ids": [ids[row] for row in rows]}, return_tensors="pt", verbose=False)
            tags.update(zip(rows, self._model(**batch.to(self._device)).logits.argmax(-1).tolist(), strict=True))
        by_text = groupby(range(len(ids)), windows["overflow_to_sample_mapping"].__getitem__)
        return [
            list(self._spans(texts[text], [(windows.encodings[row], tags[row]) for row in rows]))
            for text, rows in by_text
        ]

    def _spans(self, text: str, windows: list[tuple[Encoding, list[int]]]) -> Iterator[Span]:
        pieces: dict[Span, tuple[int, int, int]] = {}
        for encoding, tags in windows:
            for place, (word, span, tag) in enumerate(zip(encoding.word_ids, encoding.offsets, tags, strict=False)):
                # A piece that two windows hold is tagged by the one that gives it more context.
                context = min(place, len(encoding) - place)
                if word is not None and text[span[0] : span[1]].strip() and context > pieces.get(span, (-1,))[0]:
                    pieces[span] = (context, word, tag)
        words = [list(group) for _, group in groupby(sorted(pieces), lambda span: pieces[span][1])]
        names = [self._model.config.id2label[pieces[word[0]][2]] for word in words]
        for first, last, _ in tagged_spans(names):
            start, end = words[first][0][0], words[last - 1][-1][1]
            yield end - len(text[start:end].lstrip()), end
