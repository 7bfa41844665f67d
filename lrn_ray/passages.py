"""Cutting a long text into passages, at the ends of paragraphs or sentences where it can."""

import re
from collections.abc import Iterable, Iterator

PASSAGE_CHARACTERS = 2000
# Best first. Three small letters before the stop leave "J. Smith" and "Mr. Lee" whole.
_BREAKS = [
    re.compile(pattern) for pattern in (r"\n\s*\n", r"""[a-z\d]{3}[.!?]["')\]”]*\s|[。！？]""", r"[,;]\s", r"\s")
]


def passages(pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each passage and its offset in the text that the pieces make up. Joined, the passages are that text."""
    offset, rest = 0, ""
    for piece in pieces:
        text, start = rest + piece, 0
        while len(text) - start > PASSAGE_CHARACTERS:
            end = _cut(text, start + PASSAGE_CHARACTERS // 4, start + PASSAGE_CHARACTERS)
            yield offset, text[start:end]
            offset, start = offset + end - start, end
        rest = text[start:]
    yield offset, rest


def _cut(text: str, earliest: int, latest: int) -> int:
    for pattern in _BREAKS:
        if ends := [match.end() for match in pattern.finditer(text, earliest, latest)]:
            return ends[-1]
    return latest
