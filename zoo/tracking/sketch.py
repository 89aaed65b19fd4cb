"""A picture of the graph itself: all of a small one, and a few parts of any other."""

from pkgutil import resolve_name
from typing import Any

import numpy as np

from datamodules.base import GraphDataModule
from datamodules.collection.structure import Collection
from datamodules.core.adjacency import Adjacency
from datamodules.errors import UsageError
from datamodules.network.structure import Network
from datamodules.relational.structure import Relational
from datamodules.relational.tables import paths
from zoo.outputs.pictures import Picture, merge_rare, sample
from zoo.shapes import shape_of
from zoo.tracking.colouring import MAX_COLOURS, colouring
from zoo.tracking.layout import layout

#: Past this many nodes or messages, a graph is shown by neighbourhoods.
MAX_NODES, MAX_MESSAGES = 3_000, 30_000
#: Of many graphs, only those with up to this many nodes are drawn.
MAX_MEMBER_NODES = 300
PARTS = 6
# How many neighbours are drawn of a centre, and of each of those.
_FANOUT = (12, 3)
_CANDIDATES = 2_000


def sketch(data: GraphDataModule, tested: bool) -> Picture | None:
    """`parts` hold points and edges, and the colours follow their nodes. None without edges."""
    draw = resolve_name(shape_of(data.spec).sketch)
    return draw(data, data.dataset.structure, tested, np.random.default_rng(0))


def of_network(
    data: GraphDataModule, network: Network, tested: bool, rng: np.random.Generator
) -> Picture | None:
    adjacency, size = network.adjacency, len(data.dataset.rows)
    if not adjacency.degrees[:, 0].any():
        return None
    if size <= MAX_NODES and len(adjacency.cols) <= MAX_MESSAGES:
        whole = _part(size, adjacency.edges().T)
        scope = f"{size:,} nodes, {len(whole['edges']):,} linked pairs"
        colours = colouring(data, np.arange(size), tested)
        return {"kind": "graph", "scope": scope, "parts": [whole], **colours}
    degrees = np.diff(adjacency.indptr)
    usable = degrees >= min(3, degrees.max())
    parts, shown = [], []
    for name, centre in _choose(data, np.flatnonzero(usable), tested, rng):
        shown.append(nodes := _around(adjacency, centre, rng))
        note = f"{degrees[centre]:,} neighbour{'s' * int(degrees[centre] > 1)}"
        parts.append(_part(len(nodes), _edges_among(adjacency, nodes), name=name, note=note))
    colours = colouring(data, np.concatenate(shown), tested)
    scope = f"around {len(parts)} of {size:,} nodes"
    return {"kind": "neighbourhoods", "scope": scope, "parts": parts, **colours}


def _part(size: int, edges: np.ndarray, **labels: str) -> dict[str, Any]:
    pairs = np.unique(np.sort(edges[edges[:, 0] != edges[:, 1]], axis=1), axis=0)
    return {"points": layout(size, pairs).round(4).tolist(), "edges": pairs.tolist(), **labels}


