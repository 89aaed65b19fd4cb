"""A PyTorch Lightning model zoo for graph neural networks. Names load on first use."""

import re
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

# The command is nobody's project, so its own package comes first whatever PYTHONPATH holds.
if Path(sys.argv[0]).stem == "zoo" or re.search(
    r" -m zoo(\.__main__)?( |$)", " ".join(sys.orig_argv)
):
    sys.path.insert(0, str(Path(__file__).parents[1]))
    import_module("datamodules")
    del sys.path[0]

import datamodules

if getattr(datamodules, "_DISTRIBUTION", None) != "gnn-zoo":
    raise ImportError(
        f"Another module named `datamodules` ({datamodules.__spec__}) hides the one that zoo "
        "needs. Rename it, or move it into a package of your own."
    )

__version__ = "0.3.0"

_HOMES = {
    "GraphModule": "zoo.module",
    "Predictor": "zoo.api.predictor",
    "Run": "zoo.runs.finished",
    "UsageError": "datamodules.errors",
    "auto": "zoo.api.auto",
    "bench": "zoo.api.bench",
    "explain": "zoo.api.explain",
    "fit": "zoo.api.fit",
    "load": "zoo.api.load",
    "predict": "zoo.api.predict",
    "register": "zoo.registry",
    "report": "zoo.api.report",
    "serve": "zoo.api.serve",
    "test": "zoo.api.scoring",
    "tune": "zoo.api.tune",
}
_SUBMODULES = ("aggregators", "decoders", "models", "tasks", "testing")
__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"zoo.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'zoo' has no attribute {name!r}")
