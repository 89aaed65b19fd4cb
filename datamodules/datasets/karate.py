"""Zachary's karate club, which PyG embeds."""

from dataclasses import replace

from datamodules.base import GraphDataModule
from datamodules.core.graph import Graph
from datamodules.sources.pyg.data import graph_from_pyg


class KarateClub(GraphDataModule):
    """34 club members in four communities, with one-hot features. Nothing is downloaded."""

    adapts_by_default = False

    def read(self) -> Graph:
        from torch_geometric import datasets

        # PyG marks four training nodes and no others, which leaves nothing to validate on.
        return replace(graph_from_pyg(datasets.KarateClub()[0]), split=None)
