"""Mentions as a Python caller or an HTTP client gives them, and what they ask for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lrn_ray.config import Thresholds
from lrn_ray.errors import InputError
from lrn_ray.formats.schemas import rows_from
from lrn_ray.records import Row
from lrn_ray.taxonomy import Taxonomy

Mention = str | Mapping[str, Any]


@dataclass(frozen=True)
class Options:
    labels: Taxonomy | None = None
    explain: bool = False
    thresholds: Thresholds | None = None
    """In place of the model's own."""


@dataclass(frozen=True)
class Request:
    rows: Sequence[Row]
    options: Options = Options()
    max_mentions: int | None = None
    """A limit on the mentions that its documents may turn out to hold."""


def parse_mentions(mentions: Mention | Iterable[Mention]) -> list[Row]:
    """A fault is named by its mention's place, from 1."""
    rows = []
    for number, mention in enumerate(_listed(mentions), 1):
        if not isinstance(mention, str | Mapping):
            raise InputError(f"mention {number}: expected a string or a mapping, not {type(mention).__name__}")
        rows += rows_from({"text": mention} if isinstance(mention, str) else mention, str(number), f"mention {number}")
    return rows


def _listed(mentions: Any) -> Iterable[Any]:
    if isinstance(mentions, str | Mapping):
        return [mentions]
    # Iterating a pandas frame would give its column names.
    return _frame_rows(mentions) if hasattr(mentions, "itertuples") else mentions


def _frame_rows(frame: Any) -> Iterator[dict[str, Any]]:
    for row in frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None):
        cells = (cell.tolist() if hasattr(cell, "tolist") else cell for cell in row)
        yield dict(zip(frame.columns, cells, strict=True))
