"""The lemmas of a text's content words, by simplemma or by Stanza."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import simplemma

from lrn_ray.config import AttributeConfig
from lrn_ray.errors import InputError

_STOP_WORDS = """
a about above after again against all also am an and another any are as at be because been before being below between
both but by can could d did do does doing down during each either else few for from further had has have having he her
here hers herself him himself his how i if in into is it its itself just ll m may me might more most much must my
myself neither no nor not now of off on once only or other others our ours ourselves out over own re s same shall she
should so some such t than that the their theirs them themselves then there these they this those through to too under
until up upon us ve very was we were what when where whether which while who whom whose why will with within without
would you your yours yourself yourselves
"""
STOP_WORDS = frozenset(_STOP_WORDS.split())
_WORD = re.compile(r"[^\W_]+(?:-[^\W_]+)*")


class Lemmatizer(Protocol):
    def __call__(self, texts: Sequence[str]) -> list[list[str]]:
        """For each text, its non-stop words as lower-case lemmas, in order and without repeats."""


def load_lemmatizer(config: AttributeConfig) -> Lemmatizer:
    return _Stanza(config) if config.lemmatizer == "stanza" else _Simplemma(config.language)


def _content_words(lemmas_by_word: Iterable[tuple[str, str]]) -> list[str]:
    lemmas = (lemma.lower() for word, lemma in lemmas_by_word if word.lower() not in STOP_WORDS)
    return list(dict.fromkeys(lemma for lemma in lemmas if lemma not in STOP_WORDS and any(map(str.isalpha, lemma))))


class _Simplemma:
    def __init__(self, language: str) -> None:
        self._language = language
        try:
            simplemma.lemmatize("a", language)
        except ValueError:
            raise InputError(f"attributes.language: simplemma has no language {language!r}") from None

    def __call__(self, texts: Sequence[str]) -> list[list[str]]:
        return [
            _content_words((word, simplemma.lemmatize(word.lower(), self._language)) for word in _WORD.findall(text))
            for text in texts
        ]


def load_stanza(language: str, folder: str | None, processors: str, setting: str) -> Any:
    """A given folder is used as it is. Otherwise Stanza downloads what its own folder lacks."""
    import stanza

    source = (
        {"dir": folder, "download_method": None}
        if folder
        else {"download_method": stanza.DownloadMethod.REUSE_RESOURCES}
    )
    try:
        return stanza.Pipeline(language, processors=processors, logging_level="ERROR", **source)
    except (OSError, ValueError) as error:
        raise InputError(f"{setting} is stanza, but its models did not load: {error}") from None


class _Stanza:
    def __init__(self, config: AttributeConfig) -> None:
        self._pipeline = load_stanza(config.language, config.stanza_dir, "tokenize,pos,lemma", "attributes.lemmatizer")

    def __call__(self, texts: Sequence[str]) -> list[list[str]]:
        return [
            _content_words((word.text, word.lemma or word.text) for word in document.iter_words())
            for document in self._pipeline.bulk_process(list(texts))
        ]
