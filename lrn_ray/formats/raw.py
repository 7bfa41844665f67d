"""What every reader yields."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class RawRow:
    """A row before it is checked. With a `fault`, it could not be split into fields, and `value` is its text."""

    number: int
    """The line that it starts on, or its place in a file that has no lines."""
    value: Any
    fault: str | None = None
