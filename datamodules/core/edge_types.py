"""Numbers the types of a graph's messages, as a model has learnt them.

A message along an edge has the number of the edge's relation. In an undirected graph, one against
it has the type that `inverse_types` gives: a relation that lists the same edges turned round, if
there is one, and otherwise a new type after the relations.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from datamodules.core import pieces
from datamodules.core.graph import Graph
from datamodules.core.input_hashes import mixed
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, did_you_mean

MAX_RELATIONS = 4096


def with_types(
    graph: Graph, fitted: GraphSpec | None, accept_unknown: bool, ignored: Sequence[str] = ()
) -> Graph:
    """`graph` with its relations named and their inverses found, or numbered as in `fitted`."""
    if graph.edge_type is None:
        if ignored and fitted is None:
            raise UsageError("--data.ignore_relations needs edges that have relations.")
        return graph
    if fitted is not None and not fitted.relation_names:
        return replace(graph, edge_type=None, relation_names=None, inverse_types=None)
    types, names = graph.edge_type, graph.relation_names
    if types.shape != graph.edges.shape[1:] or types.dtype.kind not in "iu":
        raise UsageError(f"edge_type needs an integer for each of {graph.edges.shape[1]:,} edges.")
    count = int(types.max(initial=0)) + 1 if names is None else len(names)
    if count > MAX_RELATIONS:
        raise UsageError(
            f"The edges have {count:,} relations, and the limit is {MAX_RELATIONS:,}. A relation "
            "is a kind of edge, such as 'cites', that many edges share."
        )
    if len(types) and not 0 <= types.min() <= types.max() < count:
        raise UsageError(f"edge_type names a relation outside 0 to {count - 1}.")
    names = list(map(str, range(count))) if names is None else names
    graph = replace(graph, edge_type=types.astype(np.int32, copy=False))
    if ignored:
        graph = graph.with_edges(~np.isin(names, ignored)[types])
    if fitted is not None:
        return _as_fitted(graph, names, fitted, accept_unknown)
    if missing := sorted(set(ignored) - set(names)):
        hint = did_you_mean(missing[0], names)
        raise UsageError(f"--data.ignore_relations: there is no relation {missing[0]!r}. {hint}")
    if not graph.edges.size:
        raise UsageError("The graph has no edge left, so no relation can be learnt.")
    inverses = graph.inverse_types or _inverses(graph, count)
    note = f"Relations: {count:,} ({', '.join(names[:3])}{', ...' if count > 3 else ''})"
    note += f", {len(ignored)} left out" if ignored else ""
    notes = [*graph.notes, note] if graph.notes else []
    return replace(graph, relation_names=names, inverse_types=inverses, notes=notes)


def _as_fitted(graph: Graph, names: list[str], fitted: GraphSpec, accept_unknown: bool) -> Graph:
    known = {name: number for number, name in enumerate(fitted.relation_names)}
    types = np.array([known.get(name, -1) for name in names], np.int32)[graph.edge_type]
    own, unknown = graph.edge_type, types < 0
    graph = replace(graph, edge_type=types, relation_names=fitted.relation_names)
    graph.inverse_types = fitted.inverse_types
    if own is None or not unknown.any():
        return graph
    shown = ", ".join(repr(names[each]) for each in np.unique(own[unknown])[:5])
    fault = f"{unknown.sum():,} edges have a relation that the model has not learnt ({shown})"
    if not accept_unknown:
        raise UsageError(
            f"{fault}. Train a new model, or pass --data.accept_drift true to leave them out."
        )
    return replace(graph.with_edges(~unknown), warnings=[*graph.warnings, f"{fault}: left out."])


def _inverses(graph: Graph, count: int) -> list[int]:
    """Two relations mirror each other if their edges' hashes, one's turned round, sum alike."""
    assert graph.edge_type is not None
    along, against = np.zeros((2, count), np.uint64)
    for rows in pieces.slices(len(graph.edge_type)):
        (src, dst), types = graph.edges[:, rows].astype(np.uint64), graph.edge_type[rows]
        np.add.at(along, types, mixed((src << np.uint64(32)) + dst + np.uint64(1)))
        np.add.at(against, types, mixed((dst << np.uint64(32)) + src + np.uint64(1)))
    inverses = [-1] * count
    for relation in range(count):
        if inverses[relation] >= 0:
            continue
        mirrors = np.flatnonzero((along == against[relation]) & (along > 0)).tolist()
        if free := [each for each in mirrors if inverses[each] < 0]:
            inverses[relation], inverses[free[0]] = free[0], relation
        else:
            inverses[relation] = len(inverses)
            inverses.append(relation)
    return inverses
