"""JSON lines and JSON arrays."""

import json
import re
from collections.abc import Iterator

from lrn_ray.errors import InputError
from lrn_ray.files import MAX_LINE_CHARACTERS, open_text, read_lines
from lrn_ray.formats.raw import RawRow
from lrn_ray.storage import Location

_ARRAY = re.compile(r"\s*\[\s*(?=[{\]])")
_AFTER_ITEM = re.compile(r"\s*([,\]])\s*")
_BLOCK = 2**16


def read_json_rows(path: Location, name: str) -> Iterator[RawRow]:
    with open_text(path, name) as file:
        is_array = _ARRAY.match(file.read(_BLOCK))
    return _read_array(path, name) if is_array else _read_lines(path, name)


def _read_lines(path: Location, name: str) -> Iterator[RawRow]:
    for number, line in read_lines(path, name):
        if line.strip():
            try:
                row = RawRow(number, json.loads(line))
            except (ValueError, RecursionError) as error:
                row = RawRow(
                    number, line, f"not valid JSON ({getattr(error, 'msg', error)}); expected one object a line"
                )
            yield row


def _read_array(path: Location, name: str) -> Iterator[RawRow]:
    """Item by item, numbered from 1, so that a large array is never held whole."""
    decode = json.JSONDecoder().raw_decode
    with open_text(path, name) as file:
        text = file.read(_BLOCK).lstrip()[1:].lstrip()
        start, number, closed = int(text[0] == "]"), 1, text[0] == "]"
        while not closed:
            try:
                value, end = decode(text, start)
                if not (after := _AFTER_ITEM.match(text, end)):
                    raise ValueError("expected a comma or a closing bracket")
            except (ValueError, RecursionError) as error:
                # The item may only be cut short by the block.
                if len(text) - start > MAX_LINE_CHARACTERS or not (more := file.read(max(_BLOCK, len(text) - start))):
                    raise InputError(
                        f"{name}: item {number} of the array is not valid JSON ({getattr(error, 'msg', error)}), "
                        f"or is over the limit of {MAX_LINE_CHARACTERS:,} characters"
                    ) from None
                text, start = (text[start:] + more).lstrip(), 0
                continue
            yield RawRow(number, value)
            start, number, closed = after.end(), number + 1, after[1] == "]"
        if (text[start:] + file.read(_BLOCK)).strip():
            raise InputError(f"{name}: not valid JSON: something follows the array")