def _choose(
    data: GraphDataModule, usable: np.ndarray, tested: bool, rng: np.random.Generator
) -> list[tuple[str, int]]:
    """Names and numbers of some random rows, spread over the classes or the target's range."""
    rows = rng.permutation(usable[sample(len(usable), _CANDIDATES)])
    colours = colouring(data, rows, tested)
    if "classes" in colours:
        classes = np.array(colours["classes"])
        turn = np.tril(classes[:, None] == classes).sum(1) + len(rows) * (classes < 0)
        rows = rows[np.argsort(turn, kind="stable")]
    elif known := sum(value is not None for value in colours.get("values", ())):
        order = np.argsort(np.array(colours["values"], float))[:known]
        rows = rows[[part[len(part) // 2] for part in np.array_split(order, min(PARTS, known))]]
    names = data.dataset.rows.own_ids.take(rows[:PARTS]).to_pylist()
    noun = data.dataset.structure.unit
    return [(f"{noun} {name}", row) for name, row in zip(names, rows.tolist(), strict=False)]


def _around(adjacency: Adjacency, centre: int, rng: np.random.Generator) -> np.ndarray:
    """The centre, then some nodes within two hops. A hub costs no more than any other node."""
    found, frontier = [centre], [centre]
    for most in _FANOUT:
        reached = []
        for node in frontier:
            heard = adjacency.cols[adjacency.indptr[node] : adjacency.indptr[node + 1]]
            reached += heard[rng.choice(len(heard), min(most, len(heard)), replace=False)].tolist()
        frontier = [node for node in dict.fromkeys(reached) if node not in found]
        found += frontier
    return np.array(found, dtype=adjacency.cols.dtype)


def _edges_among(adjacency: Adjacency, nodes: np.ndarray) -> np.ndarray:
    """As places in `nodes`."""
    edges = []
    for place, node in enumerate(nodes):
        heard = adjacency.cols[adjacency.indptr[node] : adjacency.indptr[node + 1]]
        joined = heard.searchsorted(nodes, "right") > heard.searchsorted(nodes)
        edges += [(place, other) for other in np.flatnonzero(joined)]
    return np.array(edges, dtype=int).reshape(-1, 2)


def of_collection(
    data: GraphDataModule, collection: Collection, tested: bool, rng: np.random.Generator
) -> Picture | None:
    graphs = collection.graphs
    sizes = np.diff(graphs.pointer)
    usable = np.flatnonzero((sizes <= MAX_MEMBER_NODES) & (np.diff(graphs.edge_pointer) > 0))
    if len(usable) == 0:
        return None
    parts, owners = [], []
    for name, row in _choose(data, usable, tested, rng):
        edges = graphs.edges[:, graphs.edge_pointer[row] : graphs.edge_pointer[row + 1]]
        parts.append(_part(sizes[row], edges.T, name=name, note=f"{sizes[row]:,} nodes"))
        owners += [row] * sizes[row]
    scope = f"{len(parts)} of {graphs.num_graphs:,} graphs"
    colours = colouring(data, np.array(owners), tested)
    return {"kind": "graphs", "scope": scope, "parts": parts, **colours}


def of_relational(
    data: GraphDataModule, relational: Relational, tested: bool, rng: np.random.Generator
) -> Picture | None:
    """Some rows to predict, each with the latest earlier rows within two links."""
    count, parts, tables = len(data.dataset.rows), [], []
    related = relational.tables
    try:
        routes = paths(related.schema, 2)
    except UsageError:  # Too many to follow.
        return None
    for name, centre in _choose(data, np.arange(count), False, rng):
        time, centre = related.times[centre], int(related.subjects[centre])
        # A place for each table and row, and the rows that each route has reached.
        places, reached, edges = {(routes[0].table, centre): 0}, [[centre]], []
        for route in routes[1:]:
            links = related.links[route.relation]
            reached.append([])
            for row in reached[route.parent]:
                start, stop = links.indptr[row : row + 2]
                stop = start + links.times[start:stop].searchsorted(time)
                most = (6, 3)[route.depth - 1] * (len(places) < MAX_MEMBER_NODES)
                for other in links.rows[max(start, stop - most) : stop].tolist():
                    place = places.setdefault((route.table, other), len(places))
                    edges.append((places[routes[route.parent].table, row], place))
                    reached[-1].append(other)
        pairs = np.array(edges, dtype=int).reshape(-1, 2)
        parts.append(_part(len(places), pairs, name=name, note=""))
        tables += [table for table, _ in places]
    if not any(part["edges"] for part in parts):
        return None
    names = [table["name"] for table in related.schema["tables"]]
    group, names = merge_rare(np.array(tables), names, MAX_COLOURS)
    colours: Picture = {"names": names, "classes": group[tables].tolist(), "legend": "table"}
    scope = f"around {len(parts)} of {count:,} rows"
    return {"kind": "linked_rows", "scope": scope, "parts": parts, **colours}
