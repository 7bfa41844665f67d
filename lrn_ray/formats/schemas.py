"""A row's fields as checked records: the native keys, and those of Choi, Onoe, Ren and the LRN authors."""

from collections.abc import Iterator, Mapping
from typing import Any

from lrn_ray.errors import InputError, RowError
from lrn_ray.files import to_json
from lrn_ray.records import Row, parse_offsets, parse_row, parse_string

Fields = dict[str, Any]
NATIVE_KEYS = ("id", "text", "start", "end", "mention", "labels")
# Keys of the id, the left context, the mention, the right context and the labels.
_CHOI = ("annot_id", "left_context_token", "mention_span", "right_context_token", "y_str")
_ONOE = ("ex_id", "left_context", "word", "right_context", "y_category")
_AUTHORS = ("id", "left_sentence", "mention", "right_sentence", "seq_labels")
_CONTEXT_KEYS = {
    frozenset({"mention_span"}): _CHOI,
    frozenset({"left_context", "word"}): _ONOE,
    frozenset({"left_sentence"}): _AUTHORS,
}
_REN = ("tokens", "mentions")
# Columns that `lrn preprocess` adds, so that its output can be an input.
_ATTRIBUTE_KEYS = ("origin", "extra", "offset", "context_attributes", "entity_attributes")


def rows_from(value: Any, default_id: str, origin: str) -> list[Row]:
    """In any of the schemas. Keys match in any letter case, and those that mean nothing to us pass through."""
    try:
        if not isinstance(value, Mapping):
            raise InputError("expected one JSON object a line")
        fields = fold_keys(value)
        used: tuple[str, ...] = _ATTRIBUTE_KEYS if "context_attributes" in fields else ()
        natives = {default_id: fields}
        if keys := next((keys for signs, keys in _CONTEXT_KEYS.items() if signs <= fields.keys()), None):
            used, natives = keys, {default_id: _from_contexts(fields, keys)}
        elif fields.keys() >= set(_REN):
            used = _REN
            natives = {f"{default_id}.{index}": native for index, native in enumerate(_from_ren(fields), 1)}
    except InputError as error:
        raise RowError(origin, str(error)) from None
    extra = _extra(value, (*NATIVE_KEYS, *used), origin)
    return [parse_row(native, name, origin, extra) for name, native in natives.items()]


def native_row(fields: Mapping[str, Any], default_id: str, origin: str) -> Row:
    """For a caller that has the native keys exactly."""
    return parse_row(fields, default_id, origin, _extra(fields, NATIVE_KEYS, origin))


def _extra(value: Mapping[Any, Any], used: tuple[str, ...], origin: str) -> Fields:
    extra = {str(key): item for key, item in value.items() if str(key).strip().lower() not in used}
    try:
        to_json(extra)
    except ValueError:
        raise RowError(origin, "an extra field holds a lone surrogate, or is nested too deep") from None
    return extra


def fold_keys(value: Mapping[Any, Any]) -> Fields:
    fields = {str(key).strip().lower(): item for key, item in value.items()}
    if len(fields) < len(value):
        raise InputError("two keys differ only in letter case or spaces")
    return fields


def _from_contexts(fields: Fields, keys: tuple[str, ...]) -> Fields:
    id_key, left, mention, right, labels = keys
    read = _sentence if keys is _AUTHORS else _tokens
    middle = " ".join(read(fields, mention)) if keys is _AUTHORS else parse_string(fields.get(mention), mention)
    return {
        **_join(read(fields, left), middle, read(fields, right)),
        "id": fields.get(id_key),
        "labels": fields.get(labels),
    }


def _from_ren(fields: Fields) -> Iterator[Fields]:
    tokens, mentions = _tokens(fields, "tokens"), fields["mentions"]
    if not isinstance(mentions, list) or not all(isinstance(mention, dict) for mention in mentions):
        raise InputError("mentions must be a list of objects")
    for mention in map(fold_keys, mentions):
        start, end = parse_offsets(mention)
        if not 0 <= start <= end <= len(tokens):
            raise InputError(f"the span {start}:{end} is out of range for {len(tokens)} tokens")
        span = _join(tokens[:start], " ".join(tokens[start:end]), tokens[end:])
        yield {**span, "labels": mention.get("labels")}


def _tokens(fields: Fields, key: str) -> list[str]:
    tokens = fields.get(key)
    if not isinstance(tokens, list) or not all(isinstance(token, str) for token in tokens):
        raise InputError(f"{key} must be a list of strings")
    return tokens


def _sentence(fields: Fields, key: str) -> list[str]:
    """A string, or a list of tokens."""
    return fields[key].split() if isinstance(fields.get(key), str) else _tokens(fields, key)


def _join(left: list[str], mention: str, right: list[str]) -> Fields:
    start = sum(len(token) + 1 for token in left)
    return {"text": " ".join([*left, mention, *right]), "start": start, "end": start + len(mention)}
