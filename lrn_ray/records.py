"""What goes in: mentions, and documents to find mentions in."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from lrn_ray.errors import InputError, RowError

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
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The input's other columns, which pass through."""
    offset: int = 0
    """Where `text` starts, if it is a passage of a longer document."""

    @property
    def mention(self) -> str:
        return self.text[self.start : self.end]


@dataclass(frozen=True, slots=True)
class Document:
    """A text whose mentions are still to be found. Its fields mean what a record's do."""

    id: str
    text: str
    origin: str = field(default="", compare=False)
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)
    offset: int = 0

    def mention(self, start: int, end: int) -> Record:
        name = f"{self.id}:{self.offset + start}-{self.offset + end}"
        return Record(name, self.text, start, end, None, self.origin, {**self.extra, "document": self.id}, self.offset)


Row = Record | Document


def weight(row: Row) -> int:
    """About how many mentions' work a row is."""
    return 1 + len(row.text) // 100 if isinstance(row, Document) else 1


def parse_row(fields: Mapping[str, Any], default_id: str, origin: str, extra: Mapping[str, Any] | None = None) -> Row:
    """Check a native row. Its span is given by offsets, by `mention` or by [[marks]]; without one it is a document."""
    try:
        text, span = _locate(fields)
        row_id, labels = parse_id(fields.get("id"), default_id), parse_labels(fields.get("labels"))
        if span is None:
            return Document(row_id, text, origin, extra or {})
        _check_span(text, *span)
        return Record(row_id, text, *span, labels, origin, extra or {})
    except InputError as error:
        raise RowError(origin, str(error)) from None


def as_record(row: Row) -> Record:
    """For work that needs the mention given."""
    if isinstance(row, Document):
        raise RowError(row.origin, "no mention: give start and end, or mention, or mark it as [[mention]]")
    return row


def parse_id(value: Any, default: str) -> str:
    """Ids are strings; a whole number is taken as its digits."""
    if value is None:
        return default
    return str(value) if isinstance(value, Integral) and not isinstance(value, bool) else parse_string(value, "id")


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
    labels = tuple(dict.fromkeys(clean_label(parse_string(label, "a label")) for label in value))
    if "" in labels:
        raise InputError("a label is empty")
    return labels


def clean_label(label: str) -> str:
    """One spelling for labels that look the same."""
    return unicodedata.normalize("NFC", label.strip())


def parse_string(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{name} is missing" if value is None else f"{name} must be a string")
    if _SURROGATE.search(value):
        raise InputError(f"{name} holds a lone surrogate, which is not valid Unicode")
    return value


def _locate(fields: Mapping[str, Any]) -> tuple[str, tuple[int, int] | None]:
    text = parse_string(fields.get("text"), "text")
    mention = fields.get("mention")
    if fields.get("start") is not None or fields.get("end") is not None:
        start, end = parse_offsets(fields)
        if mention is not None and mention != text[start:end]:
            raise InputError(
                f"the span {start}:{end} is {text[start:end][:80]!r}, not the given mention; "
                "offsets count Unicode code points, end exclusive"
            )
        return text, (start, end)
    if mention is not None:
        start = _find_once(text, parse_string(mention, "mention"))
        return text, (start, start + len(mention))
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


def _unmark(text: str) -> tuple[str, tuple[int, int] | None]:
    opening = _OPENING_MARK.search(text)
    if opening is None:
        return text, None
    closing = text.find("]]", opening.end())
    if closing < 0:
        raise InputError("no mention: the mark [[ is not closed by ]]")
    if _OPENING_MARK.search(text, opening.end()):
        raise InputError("more than one [[mention]] is marked; give one mention a record")
    left, mention = text[: opening.start()], text[opening.end() : closing]
    return left + mention + text[closing + 2 :], (len(left), len(left) + len(mention))


def _check_span(text: str, start: int, end: int) -> None:
    if not 0 <= start <= end <= len(text):
        raise InputError(f"the span {start}:{end} is out of range for a text of {len(text)} characters")
    if end - start > MAX_MENTION_CHARACTERS:
        raise InputError(f"the mention is over the limit of {MAX_MENTION_CHARACTERS:,} characters")
    if not any(character.isprintable() and not character.isspace() for character in text[start:end]):
        raise InputError("the mention is empty")
