"""Mentions going in and predictions coming out."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from numbers import Real
from typing import Any, Literal

from lrn_ray.errors import InputError

MAX_MENTION_CHARACTERS = 2000
_SURROGATE = re.compile("[\ud800-\udfff]")
_OPENING_MARK = re.compile(r"\[\[(?!\[)")


@dataclass(frozen=True, slots=True)
class Record:
    """A mention in its text. Offsets count code points, end exclusive."""

    id: str
    text: str
    start: int
    end: int
    labels: tuple[str, ...] | None = None
    origin: str = field(default="", compare=False)
    """Where it was read, as `file:line`, for messages."""

    @property
    def mention(self) -> str:
        return self.text[self.start : self.end]


@dataclass(frozen=True, slots=True)
class EntityType:
    """A predicted label, the estimated probability that it is right, and the reasoning that gave it."""

    label: str
    score: float
    source: Literal["deductive", "inductive"]


@dataclass(frozen=True, slots=True)
class Prediction:
    """A mention's types, best first."""

    id: str
    text: str
    start: int
    end: int
    mention: str
    types: list[EntityType]

    @classmethod
    def of(cls, record: Record, types: list[EntityType]) -> "Prediction":
        return cls(record.id, record.text, record.start, record.end, record.mention, types)

    @property
    def labels(self) -> list[str]:
        return [entity_type.label for entity_type in self.types]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def parse_record(fields: Mapping[str, Any], default_id: str, origin: str) -> Record:
    """Check a native record, whose span is given by offsets, by `mention`, or by [[marks]]."""
    try:
        text, start, end = _locate(fields)
        _check_span(text, start, end)
        record_id = parse_id(fields.get("id"), default_id)
        return Record(record_id, text, start, end, parse_labels(fields.get("labels")), origin)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def parse_id(value: Any, default: str) -> str:
    """Ids are strings; a whole number is taken as its digits."""
    if value is None:
        return default
    return str(value) if type(value) is int else _string(value, "id")


def parse_offsets(fields: Mapping[str, Any]) -> tuple[int, int]:
    """`start` and `end`. Data frames hand over 22 as 22.0, or as NumPy's own integer."""
    offsets: list[Any] = [fields.get("start"), fields.get("end")]
    if any(isinstance(offset, bool) or not isinstance(offset, Real) or offset % 1 for offset in offsets):
        raise InputError("start and end must both be whole numbers, without quotes")
    return int(offsets[0]), int(offsets[1])


def parse_labels(value: Any) -> tuple[str, ...] | None:
    """Labels without repeats or surrounding spaces, in their given order."""
    if value is None:
        return None
    if not isinstance(value, list | tuple):
        raise InputError('labels must be a list, such as ["person", "artist"]')
    labels = tuple(dict.fromkeys(clean_label(_string(label, "a label")) for label in value))
    if "" in labels:
        raise InputError("a label is empty")
    return labels


def clean_label(label: str) -> str:
    """One spelling for labels that look the same."""
    return unicodedata.normalize("NFC", label.strip())


def _string(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{name} is missing" if value is None else f"{name} must be a string")
    if _SURROGATE.search(value):
        raise InputError(f"{name} holds a lone surrogate, which is not valid Unicode")
    return value


def _locate(fields: Mapping[str, Any]) -> tuple[str, int, int]:
    text = _string(fields.get("text"), "text")
    mention = fields.get("mention")
    if fields.get("start") is not None or fields.get("end") is not None:
        start, end = parse_offsets(fields)
        if mention is not None and mention != text[start:end]:
            raise InputError(
                f"the span {start}:{end} is {text[start:end][:80]!r}, not the given mention; "
                "offsets count Unicode code points, end exclusive"
            )
        return text, start, end
    if mention is not None:
        start = _find_once(text, _string(mention, "mention"))
        return text, start, start + len(mention)
    return _unmark(text)


def _find_once(text: str, mention: str) -> int:
    if not mention.strip():
        raise InputError("the mention is empty")
    start = text.find(mention)
    if start < 0:
        raise InputError(f"the mention {mention[:80]!r} is not in the text")
    if text.find(mention, start + 1) < 0:
        return start
    # "he" in "Then he left" is not ambiguous to the person who typed it.
    as_word = re.compile(rf"(?<!\w){re.escape(mention)}(?!\w)")
    first = as_word.search(text)
    if first is None or as_word.search(text, first.start() + 1):
        raise InputError(f"the mention {mention[:80]!r} occurs more than once; give start and end")
    return first.start()


def _unmark(text: str) -> tuple[str, int, int]:
    opening = _OPENING_MARK.search(text)
    closing = text.find("]]", opening.end()) if opening else -1
    if opening is None or closing < 0:
        raise InputError("no mention: give start and end, or mention, or mark it as [[mention]]")
    if _OPENING_MARK.search(text, opening.end()):
        raise InputError("more than one [[mention]] is marked; give one mention a record")
    left, mention = text[: opening.start()], text[opening.end() : closing]
    return left + mention + text[closing + 2 :], len(left), len(left) + len(mention)


def _check_span(text: str, start: int, end: int) -> None:
    if not 0 <= start <= end <= len(text):
        raise InputError(f"the span {start}:{end} is out of range for a text of {len(text)} characters")
    if end - start > MAX_MENTION_CHARACTERS:
        raise InputError(f"the mention is over the limit of {MAX_MENTION_CHARACTERS:,} characters")
    if not any(character.isprintable() and not character.isspace() for character in text[start:end]):
        raise InputError("the mention is empty")
