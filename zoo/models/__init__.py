"""The built-in models. Each is imported when first named."""

from typing import Any

from zoo.registry import MODELS

_TARGETS = {entry.name: entry.target for entry in MODELS.built_in}
__all__ = list(_TARGETS)
# What a model's author extends.
_TARGETS |= {name: f"zoo.models.stacked:{name}" for name in ("FeatureModel", "StackedModel")}


def __getattr__(name: str) -> Any:
    if name not in _TARGETS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return MODELS.load(_TARGETS[name])


def __dir__() -> list[str]:
    return list(_TARGETS)
