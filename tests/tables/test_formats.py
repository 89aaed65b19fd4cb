"""Graph files, sparse matrices and workbooks."""

import datetime
import io
from pathlib import Path

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from datamodules import TableGraph, UsageError
from tests.tables.files import EDGES, NODES, PAIRS, assert_same, pairs, plans, tables, write

OPTIONS = {"target": "y", "split_column": "part"}
WRITERS = {"graphml": nx.write_graphml, "gml": nx.write_gml, "gexf": nx.write_gexf}
MATRIX = np.array([[0, 2.5, 0, 0], [0, 0, 7, 0], [1, 0, 0, 0], [0, 0, 0, 0]])


@pytest.mark.parametrize("suffix", [*WRITERS, "graphml.gz", "gml.gz", "GEXF"])
def test_a_graph_files_attributes_are_the_columns(suffix):
    network = nx.DiGraph()
    network.add_weighted_edges_from((u, v, 1.5 + n) for n, (u, v) in enumerate(PAIRS))
    for node, row in pd.read_csv(io.StringIO(NODES), index_col="id").iterrows():
        network.add_node(node, **row.dropna())
    WRITERS[suffix.lower().removesuffix(".gz")](network, f"g.{suffix}")
    data = TableGraph(f"g.{suffix}", weight_column="weight", **OPTIONS)
    assert_same(data.graph, tables().graph)
    assert data.graph.edge_weight.tolist() == [1.5, 2.5, 3.5, 4.5, 5.5]
    assert f"from g.{suffix}" in data.notes[0]
    assert data.node_column("plan").to_pylist()[:2] == ["basic", "plus"]
    assert_same(TableGraph(f"g.{suffix}", write("n.csv", NODES), **OPTIONS).graph, tables().graph)


@pytest.mark.parametrize(
    ("first", "second", "ids"),
    [
        ("", "", ["4", "9"]),
        ('label "é"', 'label "b"', ["é", "b"]),
        ('label "x"',) * 2 + (["4", "9"],),
    ],
)
def test_gml_labels_are_the_ids_if_they_tell_nodes_apart(first, second, ids):
    text = f"graph [ node [ id 4 {first} ] node [ id 9 {second} ] edge [ source 4 target 9 ] ]"
    assert pairs(TableGraph(write("g.gml", text)).graph) == [tuple(ids), tuple(ids[::-1])]


def test_graphml_defaults_and_isolated_nodes_are_kept():
    network = nx.Graph([("a", "b")], node_default={"team": "red"})
    network.add_node("c", team="blue")
    nx.write_graphml(network, "g.graphml")
    assert TableGraph("g.graphml").node_column("team").to_pylist() == ["red", "red", "blue"]


def test_what_gephi_and_published_files_leave_unsaid():
    nx.write_gexf(nx.DiGraph([("a", "b", {"weight": 2}), ("b", "c")]), "g.gexf")
    assert TableGraph("g.gexf", weight_column="weight").graph.edge_weight.tolist() == [2, 1]
    edge = "edge [ source 1 target 2 ] "
    text = f'Creator "me"\ngraph\n[ directed 1 node [ id 1 ] node [ id 2 ] {edge * 2}]'
    assert pairs(TableGraph(write("g.gml", text)).graph) == [("1", "2")] * 2


def saved(suffix, matrix):
    (scipy.io.mmwrite if suffix == "mtx" else scipy.sparse.save_npz)(f"m.{suffix}", matrix)
    return f"m.{suffix}"


@pytest.mark.parametrize(("suffix", "first"), [("mtx", 1), ("npz", 0)])
@pytest.mark.parametrize("matrix", [MATRIX, MATRIX + MATRIX.T], ids=["directed", "symmetric"])
def test_a_matrix_is_read_in_its_own_numbering(suffix, first, matrix):
    path = saved(suffix, scipy.sparse.csr_array(matrix))
    graph = TableGraph(path, weight_column="weight").graph
    assert graph.node_ids.to_pylist() == [str(first + n) for n in range(4)]
    read = scipy.sparse.coo_array((graph.edge_weight, tuple(graph.edges)), (4, 4))
    np.testing.assert_array_equal(read.toarray(), matrix)

    def labels(start):
        return write("n.csv", "id,y\n" + "".join(f"{start + n},{n % 2}\n" for n in range(4)))

    assert TableGraph(path, labels(first), "y").graph.target.tolist() == [0, 1, 0, 1]
    with pytest.raises(UsageError, match=f"numbers its nodes from {first}"):
        TableGraph(path, labels(1 - first), "y").read()


