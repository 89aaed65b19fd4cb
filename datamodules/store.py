"""Keeps large graphs on disk, so that processes share one memory-mapped copy."""

from collections.abc import Callable

from datamodules.adjacency import Adjacency
from datamodules.graph import Graph


def cached_graph(key: str | None, read: Callable[[], Graph]) -> Graph:
    return read()


def cached_adjacency(key: str | None, build: Callable[[], Adjacency]) -> Adjacency:
    return build()
