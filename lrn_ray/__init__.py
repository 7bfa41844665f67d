"""Entity typing with the Label Reasoning Network, on Ray."""

from typing import TYPE_CHECKING, Any

from lrn_ray.errors import InputError
from lrn_ray.records import EntityType, Prediction

if TYPE_CHECKING:
    from lrn_ray.predictor import EntityTyper

__all__ = ["EntityType", "EntityTyper", "InputError", "Prediction"]


def __getattr__(name: str) -> Any:
    # On first use, as it imports torch.
    if name == "EntityTyper":
        from lrn_ray.predictor import EntityTyper

        return EntityTyper
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
