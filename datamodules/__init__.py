"""Graphs in, batches out. Names load on first use, so importing this package is instant."""

from importlib import import_module
from typing import Any

# zoo reads this mark to tell the package from a project's own `datamodules` folder.
_DISTRIBUTION = "gnn-zoo"

_HOMES = {
    "Chameleon": "datasets.wikipedia",
    "CiteSeer": "datasets.planetoid",
    "Cora": "datasets.planetoid",
    "Crocodile": "datasets.wikipedia",
    "Database": "sources.database.module",
    "Graph": "core.graph",
    "GraphDataModule": "base",
    "GraphSpec": "core.spec",
    "KarateClub": "datasets.karate",
    "Minesweeper": "datasets.heterophilous",
    "Molecules": "sources.molecules.module",
    "Planetoid": "datasets.planetoid",
    "PubMed": "datasets.planetoid",
    "PyGDataset": "sources.pyg.module",
    "Split": "core.graph",
    "Squirrel": "datasets.wikipedia",
    "Synthetic": "datasets.synthetic",
    "TableGraph": "sources.table_graph.module",
    "Tolokers": "datasets.heterophilous",
    "Triples": "sources.triples.module",
    "UsageError": "errors",
    "WikipediaNetwork": "datasets.wikipedia",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
