"""The predictor behind the command line, the Python call, batch jobs and HTTP."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from lrn_ray.attributes import Example
from lrn_ray.attributes.extractor import AttributeExtractor
from lrn_ray.chunks import chunks
from lrn_ray.config import ComputeConfig, MentionConfig, Precision, Thresholds, validated
from lrn_ray.decider import Decider, ranked_types
from lrn_ray.errors import InputError
from lrn_ray.evidence import Evidence
from lrn_ray.explanations import explain
from lrn_ray.files import local_folder
from lrn_ray.hardware import pick_device
from lrn_ray.inputs import Mention, Options, Request, parse_mentions
from lrn_ray.model.description import Description, find_model
from lrn_ray.model.network import LabelReasoningNetwork
from lrn_ray.model.phrases import PhraseScorer
from lrn_ray.model.weights import load_network
from lrn_ray.predictions import EntityType, Prediction
from lrn_ray.records import Document, Record
from lrn_ray.storage import Location
from lrn_ray.taxonomy import Labels, Taxonomy

if TYPE_CHECKING:
    import pandas

    from lrn_ray.mentions import MentionFinder

# Enough to sort into batches of like length, and it bounds the memory that a long list takes.
_CHUNK_ROWS = 2000
_REMEMBERED_LABEL_SETS = 16


class EntityTyper:
    """Tells what mentions are.

    >>> typer = EntityTyper.from_pretrained("runs/ultrafine/model")
    >>> typer.predict(["They were arrested by [[FBI agents]]."])[0].labels
    """

    def __init__(self, folder: Location, compute: ComputeConfig, mentions: MentionConfig | None = None) -> None:
        self._description = description = Description.load(folder)
        self._compute, self._mentions = compute, mentions or MentionConfig()
        device = pick_device(compute)
        networks: list[LabelReasoningNetwork] = []
        for own in description.network_folders(folder):
            model = Description.load(own).model if description.members else description.model
            networks.append(load_network(local_folder(own), model, description.attributes, description.labels))
            networks[-1].to(device).freeze(compute.precision)
        self._networks = networks
        self._scorer = lru_cache(_REMEMBERED_LABEL_SETS)(lambda labels: PhraseScorer(networks[0], labels.phrases))

    @classmethod
    def from_pretrained(
        cls,
        folder: str | os.PathLike[str],
        *,
        revision: str | None = None,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        precision: Precision = "auto",
        mentions: dict[str, Any] | None = None,
    ) -> "EntityTyper":
        """Load a model from a folder, a URI or a hub id. Raises `InputError` if it is missing, damaged or too new.

        `mentions` holds the settings for finding mentions in raw text, such as `{"finder": "stanza"}`.
        """
        compute = validated(ComputeConfig, {"device": device, "precision": precision}, "from_pretrained")
        return cls(find_model(folder, revision), compute, validated(MentionConfig, mentions or {}, "mentions"))

    @property
    def labels(self) -> tuple[str, ...]:
        return self._description.labels.names

    def predict(
        self, mentions: Mention | Iterable[Mention], *, labels: Labels | Taxonomy | None = None, explain: bool = False
    ) -> list[Prediction]:
        """One prediction a mention, in order.

        Give texts with [[marks]], records as mappings, or a pandas frame. In a text without a span, the mentions are
        found first. `labels` takes the place of the model's own. An invalid mention raises `InputError`.
        """
        options = Options(None if labels is None else Taxonomy.of(labels), explain)
        return self.answer([Request(parse_mentions(mentions), options)])[0]

    def predict_frame(
        self, frame: "pandas.DataFrame", *, labels: Labels | Taxonomy | None = None, explain: bool = False
    ) -> "pandas.DataFrame":
        """As `predict`, with a row a prediction. The frame's other columns pass through."""
        import pandas

        rows = [found.to_dict() for found in self.predict(frame, labels=labels, explain=explain)]
        return pandas.DataFrame(rows, columns=None if rows else ["id", "text", "start", "end", "mention", "types"])

    def answer(self, requests: Sequence[Request]) -> list[list[Prediction]]:
        """Each request's predictions. They share the encoders' batches, whatever their options."""
        records = self._find_mentions(requests)
        asked = [(record, request.options) for request, own in zip(requests, records, strict=True) for record in own]
        predictions = (
            prediction
            for chunk in chunks(asked, _CHUNK_ROWS)
            for prediction in self.predict_examples(
                self._extractor([record for record, _ in chunk]), [options for _, options in chunk]
            )
        )
        return [list(islice(predictions, len(own))) for own in records]

    def predict_examples(self, examples: Sequence[Example], options: Sequence[Options]) -> list[Prediction]:
        """For mentions whose attributes were extracted with this model's settings, each with its options."""
        evidence, summaries = self._evidence(examples)
        groups: dict[Options, list[int]] = defaultdict(list)
        # Run by run, as options with many labels are slow to hash.
        for own, run in groupby(range(len(options)), options.__getitem__):
            groups[own] += run
        predictions = {}
        for own, rows in groups.items():
            decider = self._decider(own.thresholds)
            typed = self._types(evidence[np.array(rows)], summaries[rows], decider, own.labels)
            for row, (types, behind) in zip(rows, typed, strict=True):
                why = (
                    explain(
                        evidence[row : row + 1], examples[row], self._description.labels, decider.thresholds, behind
                    )
                    if own.explain
                    else None
                )
                predictions[row] = Prediction.of(examples[row].record, types, why)
        return [predictions[row] for row in range(len(examples))]

    def scores(self, records: Sequence[Record]) -> Iterator[dict[str, float]]:
        """The score of each label on each mention's shortlist, kept or not."""
        labels = self._description.labels
        for chunk in chunks(records, _CHUNK_ROWS):
            evidence, _ = self._evidence(self._extractor(chunk))
            scores = self._description.decider.scores(evidence, labels)
            for shortlist, own in zip(evidence.label.tolist(), scores.tolist(), strict=True):
                yield {labels.names[label]: score for label, score in zip(shortlist, own, strict=True)}

    def _evidence(self, examples: Sequence[Example]) -> tuple[Evidence, Any]:
        evidence, summaries = self._networks[0].score_with_summaries(examples)
        return evidence.averaged_with([network.score(examples) for network in self._networks[1:]]), summaries

    def _decider(self, thresholds: Thresholds | None) -> Decider:
        decider = self._description.decider
        return decider.model_copy(update={"thresholds": thresholds}) if thresholds else decider

    def _types(
        self, evidence: Evidence, summaries: Any, decider: Decider, taxonomy: Taxonomy | None
    ) -> list[tuple[list[EntityType], dict[str, str]]]:
        """Each mention's types, and the model's label behind each one that has such a label."""
        labels = self._description.labels
        if taxonomy is None:
            return [(types, {found.label: found.label for found in types}) for types in decider.types(evidence, labels)]
        phrase_scores, phrase_places = self._scorer(taxonomy)(evidence, decider.scores(evidence, labels), summaries)
        scores, kept, best = taxonomy.choose(phrase_scores, decider.thresholds.decision)
        # The added last columns are what -1 picks: no place, and not induced.
        places = np.take_along_axis(np.pad(phrase_places, ((0, 0), (0, 1)), constant_values=-1), best, 1)
        induced = np.take_along_axis(np.pad(decider.induced(evidence), ((0, 0), (0, 1))), places, 1)
        columns = np.broadcast_to(np.arange(len(taxonomy.names)), scores.shape)
        behind: list[dict[str, str]] = [{} for _ in scores]
        for row, column in np.argwhere(kept & (places >= 0)):
            behind[row][taxonomy.names[column]] = labels.names[evidence.label[row, places[row, column]]]
        return list(zip(ranked_types(taxonomy.names, columns, scores, kept, induced), behind, strict=True))

    def _find_mentions(self, requests: Sequence[Request]) -> list[list[Record]]:
        documents = [row for request in requests for row in request.rows if isinstance(row, Document)]
        found = (mentions for chunk in chunks(documents, _CHUNK_ROWS) for mentions in self._finder(chunk))
        records = []
        for request in requests:
            own = [record for row in request.rows for record in (next(found) if isinstance(row, Document) else [row])]
            if request.max_mentions and len(own) > request.max_mentions:
                raise InputError(
                    f"the texts hold {len(own)} mentions, over the limit of {request.max_mentions} a request"
                )
            records.append(own)
        return records

    @cached_property
    def _extractor(self) -> AttributeExtractor:
        return AttributeExtractor(self._description.attributes, self._compute)

    @cached_property
    def _finder(self) -> "MentionFinder":
        from lrn_ray.mentions import MentionFinder

        return MentionFinder(self._mentions, self._compute)
