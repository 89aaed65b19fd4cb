"""Trained models as files that run without this package."""

from zoo.export.files import export

__all__ = ["export"]