def test_matrix_market_is_known_under_any_name():
    text = "%%MatrixMarket matrix coordinate real general\n3 3 1\n2 1 5\n"
    assert pairs(TableGraph(write("m.txt", text)).graph) == [("2", "1")]


def test_matrices_that_are_no_graph_are_refused():
    with pytest.raises(UsageError, match=r"3 × 4 values.*square"):
        TableGraph(saved("npz", scipy.sparse.csr_array(MATRIX[:3]))).read()
    with pytest.raises(UsageError, match=r"m\.mtx has no edges"):
        TableGraph(saved("mtx", scipy.sparse.csr_array((3, 3)))).read()
    with pytest.raises(UsageError, match=r"whole graph as --data\.edges"):
        TableGraph(write("e.csv", EDGES), "m.mtx").read()


def test_a_matrix_with_wrong_pointers_is_refused():
    np.savez("m.npz", format="csr", shape=[2, 2], indptr=[0, 9999, 1], indices=[1], data=[1])
    with pytest.raises(UsageError, match=r"Cannot read m\.npz"):
        TableGraph("m.npz").read()


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_an_npz_is_never_unpickled():
    np.savez("m.npz", format=np.array(Trap(), object))
    with pytest.raises(UsageError, match=r"Cannot read m\.npz"):
        TableGraph("m.npz").read()
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("suffix", [*WRITERS, "mtx", "npz", "xlsx"])
@pytest.mark.parametrize("content", ["", EDGES], ids=["empty", "csv"])
def test_a_broken_file_is_refused_as_its_format(suffix, content):
    with pytest.raises(UsageError, match=rf"Cannot read g\.{suffix} as "):
        TableGraph(write(f"g.{suffix}", content)).read()


def test_one_workbook_may_hold_both_tables():
    with pd.ExcelWriter("g.xlsx") as book:
        for name, text in {"Nodes": NODES, "Edges": EDGES}.items():
            frame = pd.read_csv(io.StringIO(text))
            frame.to_excel(book, sheet_name=name, index=False, startrow=2, startcol=1)
            book.sheets[name]["B1"] = "Export"
    assert_same(TableGraph("g.xlsx", "g.xlsx", **OPTIONS).graph, tables().graph)
    with pytest.raises(UsageError, match=r"g\.xlsx, sheet 'Nodes', row 8, column 'plan': 'gold'"):
        TableGraph("g.xlsx", "g.xlsx", "y", split_column="plan", missing="basic,plus").read()


@pytest.mark.parametrize("marks", [{}, {"decimal": ",", "thousands": "."}])
def test_a_sheets_cells_keep_their_values(marks):
    book = openpyxl.Workbook()
    book.active.append(["id", "x", "day", "ok"])
    book.active.append([1.0, 1.125, datetime.date(1970, 1, 2), True])
    book.active.append(["007", 2.125, datetime.datetime(1970, 1, 3, 12), False])
    book.save("n.xlsx")
    graph = TableGraph(write("e.csv", "from,to\n1,007\n"), "n.xlsx", **marks).graph
    assert pairs(graph) == [("1", "007")]
    assert {name: (plan["kind"], plan["fill"]) for name, plan in plans(graph).items()} == {
        "x": ("numeric", 1.625),
        "day": ("date", 1.75),
        "ok": ("boolean", 0.5),
    }


def test_the_sheet_is_the_only_one_with_a_table():
    edges = pd.read_csv(io.StringIO(EDGES))
    with pd.ExcelWriter("g.xlsx") as book:
        pd.DataFrame({"Read me": ["Made up"]}).to_excel(book, sheet_name="Notes", index=False)
        edges.to_excel(book, sheet_name="May")
    assert pairs(TableGraph("g.xlsx").graph) == PAIRS
    with pd.ExcelWriter("g.xlsx", mode="a") as book:
        edges.to_excel(book, sheet_name="June")
    with pytest.raises(UsageError, match=r"'May' and 'June'\. Rename .* to 'edges'"):
        TableGraph("g.xlsx").read()
