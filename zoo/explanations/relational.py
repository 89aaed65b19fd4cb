"""Explanations on linked tables, where columns and neighbours may be those of any table."""

import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from datamodules.batching.batch import Batch, Block, Subgraph, as_tensor
from datamodules.relational.sampler import Branch, RelationalBatch, age_terms
from datamodules.relational.tables import AGE_INPUTS, counted_relations, paths
from datamodules.relational.windows import windows_within
from zoo.explanations.history import ASPECTS, Past
from zoo.explanations.importance import Cause, Explainer, Explanation, note_unlisted
from zoo.explanations.search import search
from zoo.explanations.values import Values
from zoo.outputs.pictures import sample

_CUTS, _DONORS = 200, 2_000


class _Tree(NamedTuple):
    """What `Explainer` reads of a `Field`."""

    nodes: np.ndarray
    outputs: Tensor
    sampler: Any
    graph: RelationalBatch
    #: The rows' window summaries in the user's units, and those of the rows to compare them with.
    summaries: np.ndarray
    pool: np.ndarray
    fanout: None = None

    @property
    def draws(self) -> int:
        """Over many rows, the luck of each one's draws evens out."""
        return 8 if len(self.nodes) == 1 else 4


class RelationalExplainer(Explainer):
    """A column is named TABLE.COLUMN, and a neighbour TABLE:ID."""

    def field(self, nodes: np.ndarray) -> Any:
        sampler: Any = self.data.sampler
        graph = sampler.sample(sampler.seeds(nodes), self.model.encoder.needs)
        own = self._summaries(nodes)
        pool = own if len(nodes) > 1 else self._pool
        return _Tree(nodes, self._run(graph), sampler, graph, own, pool)

    def _summaries(self, nodes: np.ndarray) -> np.ndarray:
        sampler: Any = self.data.sampler
        seeds, hops = sampler.seeds(nodes), self.model.encoder.needs.hops
        return sampler.windows.values(seeds.rows.astype(np.int64), seeds.times, seeds.times, hops)

    @cached_property
    def _pool(self) -> np.ndarray:
        return self._summaries(sample(len(self.rows), _DONORS))

    @cached_property
    def _pasts(self) -> list[Past]:
        schema = self.task.spec.schema
        windows = windows_within(schema, self.model.encoder.needs.hops)
        histories = {id(each.history): each.history for each in windows}
        return [Past(schema, windows, history) for history in histories.values()]

    def try_columns(self, near: Any, found: Explanation) -> None:
        tables, rng = near.sampler.tables, np.random.default_rng(0)
        for number, (features, names) in enumerate(
            zip(tables.features, tables.sources, strict=True)
        ):
            if len(rows := near.graph.tables[number].nodes.numpy()) == 0:
                continue
            own = features[rows]
            donors = [
                features[rng.integers(features.shape[0], size=len(rows))] for _ in range(near.draws)
            ]
            for name in filter(None, dict.fromkeys(names)):
                swapped = (np.array(names) == name).astype(np.float32)[None]
                changed = (own * (1 - swapped) + donor * swapped for donor in donors)
                graphs = [_with_features(near, number, each) for each in changed]
                found.causes.append(self._of_column(near, number, name, graphs))
        for past in self._pasts:
            found.causes += [
                self._of_aspect(near, past, aspect)
                for aspect, kinds in ASPECTS.items()
                if past.places(*kinds)
            ]

    def _of_column(self, near: Any, number: int, name: str, graphs: list[RelationalBatch]) -> Cause:
        """`graphs` have other rows' values of the column. Its sums and means must follow."""
        draws, facts = [near.summaries.copy() for _ in graphs], []
        for past in self._pasts:
            for measure in past.history["measures"]:
                if name == f"{past.table}.{measure['column']}":
                    place = past.places("mean", measure=measure)[-1]
                    known = near.pool[~np.isnan(near.pool[:, place])]
                    for values, other in zip(draws, _donors(near, known, place), strict=False):
                        past.level(values, measure, other[:, place])
                    facts.append((past, place))
        outputs = [self._run(_with_windows(near, *e)) for e in zip(graphs, draws, strict=True)]
        tables = near.sampler.tables
        table = tables.schema["tables"][number]["name"]
        encoders: Any = self.data.dataset.encoding.get("tables", {})
        values = Values(tables.sources[number], encoders.get(table), f"{table}.")
        if number == tables.schema["target"]:
            return self.column(near, name, outputs, values, bool(facts))
        cause = Cause("column", name, 0, *self.change(near, outputs))
        if len(near.nodes) > 1:
            trends = [
                Cause("column", name, 0, *self.change(near, outputs, near.summaries[:, place]), f)
                for past, place in facts
                if (f := past.fact(place, near.summaries))
            ]
            return next((each for each in trends if each.effect), cause)
        rows = tables.features[number][near.graph.tables[number].nodes.numpy()]
        said = [p.fact(n, near.summaries) for p, n in facts if not np.isnan(near.summaries[0, n])]
        if not facts and rows.shape[0] == 1 and (words := values.of(name, rows)[0]):
            said = [f"{name} = {words}"]
        return cause._replace(fact=" and ".join(said))

    def _of_aspect(self, near: Any, past: Past, aspect: str) -> Cause:
        own, kinds = near.summaries, ASPECTS[aspect]

        def outputs(places: list[int], by: int) -> list[Tensor]:
            draws = (past.taking(places, own, other) for other in _donors(near, near.pool, by))
            return [self._run(_retold(near, past, values)) for values in draws]

        # The window that matters most on its own speaks for the others.
        *others, place = past.places(kinds[0])
        if others:
            place = max([place, *others], key=lambda n: self.change(near, outputs([n], n))[0])
        change = self.change(near, outputs(past.places(*kinds), place), own[:, place])
        name = f"{past.table}{past.which}: {aspect}"
        return Cause("history", name, 0, *change, past.fact(place, own))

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


