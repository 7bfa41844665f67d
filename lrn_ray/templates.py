"""A mention in its context, written into a template, as token ids."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any

from tokenizers import Encoding, Tokenizer

from lrn_ray.attributes.lemmas import STOP_WORDS
from lrn_ray.errors import RowError
from lrn_ray.records import Record

_HEAD_WORDS = 8
_HEAD_CHARACTERS = 80
# Context is first cut by characters, so that a book costs no more than a paragraph.
_CHARACTERS_PER_TOKEN = 12
_REMEMBERED_WORDS = 50_000

_TREEBANK = {
    "-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}", "``": '"', "''": '"',
}  # fmt: skip
_TREEBANK_TOKEN = re.compile("|".join(_TREEBANK))
_SPLIT_OFF = re.compile(r" (?:(?=(?:[,.;:!?%)]|'(?:s|re|ve|d|m|ll)|n't)(?: |$))|(?<=[($] ))")
_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")


def tidy(text: str) -> str:
    """Text as the model sees it: composed, plainly spaced, and with Treebank tokenisation undone.

    Benchmarks come tokenised and users' text does not, so both are brought to one form.
    """
    text = " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())
    return _SPLIT_OFF.sub("", _TREEBANK_TOKEN.sub(lambda match: _TREEBANK[match[0]], text))


def _plain_text_tokenizer(tokenizer: Tokenizer) -> Tokenizer:
    """A copy that neither pads nor truncates, and reads `[MASK]` and the like as ordinary text."""
    tokenizer = Tokenizer.from_str(tokenizer.to_str())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    return tokenizer


@dataclass(frozen=True, slots=True)
class Prompt:
    """Token ids, and the position whose state stands for the mention: the mask, or else [CLS]."""

    ids: list[int]
    focus: int
    is_bare: bool = False
    """The mention is a pronoun or another stop word."""


class PromptWriter:
    """Fills templates. Context is trimmed to `max_tokens` in all; the mention is never cut."""

    def __init__(self, tokenizer: Any, max_tokens: int, max_positions: int) -> None:
        self._tokenizer = _plain_text_tokenizer(tokenizer.backend_tokenizer)
        self._cls, self._sep, self._mask = tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.mask_token_id
        self._max_tokens = min(max_tokens, max_positions)
        self._max_positions = max_positions
        # No token spans a space in these families, and looking a word up is far quicker than encoding it again.
        self._first_word = lru_cache(_REMEMBERED_WORDS)(lambda word: self._encode(word).ids)
        self._later_word = lru_cache(_REMEMBERED_WORDS)(lambda word: self._encode(" " + word).ids)

    def pieces(self, text: str) -> list[int]:
        return list(chain.from_iterable(self._by_word(text.split(" "))))

    def _by_word(self, words: list[str]) -> list[list[int]]:
        return [self._first_word(words[0]), *map(self._later_word, words[1:])]

    def _encode(self, text: str) -> Encoding:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def write(self, template: str, records: Sequence[Record]) -> list[Prompt]:
        return [self._write_one(template, record) for record in records]

    def _write_one(self, template: str, record: Record) -> Prompt:
        reach = self._max_tokens * _CHARACTERS_PER_TOKEN
        left = tidy(record.text[max(0, record.start - reach) : record.start])
        right = tidy(record.text[record.end : record.end + reach])
        mention = tidy(record.mention)
        prompt = self._fill(template, left, mention, right)
        while len(prompt.ids) > self._max_tokens and (left or right):
            left, right = self._trim(left, right, len(prompt.ids) - self._max_tokens)
            prompt = self._fill(template, left, mention, right)
        if len(prompt.ids) > self._max_positions:
            raise RowError(
                record.origin,
                f"the mention and its template take {len(prompt.ids)} tokens, "
                f"over the model's limit of {self._max_positions}",
            )
        return prompt

    def _fill(self, template: str, left: str, mention: str, right: str) -> Prompt:
        before, after = render(template, left, mention, right)
        ids = [self._cls, *self.pieces(before)]
        if after is None:
            return Prompt([*ids, self._sep], 0)
        return Prompt([*ids, self._mask, *self.pieces(after), self._sep], len(ids), mention.lower() in STOP_WORDS)

    def _trim(self, left: str, right: str, excess: int) -> tuple[str, str]:
        """Drop `excess` tokens from the far ends, from the longer side first."""
        left_words, right_words = left.split(" "), right.split(" ")
        before, after = ([0, *accumulate(map(len, self._by_word(words)))] for words in (left_words, right_words))
        room = before[-1] + after[-1] - excess
        if room <= 0:
            return "", ""
        keep_before = min(before[-1], max(room // 2, room - after[-1]))
        if keep_before < before[-1]:
            left = self._cut(left_words, before, before[-1] - keep_before)[1]
        if room - keep_before < after[-1]:
            right = self._cut(right_words, after, room - keep_before)[0]
        return left.strip(), right.strip()

    def _cut(self, words: list[str], starts: list[int], count: int) -> tuple[str, str]:
        """The text of the first `count` tokens, and of the rest. A character that both share is in neither."""
        place = bisect_right(starts, count) - 1
        head, tail = words[:place], words[place:]
        if inside := count - starts[place]:
            word = " " * bool(place) + words[place]
            offsets = self._encode(word).offsets
            head.append(word[: offsets[inside][0]].lstrip())
            tail[0] = word[offsets[inside - 1][1] :]
        return " ".join(head), " ".join(tail)


def render(template: str, left: str, mention: str, right: str) -> tuple[str, str | None]:
    """The text before the mask and, if there is a mask, the text after it."""
    head = " ".join(mention.split()[:_HEAD_WORDS])[:_HEAD_CHARACTERS]
    before, *after = (
        part.format(left=left, mention=mention, right=right, head=head) for part in template.split("{mask}")
    )
    # The mask stands in as a word, so that the space after it is kept or dropped as any other.
    return tidy(before), tidy("x" + after[0])[1:] if after else None
