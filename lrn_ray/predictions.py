"""What comes out: a mention's types and, on request, the reasons for them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from lrn_ray.records import Record


def output_name(column: str) -> str:
    """An input column that has the name of one of a prediction's passes through as `input_NAME`."""
    return f"input_{column}" if column in ("types", "scores", "explanation", "text_start") else column


@dataclass(frozen=True, slots=True)
class EntityType:
    """A predicted label, the estimated probability that it is right, and the reasoning that gave it."""

    label: str
    score: float
    source: Literal["deductive", "inductive"]


@dataclass(frozen=True, slots=True)
class Edge:
    """An active attribute's link to a label. It adds `activation * weight` to the label's graph score."""

    attribute: str
    kind: Literal["context", "entity"]
    label: str
    activation: float
    weight: float


@dataclass(frozen=True, slots=True)
class Explanation:
    chain: list[str]
    """The decoder's labels, in the order that it gave them."""
    edges: list[Edge]
    """The edges that lead to the predicted types, strongest first."""


@dataclass(frozen=True, slots=True)
class Prediction:
    """A mention's types, best first. `start` and `end` count in the text as it was given."""

    id: str
    text: str
    start: int
    end: int
    mention: str
    types: list[EntityType]
    explanation: Explanation | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    """The input's other columns and, for a mention that was found, its `document`."""

    @classmethod
    def of(cls, record: Record, types: list[EntityType], explanation: Explanation | None = None) -> "Prediction":
        extra = {output_name(key): value for key, value in record.extra.items()}
        if record.offset:
            extra["text_start"] = record.offset
        start, end = record.offset + record.start, record.offset + record.end
        return cls(record.id, record.text, start, end, record.mention, types, explanation, extra)

    @property
    def labels(self) -> list[str]:
        return [entity_type.label for entity_type in self.types]

    def to_dict(self) -> dict[str, Any]:
        row: dict[str, Any] = {name: getattr(self, name) for name in ("id", "text", "start", "end", "mention")}
        row["types"] = [{"label": found.label, "score": found.score, "source": found.source} for found in self.types]
        if self.explanation:
            row["explanation"] = asdict(self.explanation)
        return row | dict(self.extra)
