"""Requests about a list of PyG graphs: known numbers, or new graphs."""

from collections.abc import Mapping
from typing import Any

from datamodules.errors import UsageError
from datamodules.tables.intake import Intake, Scene


class GraphListIntake(Intake):
    keywords = ("graphs",)

    def scene(self, ids: list[str] | None, inputs: Mapping[str, Any]) -> Scene:
        if not inputs:
            return super().scene(ids, inputs)
        graphs = [given] if hasattr(given := inputs["graphs"], "num_nodes") else given
        if not isinstance(graphs, list) or not all(hasattr(g, "num_nodes") for g in graphs or [0]):
            raise UsageError("--graphs takes a PyG Data, or a list of them.")
        self.limits.check_rows(len(graphs), "graphs")
        self.limits.check_neighbourhood(sum(graph.num_edges for graph in graphs))
        return self.read_apart(ids, name=graphs)
