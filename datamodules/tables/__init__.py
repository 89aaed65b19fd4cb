"""A user's own graph, from an edge table and a node table."""

from datamodules.tables.module import TableGraph

__all__ = ["TableGraph"]
