"""Answering a batch of requests so that one's fault stays its own."""

import logging
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lrn_ray.errors import InputError
from lrn_ray.files import to_json
from lrn_ray.inputs import Request

if TYPE_CHECKING:
    from lrn_ray.predictor import EntityTyper


@dataclass(frozen=True)
class Answer:
    """A value, not an exception: Ray would log an exception's message, which may quote the user's text."""

    status: int
    body: bytes
    mentions: int = 0


def answer_each(typer: "EntityTyper", requests: Sequence[Request]) -> list[Answer]:
    """All together if that works. Otherwise by halves, down to the request that fails."""
    try:
        return [
            Answer(200, to_json({"results": [found.to_dict() for found in predictions]}), len(predictions))
            for predictions in typer.answer(requests)
        ]
    except Exception as error:
        if len(requests) == 1:
            return [_refusal(error)]
    half = len(requests) // 2
    return [*answer_each(typer, requests[:half]), *answer_each(typer, requests[half:])]


def _refusal(error: Exception) -> Answer:
    if isinstance(error, InputError):
        return Answer(422, to_json({"detail": str(error)}))
    logging.getLogger("ray.serve").error(
        "%s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    )
    return Answer(500, to_json({"detail": "the model failed on this request"}))
