"""Conformance checks for the authors of plug-ins. They need no test framework and no data."""

from zoo.testing.aggregators import check_aggregator
from zoo.testing.checks import ConformanceError
from zoo.testing.data import check_datamodule
from zoo.testing.models import check_model

__all__ = ["ConformanceError", "check_aggregator", "check_datamodule", "check_model"]
