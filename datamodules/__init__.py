"""Graphs in, batches out. Names load on first use, so importing this package is instant."""

from importlib import import_module
from typing import Any

# zoo reads this mark to tell the package from a project's own `datamodules` folder.
_DISTRIBUTION = "gnn-zoo"

_HOMES = {
    "Chameleon": "wikipedia",
    "CiteSeer": "planetoid",
    "Cora": "planetoid",
    "Crocodile": "wikipedia",
    "Graph": "graph",
    "GraphDataModule": "base",
    "GraphSpec": "spec",
    "KarateClub": "karate",
    "Planetoid": "planetoid",
    "PubMed": "planetoid",
    "PyGDataset": "pyg",
    "Split": "graph",
    "Squirrel": "wikipedia",
    "Synthetic": "synthetic",
    "TableGraph": "tables",
    "UsageError": "errors",
    "WikipediaNetwork": "wikipedia",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
