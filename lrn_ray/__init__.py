"""Entity typing with the Label Reasoning Network, on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lrn_ray.errors import InputError
from lrn_ray.predictions import EntityType, Explanation, Prediction

if TYPE_CHECKING:
    from lrn_ray.predictor import EntityTyper
    from lrn_ray.stages.dataset import predict_dataset

__all__ = ["EntityType", "EntityTyper", "Explanation", "InputError", "Prediction", "predict_dataset"]
# Imported on first use, as they import torch and Ray.
_HOMES = {"EntityTyper": "lrn_ray.predictor", "predict_dataset": "lrn_ray.stages.dataset"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
