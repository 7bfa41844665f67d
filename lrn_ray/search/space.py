"""A search space, as the files in tune/ give it."""

import json
from typing import Annotated, Any, Self

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import Field, PositiveInt, model_validator

from lrn_ray.config import Config, Section, validated
from lrn_ray.dotted import flatten
from lrn_ray.errors import InputError
from lrn_ray.files import read_yaml
from lrn_ray.storage import Location

Point = dict[str, Any]
"""A value for each key of the space, and perhaps a variant's name."""
VARIANT = "variant"


class Range(Section):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 for a log scale")
        return self


class Space(Section):
    space: dict[str, Range | Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    start: list[Point] = Field(default_factory=list)
    trials: PositiveInt | None = None
    parallel: PositiveInt | None = None
    grace_epochs: PositiveInt | None = 1
    reduction: Annotated[int, Field(ge=2)] = 2

    @classmethod
    def read(cls, path: Location, base: Config) -> "Space":
        """A misspelt key shows now, not as a failure of every trial."""
        space = validated(cls, read_yaml(path), str(path))
        if not space.space and not space.variants:
            raise InputError(f"{path}: give a space, or variants")
        known = dict(flatten(base.model_dump()))
        for key in space.keys:
            if key not in known:
                raise InputError(f"{path}: {key}: no such setting")
        for key, value in (entry for point in space.start for entry in point.items()):
            allowed = list(space.variants) if key == VARIANT else space.space.get(key, [])
            is_number = isinstance(value, int | float)
            if not (
                is_number and allowed.low <= value <= allowed.high if isinstance(allowed, Range) else value in allowed
            ):
                raise InputError(f"{path}: start: {key}={value} is outside the space")
        for point in space.first_points:
            base.updated(space.settings(point), str(path))
        return space

    @property
    def keys(self) -> set[str]:
        return {*self.space, *(key for variant in self.variants.values() for key, _ in flatten(variant))}

    @property
    def count(self) -> int:
        return self.trials or max(len(self.first_points), 10 if self.space else 1)

    @property
    def first_points(self) -> list[Point]:
        return [*self.start, *({VARIANT: name} for name in self.variants)]

    def settings(self, point: Point) -> dict[str, Any]:
        variant = dict(flatten(self.variants[point[VARIANT]])) if VARIANT in point else {}
        return variant | {key: value for key, value in point.items() if key != VARIANT}

    def distributions(self, base: Config) -> dict[str, BaseDistribution]:
        defaults = dict(flatten(base.model_dump()))
        found: dict[str, BaseDistribution] = {}
        for key, values in (self.space | ({VARIANT: list(self.variants)} if self.variants else {})).items():
            if not isinstance(values, Range):
                found[key] = CategoricalDistribution([json.dumps(value) for value in values])
            elif isinstance(defaults[key], int):
                found[key] = IntDistribution(int(values.low), int(values.high), values.log)
            else:
                found[key] = FloatDistribution(values.low, values.high, values.log)
        return found

    def encode(self, point: Point) -> Point:
        """Optuna's choices must be plain values, so each is given to it as JSON."""
        return {key: value if self._is_range(key) else json.dumps(value) for key, value in point.items()}

    def decode(self, parameters: Point) -> Point:
        return {key: value if self._is_range(key) else json.loads(value) for key, value in parameters.items()}

    def _is_range(self, key: str) -> bool:
        return isinstance(self.space.get(key), Range)
