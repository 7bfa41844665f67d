"""What a student learns from: mentions drawn from a corpus, with a teacher's scores."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import pyarrow as pa

from lrn_ray.attributes import Example
from lrn_ray.config import ComputeConfig, Config
from lrn_ray.mentions import MAX_FOUND_CHARACTERS, MentionFinder
from lrn_ray.model.description import find_model
from lrn_ray.phrase_rules import find_phrases, sentences
from lrn_ray.predictor import EntityTyper
from lrn_ray.records import Document, Record, Row
from lrn_ray.shards import examples_table, rows_from

# Lower scores are stored as absent.
_LEAST_SCORE = 0.002
# A shorter text with a given span is taken to be one sentence.
_SENTENCE_CHARACTERS = 1000


class Teacher:
    """Turns a shard of a corpus into one of scored mentions."""

    def __init__(self, model: str, config: Config, compute: ComputeConfig) -> None:
        self._typer = EntityTyper(find_model(model), compute)
        self._per_kind = config.distill.per_kind
        self._name_finder = None if config.mentions.finder == "rules" else MentionFinder(config.mentions, compute)

    def __call__(self, table: pa.Table) -> pa.Table:
        records = list(self.draw(rows_from(table)))
        examples = []
        for record, scores in zip(records, self._typer.scores(records), strict=True):
            kept = {label: score for label, score in scores.items() if score >= _LEAST_SCORE}
            examples.append(Example(replace(record, labels=tuple(kept), extra={}), {}, [], list(kept.values())))
        return examples_table(examples, scored=True)

    def draw(self, rows: Sequence[Row]) -> Iterator[Record]:
        """From each sentence, a few mentions of each kind. Spans that the corpus gives come first among the names."""
        drawn_from = list(_sentences(rows))
        names = self._name_finder([sentence for sentence, _ in drawn_from]) if self._name_finder else None
        for number, (sentence, given) in enumerate(drawn_from):
            by_kind = defaultdict(list)
            for kind, start, end in find_phrases(sentence.text):
                if end - start <= MAX_FOUND_CHARACTERS:
                    by_kind[kind].append(sentence.mention(start, end))
            if names:
                by_kind["name"] = names[number]
            generator = random.Random(sentence.text)
            for mentions in (given, *by_kind.values()):
                generator.shuffle(mentions)
            by_kind["name"][:0] = given
            taken: set[tuple[int, int]] = set()
            for mentions in by_kind.values():
                new = {(mention.start, mention.end): mention for mention in mentions}
                spans = [span for span in new if span not in taken][: self._per_kind]
                taken.update(spans)
                yield from map(new.__getitem__, spans)


def _sentences(rows: Iterable[Row]) -> Iterator[tuple[Document, list[Record]]]:
    """Each sentence with its given mentions. Neighbouring rows with one text give it once."""
    for text, group in groupby(rows, lambda row: row.text):
        first, *others = group
        given = [row for row in (first, *others) if isinstance(row, Record)]
        spans = [(0, len(text))] if given and len(text) < _SENTENCE_CHARACTERS else sentences(text)
        for start, end in spans:
            sentence = Document(first.id, text[start:end].rstrip(), first.origin, {}, first.offset + start)
            inside = [row for row in given if start <= row.start and row.end <= start + len(sentence.text)]
            yield sentence, [sentence.mention(row.start - start, row.end - start) for row in inside]
