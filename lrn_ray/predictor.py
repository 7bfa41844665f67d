"""The predictor behind the command line, the Python call and batch jobs."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from lrn_ray.attributes import Example
from lrn_ray.attributes.extractor import AttributeExtractor
from lrn_ray.chunks import chunks
from lrn_ray.config import ComputeConfig, Precision
from lrn_ray.errors import InputError
from lrn_ray.hardware import pick_device, pick_dtype
from lrn_ray.model.description import Description
from lrn_ray.model.weights import load_network
from lrn_ray.records import Prediction, Record, parse_record

Mention = str | Mapping[str, Any]
# Enough to sort into batches of like length, and it bounds the memory that a long list takes.
_CHUNK_ROWS = 2000


class EntityTyper:
    """Tells what mentions are.

    >>> typer = EntityTyper.from_pretrained("runs/ultrafine/model")
    >>> typer.predict(["They were arrested by [[FBI agents]]."])[0].labels
    """

    def __init__(self, folder: Path, compute: ComputeConfig) -> None:
        self._description = description = Description.load(folder)
        self._compute = compute
        device = pick_device(compute)
        self._network = load_network(folder, description.model, description.attributes, description.labels).to(device)
        self._network.freeze(pick_dtype(compute.precision, device))

    @classmethod
    def from_pretrained(
        cls,
        folder: str | os.PathLike[str],
        *,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        precision: Precision = "auto",
    ) -> "EntityTyper":
        """Load a model folder. Raises `InputError` if it is missing, damaged or too new."""
        return cls(Path(folder).expanduser(), ComputeConfig(device=device, precision=precision))

    @property
    def labels(self) -> tuple[str, ...]:
        return self._description.labels.names

    def predict(self, mentions: Mention | Iterable[Mention]) -> list[Prediction]:
        """One prediction a mention, in order. A mention is a text with [[marks]], or a record as a mapping.

        Raises `InputError`, naming the mention's place from 1, before any work if one is invalid.
        """
        records = []
        for number, mention in enumerate([mentions] if isinstance(mentions, str | Mapping) else mentions, 1):
            if not isinstance(mention, str | Mapping):
                raise InputError(f"mention {number}: expected a string or a mapping, not {type(mention).__name__}")
            fields = {"text": mention} if isinstance(mention, str) else mention
            records.append(parse_record(fields, str(number), f"mention {number}"))
        return [prediction for chunk in chunks(records, _CHUNK_ROWS) for prediction in self.predict_records(chunk)]

    def predict_records(self, records: Sequence[Record]) -> list[Prediction]:
        return self.predict_examples(self._extractor(records))

    def predict_examples(self, examples: Sequence[Example]) -> list[Prediction]:
        """For mentions whose attributes were extracted with this model's settings."""
        types = self._description.decider.types(self._network.score(examples), self._description.labels)
        return [Prediction.of(example.record, found) for example, found in zip(examples, types, strict=True)]

    @cached_property
    def _extractor(self) -> AttributeExtractor:
        return AttributeExtractor(self._description.attributes, self._compute)
