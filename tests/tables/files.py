"""Small tables for the tests, written to the test's own working folder."""

from pathlib import Path

import numpy as np
import scipy.sparse

from datamodules import TableGraph

CHURN = Path(__file__).parents[2] / "examples" / "churn"
EDGES = "src,dst\na,b\nb,c\nc,d\nd,a\ne,f\n"
NODES = """id,age,plan,y,part
a,10,basic,no,train
b,20,plus,yes,train
c,60,basic,no,train
d,,plus,yes,train
e,50,gold,no,val
f,1000,basic,yes,test
"""
PAIRS = [("a", "b"), ("b", "c"), ("c", "d"), ("d", "a"), ("e", "f")]


def write(name, content):
    if not isinstance(content, str | bytes):
        return content
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def tables(edges=EDGES, nodes=NODES, **options):
    """A TableGraph of the given file contents, by default with NODES' target and split."""
    if nodes is not None:
        options = {"target": "y", "split_column": "part"} | options
    return TableGraph(write("edges.csv", edges), write("nodes.csv", nodes), **options)


def with_column(cells, name="x", **options):
    """A graph whose only feature is `cells`, all on training nodes."""
    rows = "".join(f'n{i:05},"{cell}",{"ab"[i % 2]},train\n' for i, cell in enumerate(cells))
    return tables("src,dst\nn00000,n00001\n", f"id,{name},y,part\n{rows}", **options)


def with_target(cells, **options):
    rows = "".join(f'n{i:05},"{cell}"\n' for i, cell in enumerate(cells))
    return tables("src,dst\nn00000,n00001\n", f"id,y\n{rows}", split_column=None, **options)


def adopting(trained, edges, nodes, **options):
    data = TableGraph(write("edges2.csv", edges), write("nodes2.csv", nodes), **options)
    return data.view(fitted=trained.spec)


def pairs(graph):
    ids = graph.node_ids.to_pylist()
    return [(ids[u], ids[v]) for u, v in graph.edges.T]


def dense(graph):
    return graph.features.toarray() if scipy.sparse.issparse(graph.features) else graph.features


def plans(graph):
    return {plan["name"]: plan for plan in graph.preprocessing["features"]["columns"]}


def said(graph):
    return "\n".join(graph.notes)


def assert_same(graph, expected):
    assert graph.node_ids == expected.node_ids
    assert sorted(pairs(graph)) == sorted(pairs(expected))
    assert graph.class_names == expected.class_names
    np.testing.assert_array_equal(dense(graph), dense(expected))
    np.testing.assert_array_equal(graph.target, expected.target)
    for part, other in zip(graph.split, expected.split, strict=True):
        np.testing.assert_array_equal(part, other)
