"""Explanations on linked tables, where columns and neighbours may be those of any table."""

import copy
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from datamodules.batching.batch import Batch, Block, Subgraph, as_tensor
from datamodules.relational.sampler import Branch, RelationalBatch
from datamodules.relational.tables import paths
from zoo.explanations.importance import Cause, Explainer, Explanation, note_unlisted
from zoo.explanations.search import search

_DRAWS, _CUTS = 4, 200


class _Tree(NamedTuple):
    """What `Explainer` reads of a `Field`."""

    nodes: np.ndarray
    outputs: Tensor
    sampler: Any
    graph: RelationalBatch
    fanout: None = None


class RelationalExplainer(Explainer):
    """A column is named TABLE.COLUMN, and a neighbour TABLE:ID."""

    def field(self, nodes: np.ndarray) -> Any:
        sampler: Any = self.data.sampler
        graph = sampler.sample(sampler.seeds(nodes), self.model.encoder.needs)
        return _Tree(nodes, self._run(graph), sampler, graph)

    def try_columns(self, near: Any, found: Explanation) -> None:
        tables, rng = near.sampler.tables, np.random.default_rng(0)
        for number, (features, names) in enumerate(
            zip(tables.features, tables.sources, strict=True)
        ):
            if len(rows := near.graph.tables[number].nodes.numpy()) == 0:
                continue
            own = features[rows]
            donors = [
                features[rng.integers(features.shape[0], size=len(rows))] for _ in range(_DRAWS)
            ]
            for name in filter(None, dict.fromkeys(names)):
                swapped = (np.array(names) == name).astype(np.float32)[None]
                changed = (own * (1 - swapped) + donor * swapped for donor in donors)
                outputs = [self._run(_with_features(near, number, each)) for each in changed]
                found.causes.append(Cause("column", name, 0, *self.change(near, outputs)))

    def try_neighbours(self, near: Any, found: Explanation) -> None:
        tables, graph = near.sampler.tables, near.graph
        ways = paths(tables.schema, self.model.encoder.needs.hops)
        # One number for each row of each table in the tree.
        starts = np.cumsum([0, *(len(table.nodes) for table in graph.tables)])
        numbers = [
            b.index.numpy() + starts[p.table] for p, b in zip(ways, graph.branches, strict=True)
        ]
        heard = [
            n for n, b in zip(numbers, graph.branches, strict=True) if b.block and len(b.block.cols)
        ]
        if not heard:
            found.notes.append("The model hears from no row that links to this one.")
            return

        def effect(group: np.ndarray) -> float:
            cut = copy.copy(graph)
            cut.branches = [
                _without(branch, np.isin(own, group))
                for branch, own in zip(graph.branches, numbers, strict=True)
            ]
            size, raises = self.change(near, [self._run(cut)])
            if len(group) == 1:
                table = int(np.searchsorted(starts, group[0], side="right")) - 1
                row, ids = (
                    int(graph.tables[table].nodes[group[0] - starts[table]]),
                    tables.ids[table],
                )
                name = (
                    f"{tables.schema['tables'][table]['name']}:{row if ids is None else ids[row]}"
                )
                found.causes.append(Cause("neighbour", name, 0, size, raises))
            return size

        search(rows := np.unique(np.concatenate(heard)), effect, _CUTS)
        note_unlisted(found, "neighbour", len(rows), "were tried only in groups")

    def _run(self, graph: RelationalBatch) -> Tensor:
        graph.cache = {}  # A copy must not find its original's tensors there.
        batch = Batch(graph.to(self.model.device, self.model.dtype), None, torch.empty(0))
        with torch.no_grad():
            return self.model(batch).double()


def _with_features(near: _Tree, number: int, features: Any) -> RelationalBatch:
    """As if the tree's rows of one table had these unscaled features."""
    graph, sampler = copy.copy(near.graph), near.sampler
    features = features if isinstance(features, np.ndarray) else scipy.sparse.csr_array(features)
    rows = graph.tables[number].nodes
    graph.tables = [*graph.tables]
    graph.tables[number] = Subgraph(rows, sampler.inputs(number, features), [])
    if number == sampler.schema["target"]:
        graph.x = sampler.inputs(number, features[graph.branches[0].index.numpy()])
    return graph


def _without(branch: Branch, gone: np.ndarray) -> Branch:
    if (block := branch.block) is None or block.indptr is None or not gone.any():
        return branch
    keep = as_tensor(~gone[: len(block.cols)])
    indptr = torch.nn.functional.pad(keep.cumsum(0), (1, 0))[block.indptr].int()
    cut = Block(indptr, block.cols[keep], block.num_dst, block.num_src, degrees=block.degrees)
    return Branch(branch.index, branch.x, cut)
