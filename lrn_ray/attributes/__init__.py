"""Attributes: words that describe a mention, from its context and from the mention itself."""

from dataclasses import dataclass

from lrn_ray.records import Record


@dataclass(frozen=True, slots=True)
class Example:
    """A record with its attributes."""

    record: Record
    context: dict[str, float]
    """The masked LM's words and their probabilities, most probable first."""
    entity: list[str]
    """The mention's lemmatised non-stop words."""
    scores: list[float] | None = None
    """A teacher's score for each of the record's labels. Without them, the labels are gold."""

    @property
    def targets(self) -> dict[str, float]:
        labels = self.record.labels or ()
        return dict.fromkeys(labels, 1.0) if self.scores is None else dict(zip(labels, self.scores, strict=True))
