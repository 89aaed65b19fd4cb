"""A NetworkX graph as an edge table and a node table."""

from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    import networkx


def frames_from_networkx(graph: "networkx.Graph") -> tuple[pd.DataFrame, pd.DataFrame]:
    """Attributes become columns. An undirected edge is listed both ways."""
    edges = list(graph.edges(data=True))
    if not graph.is_directed():
        edges += [(v, u, attributes) for u, v, attributes in edges if u != v]
    ends = pd.DataFrame([(str(u), str(v)) for u, v, _ in edges], columns=["<from>", "<to>"])
    ids = pd.DataFrame({"<node>": [str(node) for node in graph]})
    return (
        ends.join(pd.DataFrame([attributes for *_, attributes in edges])),
        ids.join(pd.DataFrame([attributes for _, attributes in graph.nodes(data=True)])),
    )
