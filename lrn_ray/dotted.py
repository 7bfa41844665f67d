"""Nested settings and their dotted keys."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as dotted keys and their values."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def nested(values: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The inverse of `flatten`. A later value replaces an earlier one."""
    settings: dict[str, Any] = {}
    for key, value in values:
        *sections, name = key.split(".")
        within = settings
        for section in sections:
            if not isinstance(within.get(section), dict):
                within[section] = {}
            within = within[section]
        within[name] = value
    return settings
