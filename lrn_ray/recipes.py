"""Settings from recipes and from `--set`."""

from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from lrn_ray.config import Config, validated
from lrn_ray.dotted import flatten, nested
from lrn_ray.errors import InputError
from lrn_ray.files import read_yaml
from lrn_ray.storage import Location

_MOST_RECIPES = 10


def load_config(
    recipe: Location | None = None, overrides: Iterable[str] = (), base: Mapping[str, Any] | None = None
) -> Config:
    """The defaults, then `base`, then the recipe, then each `key=value`."""
    values = (*flatten(base or {}), *(_read_recipe(recipe) if recipe else ()), *map(_parse, overrides))
    return validated(Config, nested(values), str(recipe or "settings"))


def _read_recipe(recipe: Location, depth: int = 0) -> list[tuple[str, Any]]:
    """Its settings, after those of the recipe that it `extends`."""
    written = read_yaml(recipe) or {}
    if not isinstance(written, dict):
        raise InputError(f"{recipe}: a recipe is a mapping of settings")
    if depth > _MOST_RECIPES:
        raise InputError(f"{recipe}: recipes extend each other in a circle, or over {_MOST_RECIPES} deep")
    base = written.pop("extends", None)
    return [*(_read_recipe(recipe.parent / str(base), depth + 1) if base else ()), *flatten(written)]


def _parse(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not equals:
        raise InputError(f"--set {override}: expected key=value")
    # Only lists and null need YAML, which would read a template's braces as a mapping.
    try:
        return key.strip(), yaml.safe_load(text) if text[:1] == "[" or text == "null" else text
    except yaml.YAMLError:
        raise InputError(f"--set {override}: not a valid list; quote its items") from None