def _donors(near: _Tree, pool: np.ndarray, by: int) -> list[np.ndarray]:
    """Over the draws, each row gets the summaries of one from each stretch of summary `by`."""
    rng, order = np.random.default_rng(0), np.argsort(pool[:, by], kind="stable")
    stretches = rng.permuted(np.tile(np.arange(near.draws), (len(near.nodes), 1)), axis=1).T
    places = ((stretches + 0.5) / near.draws * len(pool)).astype(int)
    return [pool[order[each]] for each in places] if len(pool) else []


def _with_windows(near: _Tree, graph: RelationalBatch, values: np.ndarray) -> RelationalBatch:
    graph = copy.copy(graph)
    graph.windows = Subgraph(graph.nodes, as_tensor(near.sampler.windows.scaled(values)), [])
    return graph


def _retold(near: _Tree, past: Past, values: np.ndarray) -> RelationalBatch:
    """With these summaries. The tree's counts and ages follow, or they would cover for them."""
    graph, schema = _with_windows(near, near.graph, values), near.sampler.schema
    graph.branches = branches = [Branch(b.index, b.x.clone(), b.block) for b in graph.branches]
    relation, via = past.history["relation"], past.history["via"]
    ways = paths(schema, 1 + (via is not None))
    owner = 0 if via is None else [(p.parent, p.relation) for p in ways].index((0, via))
    child = [(p.parent, p.relation) for p in ways].index((owner, relation))

    def spread(each: np.ndarray, place: int) -> np.ndarray:
        """From a path's parents to its rows."""
        block = branches[place].block
        return each if block is None or block.indptr is None else each.repeat(block.indptr.diff())

    counts = spread(values[:, past.places("count")[-1]], owner)
    column = AGE_INPUTS + counted_relations(schema, ways[owner].table).index(relation)
    branches[owner].x[: len(counts), column] = as_tensor(np.log1p(counts) / 2)
    for last in past.places("last") if len(counts) else ():
        later = np.nan_to_num(values[:, last] - near.summaries[:, last]) / schema["unit"]
        x = branches[child].x[: len(later := spread(spread(later, owner), child))]
        x[:, :3] = as_tensor(
            np.stack(age_terms((np.expm1(4 * x[:, 0].numpy()) + later).clip(0)), 1)
        )
    return graph


def _without(branch: Branch, gone: np.ndarray) -> Branch:
    if (block := branch.block) is None or block.indptr is None or not gone.any():
        return branch
    keep = as_tensor(~gone[: len(block.cols)])
    indptr = torch.nn.functional.pad(keep.cumsum(0), (1, 0))[block.indptr].int()
    cut = Block(indptr, block.cols[keep], block.num_dst, block.num_src, degrees=block.degrees)
    return Branch(branch.index, branch.x, cut)
