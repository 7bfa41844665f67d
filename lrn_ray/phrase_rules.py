"""Names, noun phrases and pronouns in English text, by rules that need no model. The spans are rough."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

import simplemma

from lrn_ray.attributes.lemmas import STOP_WORDS

Kind = Literal["name", "noun_phrase", "pronoun"]

_WORD = re.compile(r"-[LR][RSC]B-|n't|['’]s\b|(?:[^\W\d_]\.){2,}|\w+(?:[-&]\w+|[.,]\d+|['’](?!s\b)\w+)*|\S")
_OTHER_WORDS = """
across along among amongst around behind beside beyond despite including inside like near onto outside per since
throughout toward towards unlike via whereas although though however instead already always never often still even yet
later soon ago almost well rather away back together today therefore thus meanwhile perhaps n't cannot
said says say became become becomes began took made went came gave got won led held told saw found left known born
"""
# Each word becomes a letter, and a phrase is a pattern of letters.
_CLASSES = {
    **dict.fromkeys([*STOP_WORDS, *_OTHER_WORDS.split()], "x"),
    **dict.fromkeys(["a", "an", "the", "this", "these", "those", "its", "his", "their", "our", "my", "your"], "d"),
    **dict.fromkeys(["some", "many", "several", "other", "another", "each", "every"], "d"),
    **dict.fromkeys(["he", "she", "it", "they", "we", "i", "you", "him", "them", "me", "us"], "p"),
    **dict.fromkeys(["in", "for", "on", "with", "from", "at", "by"], "r"),
    **dict.fromkeys(["to", "will", "would", "can", "could", "may", "might", "must", "should", "not", "who"], "t"),
    **dict.fromkeys(["'s", "’s"], "s"),
    **dict.fromkeys(["-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"], "x"),
    "of": "o",
    "her": "h",
}
# C is capitalised, n any other noun or adjective, v a verb's inflected form, and 9 a number.
_PATTERNS: dict[Kind, re.Pattern[str]] = {
    "name": re.compile("C+(?:od?C+)?"),
    "noun_phrase": re.compile("(?:[dh]v?[Cn9]*|(?<![ptvnC9])(?:[Cn9]+s)?[Cn9]*)n(?:od?[Cn9]*[Cn])?"),
    "pronoun": re.compile("p|h(?![Cn9])"),
}
# Not after an initial or a title.
_SENTENCE_END = re.compile(r"""(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\bMrs)[.!?]["')\]”]*\s+(?=["'`(“]*\s*[A-Z])|\n\s*\n""")


def find_phrases(text: str) -> Iterator[tuple[Kind, int, int]]:
    """Each phrase's kind and span. Those of different kinds may overlap."""
    words = list(_WORD.finditer(text))
    letters = "".join(_letter(word[0], not place or words[place - 1][0] in '.!?"“') for place, word in enumerate(words))
    for kind, pattern in _PATTERNS.items():
        for match in pattern.finditer(letters):
            yield kind, words[match.start()].start(), words[match.end() - 1].end()


def sentences(text: str) -> Iterator[tuple[int, int]]:
    """Spans that make up the text."""
    start = 0
    for end in _SENTENCE_END.finditer(text):
        yield start, end.end()
        start = end.end()
    yield start, len(text)


@lru_cache(50_000)
def _letter(word: str, starts_sentence: bool) -> str:
    lower = word.lower()
    is_acronym = word.isupper() and len(word) > 1
    if lower in _CLASSES and not is_acronym:
        return _CLASSES[lower]
    if not word[0].isalnum():
        return "x"
    if word[0].isdigit():
        return "9"
    is_common = starts_sentence and not is_acronym and simplemma.lemmatize(word, "en").islower()
    if word[0].isupper() and not is_common:
        return "C"
    if (lower.endswith("ly") and not lower.endswith(("mily", "mbly", "pply", "ally"))) or lower.endswith("cally"):
        return "x"
    is_inflected = simplemma.lemmatize(lower, "en").lower() != lower
    return "v" if is_inflected and not lower.endswith(("s", "men", "people", "children", "er", "est")) else "n"
