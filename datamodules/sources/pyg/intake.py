"""Requests in PyG's terms: new graphs for a list of them, and newcomers to a `HeteroData`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from datamodules.core.scaling import apply_scaling
from datamodules.errors import UsageError, check_choice
from datamodules.network.neighbourhood import Additions
from datamodules.sources.network_intake import NetworkIntake, Newcomers, read_vectors
from datamodules.tables.intake import Intake, Scene, has_rows


class GraphListIntake(Intake):
    keywords = ("graphs",)

    def new_graphs(self, inputs: Mapping[str, Any]) -> Scene:
        graphs = [given] if hasattr(given := inputs["graphs"], "num_nodes") else given
        if not isinstance(graphs, list) or not all(hasattr(g, "num_nodes") for g in graphs or [0]):
            raise UsageError("--graphs takes a PyG Data, or a list of them.")
        self.limits.check_rows(len(graphs), "graphs")
        self.limits.check_neighbourhood(sum(graph.num_edges for graph in graphs))
        return self.read_apart(name=graphs)


class HeteroIntake(NetworkIntake):
    """`nodes` and `edges` are laid out like an `x_dict` and an `edge_index_dict`."""

    def additions(self, inputs: Mapping[str, Any]) -> tuple[Additions, list[Newcomers]]:
        kinds, relations = list(self.rows.kinds), self.graph.kinds["relations"]
        given = _by_name(inputs, "nodes", kinds)
        blocks = [self._x(kind, given.get(name, [])) for kind, name in enumerate(kinds)]
        counts, new = [block.shape[0] for block in blocks], list[Newcomers]()
        for known, count, end in zip(self.rows.ranges, counts, np.cumsum(counts), strict=True):
            ids = [str(len(known) + number) for number in range(count)]
            new.append(Newcomers(ids, None, np.arange(count), len(self.rows) + end - count))
        names, edges = list(map(" ".join, relations)), [np.zeros((3, 0), np.int64)]
        for name, ends in _by_name(inputs, "edges", names).items():
            sides = np.array(ends.tolist() if hasattr(ends, "tolist") else ends, object)
            if sides.ndim != 2 or len(sides) != 2:
                raise UsageError(f"The edges of {name} must be two rows of node numbers.")
            of_kinds = map(kinds.index, relations[names.index(name)][::2])
            both = zip(sides, of_kinds, strict=True)
            found = [self.among(self.texts(side, "edges"), kind, new) for side, kind in both]
            edges.append(np.stack([*found, np.full(len(found[0]), names.index(name))]))
        graph, listed = self.graph.with_edges(np.zeros(0, np.int64)), np.hstack(edges)
        graph.edges, graph.edge_type, graph.relation_names = listed[:2], listed[2], names
        graph.node_type = np.repeat(np.arange(len(kinds)), counts)
        of_kind = scipy.sparse.eye_array(len(kinds), format="csr")[graph.node_type]
        features = scipy.sparse.hstack([scipy.sparse.block_diag(blocks), of_kind], "csr")
        graph.features = self.widened(features)
        ids = [f"{name}:{each}" for name, own in zip(kinds, new, strict=True) for each in own.ids]
        graph.node_ids = pa.array(ids, pa.string())
        places = np.repeat([known.stop for known in self.rows.ranges], counts)
        return Additions(self.without_idle_edges(graph), places), new

    def _x(self, kind: int, given: Any) -> scipy.sparse.csr_array:
        """Scaled. A kind without features has a count of newcomers in their place."""
        name, width = self.graph.kinds["names"][kind], self.graph.kinds["widths"][kind]
        if not has_rows(given):
            return scipy.sparse.csr_array((0, width))
        if width:
            x = read_vectors(self.table(given, name), "x", [f"x{n}" for n in range(width)])
            scalings: Any = self.graph.preprocessing["scalings"]
            return scipy.sparse.csr_array(apply_scaling(scalings[name], x))
        if not isinstance(given, int) or given < 0:
            raise UsageError(f"{name} has no features, so --nodes takes how many are new.")
        self.limits.check_rows(given, f"new {name} nodes")
        return scipy.sparse.csr_array((given, 0))

    def examples(self) -> dict[str, Any]:
        kinds = self.graph.kinds
        name, width = kinds["names"][0], kinds["widths"][0]
        relation = next((r for r in kinds["relations"] if name in r[::2]), kinds["relations"][0])
        ends = [[len(self.rows.ranges[0]) * (each == name)] for each in relation[::2]]
        nodes = [[0.0] * width] if width else 1
        return {"nodes": {name: nodes}, "edges": {" ".join(relation): ends}}


def _by_name(inputs: Mapping[str, Any], keyword: str, names: list[str]) -> dict[str, Any]:
    """A relation's three words may be a tuple or one text."""
    if not isinstance(given := inputs.get(keyword, {}), Mapping):
        raise UsageError(f"--{keyword} takes a dictionary, with keys such as {names[0]!r}.")
    keys = (" ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in given)
    keys = (check_choice(f"A key of --{keyword}", key, names) for key in keys)
    return dict(zip(keys, given.values(), strict=True))
