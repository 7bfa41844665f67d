"""The spaCy component `lrn_typer`. It sets `span._.types` on each of `doc.ents`."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc, Span

from lrn_ray.chunks import chunks


@Language.factory(
    "lrn_typer",
    default_config={"labels": None, "device": "auto", "precision": "auto"},
    requires=["doc.ents"],
    assigns=["span._.types"],
)
class TyperComponent:
    def __init__(self, nlp: Language, name: str, model: str, labels: Any, device: Any, precision: Any) -> None:
        # spaCy imports this module whenever it starts, so the rest waits until the component is used.
        from lrn_ray.predictor import EntityTyper
        from lrn_ray.taxonomy import Taxonomy

        self._labels = None if labels is None else Taxonomy.of(labels)
        self._typer = EntityTyper.from_pretrained(model, device=device, precision=precision)
        if not Span.has_extension("types"):
            Span.set_extension("types", default=None)

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], batch_size: int = 256) -> Iterator[Doc]:
        for batch in chunks(docs, batch_size):
            # `doc.text` is built anew on each use.
            texts = [doc.text for doc in batch]
            spans = [(text, span) for text, doc in zip(texts, batch, strict=True) for span in doc.ents]
            mentions = [{"text": text, "start": span.start_char, "end": span.end_char} for text, span in spans]
            for (_, span), prediction in zip(spans, self._typer.predict(mentions, labels=self._labels), strict=True):
                span._.types = [asdict(found) for found in prediction.types]  # plain, so that `doc.to_bytes` works
            yield from batch
