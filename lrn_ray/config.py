"""Every setting and its default. Recipes and `--set` override these."""

import math
from collections.abc import Mapping
from string import Formatter
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from lrn_ray.dotted import flatten, nested
from lrn_ray.errors import InputError

Checked = TypeVar("Checked", bound=BaseModel)
TEMPLATE_FIELDS = ("left", "mention", "right", "head", "mask")


def _check_template(template: str) -> str:
    parts = [part for part in Formatter().parse(template) if part[1] is not None]
    fields = [str(name) for _, name, _, _ in parts]
    if any(spec or conversion for _, _, spec, conversion in parts) or "{{mask}}" in template:
        raise ValueError("write each field plainly, as {mention}")
    if unknown := set(fields) - set(TEMPLATE_FIELDS):
        raise ValueError(f"unknown field {{{min(unknown)}}}; use {', '.join(TEMPLATE_FIELDS)}")
    if repeated := [name for name in ("left", "right", "mask") if fields.count(name) > 1]:
        raise ValueError(f"{{{repeated[0]}}} may stand only once")
    return template


def _check_mask(template: str) -> str:
    if "{mask}" not in template:
        raise ValueError("the template needs a {mask}")
    return template


Template = Annotated[str, AfterValidator(_check_template)]
MaskedTemplate = Annotated[Template, AfterValidator(_check_mask)]
Share = Annotated[float, Field(ge=0, le=1)]
Precision = Literal["auto", "fp32", "bf16"]
Rule = Literal["calibrated", "union", "cutoff"]


