"""Graphs in, batches out. Names load on first use, so importing this package is instant."""

from importlib import import_module
from typing import Any

from datamodules.moved import keep_importable

# zoo reads this mark to tell the package from a project's own `datamodules` folder.
_DISTRIBUTION = "gnn-zoo"

_HOMES = {
    "Chameleon": "datasets.wikipedia",
    "CiteSeer": "datasets.planetoid",
    "Cora": "datasets.planetoid",
    "Crocodile": "datasets.wikipedia",
    "Database": "tables.database.module",
    "Graph": "graphs.graph",
    "GraphDataModule": "base",
    "GraphSpec": "graphs.spec",
    "KarateClub": "datasets.karate",
    "Minesweeper": "datasets.heterophilous",
    "Molecules": "tables.molecules.module",
    "Planetoid": "datasets.planetoid",
    "PubMed": "datasets.planetoid",
    "PyGDataset": "datasets.pyg",
    "Split": "graphs.graph",
    "Squirrel": "datasets.wikipedia",
    "Synthetic": "datasets.synthetic",
    "TableGraph": "tables",
    "Tolokers": "datasets.heterophilous",
    "UsageError": "errors",
    "WikipediaNetwork": "datasets.wikipedia",
}
__all__ = list(_HOMES)
keep_importable(
    __name__,
    graphs="graph spec adjacency kernels splits scaling",
    datasets="planetoid wikipedia synthetic karate pyg",
    storage="download cache",
)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
