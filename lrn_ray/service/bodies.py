"""The bodies of requests and responses, and the limits on them."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from lrn_ray.config import ServeConfig, Share, Thresholds
from lrn_ray.errors import InputError
from lrn_ray.files import to_json
from lrn_ray.formats.schemas import native_row
from lrn_ray.inputs import Options, Request
from lrn_ray.predictions import EntityType, Explanation
from lrn_ray.records import Document, Row
from lrn_ray.taxonomy import Taxonomy


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class MentionBody(_Body):
    """The span is `start` and `end`, or `mention`, or [[marks]]. Without one, the text's mentions are found."""

    model_config = ConfigDict(extra="allow")

    text: str
    id: str | int | None = None
    start: Annotated[int | None, Field(ge=0, description="In Unicode code points.")] = None
    end: Annotated[int | None, Field(ge=0, description="Exclusive.")] = None
    mention: str | None = None


class ThresholdChange(_Body):
    """Those left out stay as they are."""

    theta_c: Share | None = None
    theta_s: Share | None = None
    decision: Share | None = None

    def applied_to(self, thresholds: Thresholds) -> Thresholds:
        return thresholds.model_copy(update=self.model_dump(exclude_none=True))


class TypesRequest(_Body):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"mentions": [{"text": "They were arrested by [[FBI agents]]."}]}]}
    )

    mentions: list[MentionBody | str]
    labels: Annotated[
        list[str] | dict[str, list[str]] | None,
        Field(description="Your own labels in place of the model's: names, or names with their synonyms."),
    ] = None
    explain: bool = False
    thresholds: ThresholdChange | None = None

    def checked(self, limits: ServeConfig, defaults: Options) -> Request:
        """Raises `InputError`, naming the limit or the mention."""
        _within(len(self.mentions), "mentions", limits, "max_mentions")
        rows = [_row(mention, number, limits) for number, mention in enumerate(self.mentions, 1)]
        # Each mention that is found repeats its document's fields, and finding them is the slow part.
        sizes = (len(row.text) + len(row.id) + len(to_json(row.extra)) for row in rows if isinstance(row, Document))
        _within(sum(sizes), "characters in texts without a span and their fields", limits, "max_raw_characters")
        labels = defaults.labels
        if self.labels is not None:
            synonyms = sum(map(len, self.labels.values())) if isinstance(self.labels, dict) else 0
            _within(len(self.labels) + synonyms, "labels and synonyms", limits, "max_labels")
            labels = Taxonomy.of(self.labels)
            _within(len(labels.names), "labels with their parents", limits, "max_labels")
        thresholds = defaults.thresholds
        if self.thresholds and thresholds:
            thresholds = self.thresholds.applied_to(thresholds)
        return Request(rows, Options(labels, self.explain, thresholds), limits.max_mentions)


class PredictionBody(BaseModel):
    """A mention's other fields pass through. One that was found names its `document`."""

    model_config = ConfigDict(extra="allow")

    id: str
    text: str
    start: int
    end: int
    mention: str
    types: list[EntityType]
    explanation: Explanation | None = None


class TypesResponse(BaseModel):
    results: list[PredictionBody]


class ModelInformation(BaseModel):
    version: str
    encoder: str
    masked_lm: str | None
    labels: int
    dev_f1: float
    thresholds: Thresholds
    limits: dict[str, int]


class Fault(BaseModel):
    detail: str


def _row(mention: MentionBody | str, number: int, limits: ServeConfig) -> Row:
    fields: dict[str, Any] = {"text": mention} if isinstance(mention, str) else dict(mention)
    _within(len(fields["text"]), f"characters in mention {number}'s text", limits, "max_text_characters")
    return native_row(fields, str(number), f"mention {number}")


def _within(count: int, what: str, limits: ServeConfig, setting: str) -> None:
    if count > (limit := getattr(limits, setting)):
        raise InputError(f"{count:,} {what} are over the limit of {limit:,} (serve.{setting})")
