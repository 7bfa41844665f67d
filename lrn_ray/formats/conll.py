"""CoNLL: a token and its tag a line, a blank line between sentences; IO, BIO or BIOES tags."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, islice

from lrn_ray.errors import InputError
from lrn_ray.files import read_lines
from lrn_ray.formats.raw import RawRow
from lrn_ray.storage import Location

# Each mention's record holds its sentence, so this bounds what a file without blank lines would cost.
MAX_SENTENCE_TOKENS = 5000
_TAG = re.compile(r"(?:([BIESLU])-)?(.+)")
_COMMENT = re.compile(r"-DOCSTART-|# ?\w[\w .]*=")


def looks_like_conll(lines: Sequence[str]) -> bool:
    """Whether nearly all lines have the same few columns, and the last one holds tags."""
    rows = [_columns(line) for line in lines if line.strip() and not _COMMENT.match(line)]
    regular = [row for row in rows if len(row) == len(rows[len(rows) // 2]) > 1]
    tagged = [row for row in regular if row[-1] == "O" or re.match(r"[BI]-\w", row[-1])]
    return len(regular) > 0.9 * len(rows) and len(tagged) > 0.3 * len(rows)


def read_conll(path: Location, name: str) -> Iterator[RawRow]:
    """A native row for each mention, numbered by the line of its first token."""
    lines = ((number, line) for number, line in read_lines(path, name) if not _COMMENT.match(line))
    for is_sentence, group in groupby(lines, lambda numbered: bool(numbered[1].strip())):
        sentence = list(islice(group, MAX_SENTENCE_TOKENS + 1)) if is_sentence else []
        if len(sentence) > MAX_SENTENCE_TOKENS:
            raise InputError(
                f"{name}:{sentence[0][0]}: the sentence is over the limit of {MAX_SENTENCE_TOKENS:,} tokens"
            )
        rows = [_columns(line) for _, line in sentence]
        if short := [number for (number, _), row in zip(sentence, rows, strict=True) if len(row) < 2]:
            yield RawRow(short[0], "".join(line for _, line in sentence), "expected a token and its tag")
            continue
        text = " ".join(row[0] for row in rows)
        starts = [0, *accumulate(len(row[0]) + 1 for row in rows)]
        for first, last, label in tagged_spans([row[-1] for row in rows]):
            span = {"start": starts[first], "end": starts[last] - 1}
            yield RawRow(sentence[first][0], {"text": text, **span, "labels": [label]})


def tagged_spans(tags: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """Each run of one label: its first token, the token after its last, and the label."""
    first, current, ended = 0, None, False
    for place, tag in enumerate([*tags, "O"]):
        prefix, label = match.groups() if tag not in ("O", "o") and (match := _TAG.match(tag)) else (None, None)
        if label != current or ended or prefix in ("B", "S", "U"):
            if current:
                yield first, place, current
            first, current = place, label
        ended = prefix in ("E", "L", "S", "U")


def _columns(line: str) -> list[str]:
    return re.split(" *\t[\t ]*" if "\t" in line.strip() else " +", line.strip(" \t\r\n"))
