"""The built-in models. Each is imported when first named."""

from typing import Any

from zoo.registry import MODELS, OWN

__all__ = [entry.name for entry in MODELS.entries() if entry.provider == OWN]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return MODELS.load(next(entry.target for entry in MODELS.entries() if entry.name == name))


def __dir__() -> list[str]:
    return __all__