class Section(BaseModel):
    """A group of settings that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class DataConfig(Section):
    """Which files of the data folder are read, if not `train.*` and the like, and which labels the model has."""

    train: str | None = None
    dev: str | None = None
    test: str | None = None
    types: str | None = None
    label_set: Literal["given", "train", "all_splits"] = "given"
    skip_invalid: bool = False


class AttributeConfig(Section):
    """How attributes are extracted. A model keeps these, to extract alike when it predicts."""

    masked_lm: str = "google-bert/bert-base-uncased"
    revision: str | None = None
    templates: tuple[MaskedTemplate, ...] = ("{left} {mention} and any other {mask} {right}",)
    entity: bool = True
    top_k: Annotated[int, Field(ge=1, le=100)] = 10
    max_tokens: Annotated[int, Field(ge=16)] = 64
    lemmatizer: Literal["simplemma", "stanza"] = "simplemma"
    stanza_dir: str | None = None
    language: str = "en"


class DecoderConfig(Section):
    """Deductive reasoning."""

    enabled: bool = True
    premise_attention: bool = True
    contextual_attention: bool = True
    loss: Literal["set", "cross_entropy"] = "set"
    hidden_size: PositiveInt = 256
    label_embedding_size: PositiveInt = 100
    candidates: PositiveInt = 128
    max_steps: PositiveInt = 20
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1


class GraphConfig(Section):
    """Inductive reasoning."""

    enabled: bool = True
    equations: Literal["smooth", "paper"] = "smooth"
    synthetic_attributes: NonNegativeInt = 0
    vectors: str = "sentence-transformers/all-MiniLM-L6-v2"
    glove: str | None = None
    neighbours: PositiveInt = 3
    min_cosine: Annotated[float, Field(ge=0, lt=1)] = 0.6
    loss_weight: NonNegativeFloat = 1.0


class ModelConfig(Section):
    """The network."""

    encoder: str = "answerdotai/ModernBERT-base"
    revision: str | None = None
    prompt: Template = "{left} [ {mention} ] {right} {head} and any other {mask}."
    max_tokens: Annotated[int, Field(ge=16)] = 128
    narrow_from: PositiveInt | None = None
    readout: Literal["names", "vectors", "linear", "none"] = "names"
    decoder: DecoderConfig = DecoderConfig()
    graph: GraphConfig = GraphConfig()
    associations: bool = True
    rule: Rule = "calibrated"

    @property
    def has_mask(self) -> bool:
        return "{mask}" in self.prompt

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.readout == "names" and not self.has_mask:
            raise ValueError("the prompt needs a {mask}, unless readout is vectors, linear or none")
        if self.readout == "none" and self.rule == "cutoff":
            raise ValueError("the rule cutoff needs a readout")
        if self.narrow_from and (self.decoder.enabled or not self.has_mask):
            raise ValueError("narrow_from needs a prompt with a {mask}, and no decoder")
        needs_decoder = {
            "graph.enabled": self.graph.enabled,
            "the rule union": self.rule == "union",
            "readout none": self.readout == "none",
        }
        if not self.decoder.enabled and any(needs_decoder.values()):
            raise ValueError(f"{max(needs_decoder, key=needs_decoder.__getitem__)} needs decoder.enabled")
        return self


class TrainConfig(Section):
    """Optimisation. `batch_size` is global: workers share each batch."""

    init: str | None = None
    seed: NonNegativeInt = 0
    epochs: NonNegativeInt = 2
    score_every: PositiveInt = 1
    batch_size: PositiveInt = 16
    encoder_rate: NonNegativeFloat = 5e-5
    offset_rate: NonNegativeFloat = 2e-4
    prior_rate: NonNegativeFloat = 1e-2
    reasoning_rate: NonNegativeFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.01
    warmup: Share = 0.06
    clip: PositiveFloat = 1.0
    frozen_layers: NonNegativeInt = 0
    encoder_dropout: bool = False

    @model_validator(mode="after")
    def _check_epochs(self) -> Self:
        if not self.epochs and not self.init:
            raise ValueError("epochs must be greater than 0, unless there is a trained model to start from")
        return self

    def steps(self, rows: int) -> int:
        return self.epochs * math.ceil(rows / self.batch_size)


class Thresholds(Section):
    """What turns scores into a set of types."""

    theta_c: Share = 0.01
    theta_s: Share = 0.02
    decision: Share = 0.25


class TuneConfig(Section):
    """The search for thresholds."""

    trials: PositiveInt = 60
    theta_c: tuple[PositiveFloat, Share] = (0.001, 0.3)
    theta_s: tuple[PositiveFloat, Share] = (0.002, 0.5)
    decision: tuple[PositiveFloat, Share] = (0.15, 0.45)

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name in Thresholds.model_fields:
            low, high = getattr(self, name)
            if low > high:
                raise ValueError(f"{name} must be [low, high]")
        return self


class MentionConfig(Section):
    """How mentions are found in raw text."""

    finder: Literal["transformers", "stanza", "rules"] = "transformers"
    model: str = "dslim/bert-base-NER"
    revision: str | None = None
    stanza_dir: str | None = None
    language: str = "en"


class DistillConfig(Section):
    """What the teacher scores."""

    per_kind: PositiveInt = 2
    held_out: PositiveInt = 1000


class ServeConfig(Section):
    """The HTTP service's limits and size."""

    max_body_bytes: PositiveInt = 2**20
    max_text_characters: PositiveInt = 100_000
    max_raw_characters: PositiveInt = 20_000
    max_mentions: PositiveInt = 256
    max_labels: PositiveInt = 1000
    batch_mentions: PositiveInt = 64
    queue_mentions: PositiveInt = 256
    min_replicas: PositiveInt = 1
    max_replicas: PositiveInt = 1

    @model_validator(mode="after")
    def _check_replicas(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError("min_replicas is over max_replicas")
        return self


class ComputeConfig(Section):
    """Where and how work runs. None of it belongs to a model."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Precision = "auto"
    train_workers: PositiveInt | None = None
    actors: PositiveInt | None = None
    shard_rows: PositiveInt = 500
    ray_from_rows: NonNegativeInt = 5000
    scratch: str | None = None
    checkpoint_steps: PositiveInt = 1000


class Config(Section):
    """A whole recipe."""

    data: DataConfig = DataConfig()
    attributes: AttributeConfig = AttributeConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    ensemble: tuple[dict[str, Any], ...] = ()
    """For each further member, the `model` and `train` settings in which it differs."""
    tune: TuneConfig = TuneConfig()
    distill: DistillConfig = DistillConfig()
    compute: ComputeConfig = ComputeConfig()
    mentions: MentionConfig = MentionConfig()
    serve: ServeConfig = ServeConfig()

    def updated(self, values: Mapping[str, Any], origin: str = "settings") -> "Config":
        """With other values for some dotted keys."""
        return validated(Config, nested((*flatten(self.model_dump(mode="json")), *flatten(values))), origin)

    def members(self) -> list["Config"]:
        """The settings of each network to train: these, then those of the `ensemble`."""
        first = self.model_copy(update={"ensemble": ()})
        members = [first]
        for number, member in enumerate(self.ensemble, 1):
            values = dict(flatten(member))
            if others := [key for key in values if not key.startswith(("model.", "train."))]:
                raise InputError(f"ensemble member {number}: {others[0]}: only model.* and train.* can differ")
            own_encoder = {"model.revision": None} if "model.encoder" in values else {}
            members.append(first.updated(own_encoder | values, f"ensemble member {number}"))
        return members


STUDENT_ENCODER = "sentence-transformers/all-MiniLM-L12-v2"
# Where `lrn distill` differs from the defaults above.
STUDENT = {
    "attributes": {"templates": [], "entity": False},
    "model": {
        "encoder": STUDENT_ENCODER,
        "prompt": "{left} {mask} {mention} ] {right}",
        "max_tokens": 48,
        "narrow_from": 3,
        "readout": "vectors",
        "decoder": {"enabled": False},
        "graph": {"enabled": False, "vectors": STUDENT_ENCODER},
        "associations": False,
    },
    "train": {
        "epochs": 4,
        "batch_size": 64,
        "encoder_rate": 2.5e-4,
        "offset_rate": 2e-3,
        "frozen_layers": 3,
        "score_every": 100,
    },
    "mentions": {"finder": "rules"},
}


def validated(kind: type[Checked], values: Any, origin: str) -> Checked:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{origin}: {_describe(error)}") from None


def _describe(error: ValidationError) -> str:
    """Pydantic's findings on one line."""
    return "; ".join(
        ".".join(map(str, fault["loc"]))
        + ": "
        + ("no such setting" if fault["type"] == "extra_forbidden" else fault["msg"])
        for fault in error.errors()
    )
