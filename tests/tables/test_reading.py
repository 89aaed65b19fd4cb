import gzip
import io
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

from datamodules import TableGraph, UsageError
from tests.tables.files import (
    EDGES,
    NODES,
    PAIRS,
    adopting,
    assert_same,
    dense,
    pairs,
    said,
    tables,
    write,
)


def with_header(text, change):
    header, rest = text.split("\n", 1)
    return f"{change(header)}\n{rest}"


def padding(text):
    return "," * text.split("\n")[0].count(",")


SAME_TABLE = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "mixed line endings": lambda text: text.replace("\n", "\r\n", 2),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "empty rows": lambda text: text.replace("\n", f"\n\n{padding(text)}\n  \n"),
    "title": lambda text: f"Customer export\n\n{text}",
    "padded title": lambda text: f"Customer export{padding(text)}\n{padding(text)}\n{text}",
    "title with a comma": lambda text: f"Exported, 31 December\n{text}",
    "padded cells": lambda text: text.replace(",", " , ").replace("\n", " \n"),
    "header case": lambda text: with_header(text, str.upper),
    "trailing delimiter": lambda text: text.replace("\n", ",\n"),
    "empty first columns": lambda text: "".join(f",,{row}\n" for row in text.splitlines()),
    "repeated header": lambda text: text + text.split("\n")[0],
    "comments": lambda text: f"# made today, by me\n{text}# the end\n",
}


@pytest.mark.parametrize("change", SAME_TABLE.values(), ids=SAME_TABLE)
def test_untidy_files_give_the_clean_result(change):
    clean = tables().graph
    assert pairs(clean) == PAIRS
    assert_same(tables(change(EDGES), change(NODES)).graph, clean)


def test_every_format_gives_the_same_graph():
    clean = tables().graph
    edges, nodes = (pd.read_csv(io.StringIO(text)) for text in (EDGES, NODES))
    options = {"target": "y", "split_column": "part"}
    for name, frame in {"e": edges, "n": nodes}.items():
        frame.to_parquet(f"{name}.parquet")
        frame.to_csv(f"{name}.tsv.gz", sep="\t", index=False)
        frame.to_csv(f"{name}.indexed.csv")
    for suffix in ("parquet", "tsv.gz", "indexed.csv"):
        assert_same(TableGraph(f"e.{suffix}", Path(f"n.{suffix}"), **options).graph, clean)
    assert_same(TableGraph(edges, nodes, **options).graph, clean)
    assert_same(TableGraph(edges, nodes.set_index("id"), **options).graph, clean)
    network = nx.DiGraph(PAIRS)
    nx.set_node_attributes(network, nodes.set_index("id").to_dict("index"))
    assert_same(TableGraph(network, **options).graph, clean)


def test_an_undirected_networkx_graph_passes_messages_both_ways():
    network = nx.Graph([(0, "x", {"w": 2.5})])
    graph = TableGraph(network, weight_column="w", task="embedding").graph
    assert pairs(graph) == [("0", "x"), ("x", "0")]
    assert graph.edge_weight.tolist() == [2.5, 2.5]


def test_a_pyg_data_is_taken_as_it_is():
    x, y = torch.arange(1.0, 13).reshape(6, 2), torch.tensor([0, 1] * 3)
    data = TableGraph(Data(x=x, y=y, edge_index=torch.tensor([[0, 1], [1, 2]])))
    np.testing.assert_array_equal(dense(data.graph), x)
    assert (data.spec.task, data.graph.edges.tolist()) == ("classification", [[0, 1], [1, 2]])


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_an_encoding_is_an_option(encoding):
    edges, nodes = EDGES.encode(encoding), NODES.replace("yes", "oué").encode(encoding)
    with pytest.raises(UsageError, match=r"nodes\.csv.*--data\.encoding"):
        tables(EDGES, nodes, encoding="utf-8").read()
    assert tables(edges, nodes, encoding=encoding).graph.class_names == ["no", "oué"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2\n2,3\n", "1>2 2>3"),
        ("1,2\n3,4\n", "1>2 3>4"),
        ("1,2\n", "1>2"),
        ("ann,bob\nbob,cy\n", "ann>bob bob>cy"),
        ("node1,node2\nnode3,node4\n", "node1>node2 node3>node4"),
        ("id_1,id_2\n1,2\n", "1>2"),
        ("follower,followee\nann,bob\n", "ann>bob"),
        ("left,right\n1,2\n3,4\n", "1>2 3>4"),
        ("# A graph (small, directed)\n# From\tTo\n1\t2\n# more\n2\t3\n", "1>2 2>3"),
        ("# spaces, not tabs\n#\n1 2\n2   3\n", "1>2 2>3"),
        ("#source,target\n1,2\n", "1>2"),
        ("source,target\n#a,b\nc,#d\ne,f#g\n", "#a>b c>#d e>f#g"),
        ("source,target\n'a,b\nc,d'\n", "'a>b c>d'"),
    ],
)
def test_edge_lists_lose_no_edge_and_invent_none(text, expected):
    assert " ".join(map(">".join, pairs(tables(text, None).graph))) == expected


def test_the_node_table_tells_a_header_from_an_edge_and_a_comment():
    assert pairs(tables("e,f\n#a,c\na,b\n").graph) == [("e", "f"), ("a", "b")]
    assert pairs(tables("this,that\na,b\n").graph) == [("a", "b")]
    with pytest.raises(UsageError, match=r"row 1.*'typo' is not a node"):
        tables("a,typo\na,b\n").read()
    with pytest.raises(UsageError, match=r"row 2.*'#N/A' is not a node"):
        tables("a,b\n#N/A,c\n").read()


def test_a_first_row_that_could_be_either_is_not_guessed():
    text = "ann,bob\ncy,dee\n"
    with pytest.raises(UsageError, match=r"--data\.edge_header"):
        tables(text, None).read()
    assert len(pairs(tables(text, None, edge_header=False).graph)) == 2
    assert len(pairs(tables(text, None, edge_header=True).graph)) == 1


def test_header_words_inside_ids_cost_no_edge():
    bought = "user_alice,item_book\nuser_alice,item_pen\nuser_bob,item_cup\n"
    assert len(pairs(tables(bought, None).graph)) == 3
    assert len(pairs(tables("source,target\n" + bought, None).graph)) == 3
    for text in ("West End,Bank\nSoho,Angel\n", "user_al,item_a\nuser_bo,item_b\n"):
        with pytest.raises(UsageError, match=r"--data\.edge_header"):
            tables(text, None).read()


def test_networkx_attributes_are_not_taken_for_ids():
    with pytest.raises(UsageError, match="NetworkX attributes"):
        tables("0 1 {'weight': 2, 'x': 1}\n1 2 {'weight': 3, 'x': 1}\n", None).read()


def test_row_numbers_that_could_be_ids_are_not_guessed():
    edges, nodes = "0,1\n1,2\n", ",user,y\n0,2,no\n1,0,yes\n2,1,no\n"
    options = {"split_column": None, "val_size": 0, "test_size": 0}
    with pytest.raises(UsageError, match=r"--data\.id_column to 1 or 2"):
        tables(edges, nodes, **options).read()
    assert tables(edges, nodes, id_column=1, **options).graph.target.tolist() == [0, 1, 0]
    assert tables(edges, nodes, id_column=2, **options).graph.target.tolist() == [1, 0, 0]


def test_excels_windows_encoding_is_read():
    nodes = NODES.replace("plus", "plus – 5 €")
    assert_same(
        tables(nodes=nodes.encode("cp1252"), encoding="cp1252").graph, tables(nodes=nodes).graph
    )
    for encoding in ("utf-8", "utf-16"):
        with pytest.raises(UsageError, match=r"another encoding.*cp1252"):
            tables(nodes=nodes.encode("cp1252"), encoding=encoding).read()
    with pytest.raises(UsageError, match="cannot be 'hex'"):
        tables(encoding="hex")


def test_repeated_edges_add_up_but_opposite_ones_do_not():
    data = tables(
        "src,dst,w\na,b,10\na,b,20\nb,a,25\nb,c,40\nc,b,40\nc,c,1\n", None, weight_column=3
    )
    assert data.adjacency.matrix().toarray().tolist() == [[0, 30, 0], [30, 0, 40], [0, 40, 1]]
    assert "3 pairs, after merging 3" in data.notes[-1]
    assert tables().notes == tables().graph.notes


def test_new_edges_are_read_as_in_training():
    trained = tables(direction="forward")
    assert pairs(adopting(trained, "other,src\nb,a\n", NODES).graph) == [("a", "b")]
    with pytest.raises(UsageError, match="trained without weights"):
        adopting(trained, "src,dst,w\na,b,2\n", NODES, weight_column="w").read()


def test_a_split_column_has_no_numbered_splits():
    with pytest.raises(UsageError, match="one split"):
        tables(split_index=1)


def test_flags_name_other_columns():
    nodes = "y,Key\nno,a\nyes,b\nno,c\nyes,d\n"
    options = {"source_column": "from", "destination_column": "to", "weight_column": "w"}
    edges = "w,to,from\n0.5,a,b\n2,c,d\n"
    graph = tables(edges, nodes, id_column="key", split_column=None, **options).graph
    assert (pairs(graph), graph.edge_weight.tolist()) == ([("b", "a"), ("d", "c")], [0.5, 2])
    assert tables("1,2,7\n", None, weight_column="3").graph.edge_weight.tolist() == [7]


def test_ids_are_text():
    nodes = "id\n7\n007\nNA\n7.0\n-7\n"
    graph = tables("s,t\n7,007\nNA,7.0\n", nodes, target=None, split_column=None).graph
    assert graph.node_ids.take(graph.input_order).to_pylist() == ["7", "007", "NA", "7.0", "-7"]
    assert pairs(graph) == [("7", "007"), ("NA", "7.0")]


def test_without_a_node_table_nodes_come_in_the_order_they_are_met():
    graph = tables("source,target\nz,b\na,z\n", None).graph
    assert graph.node_ids.take(graph.input_order).to_pylist() == ["z", "b", "a"]


def test_edges_to_unknown_nodes_can_be_added_or_dropped():
    edges = "src,dst,w\na,b,1\na,Z,2\nY,c,3\n"
    dropped = tables(edges, unknown_nodes="drop", weight_column="w").graph
    assert (pairs(dropped), dropped.edge_weight.tolist()) == ([("a", "b")], [1])
    assert "dropped 2 edges" in said(dropped)
    added = tables(edges, unknown_nodes="add").graph
    assert pairs(added) == [("a", "b"), ("a", "Z"), ("Y", "c")]
    assert added.node_ids.take(added.input_order).to_pylist() == list("abcdefZY")
    assert added.target[added.input_order].tolist() == [0, 1, 0, 1, 0, 1, -1, -1]


BAD = {
    r"edges.csv, row 7, column 'dst': 'zz' is not a node in nodes.csv.*add or drop": {
        "edges": EDGES + "a,zz\n"
    },
    r"edges.csv, row 7, column 'dst': the cell is empty": {"edges": EDGES + "a,\n"},
    r"nodes.csv, row 8, column 'id': 'b' is a duplicate of the id in row 3": {
        "nodes": NODES + "b,1,plus,no,test\n"
    },
    r"edges.csv is empty": {"edges": ""},
    r"nodes.csv is empty\.": {"nodes": "\n\n"},
    r"edges.csv is empty below its header": {"edges": "src,dst\n"},
    r"nodes.csv is empty below its header": {"nodes": "id,y\n"},
    r"nodes.csv, column 'y' has only one class, 'no'": {"nodes": NODES.replace("yes", "no")},
    r"training nodes of nodes.csv have only one class": {
        "nodes": NODES.replace("yes,train", "yes,val")
    },
    r"row 3, column 'age': '-inf' is infinite": {"nodes": NODES.replace("20", "-inf")},
    r"row 3, column 'age': '1e300' is infinite or too large": {
        "nodes": NODES.replace("20", "1e300")
    },
    r"row 3, column 'w': '-2' is a negative weight": {
        "edges": "s,t,w\na,b,1\nb,c,-2\n",
        "weight_column": "w",
    },
    r"nodes.csv, row 3 has 4 cells, but the first row has 5": {"nodes": NODES.replace("20,", "")},
    r"nodes.csv, row 8 has 6 cells": {"nodes": NODES + "g,1,5,plus,no,test\n"},
    r"edges.csv, row 30007 has 3 cells": {"edges": EDGES + "a,b\n" * 30_000 + "a,b,c\n"},
    r"edges.csv.*'a, b' at the top has fewer cells": {"edges": "a,b\nb,c,x\nc,d,x\n"},
    r"edges.csv.*unmatched quote": {"edges": EDGES + 'a,"b\nb,c\n'},
    r"edges.csv, row 30007 has an unmatched quote": {
        "edges": EDGES + "a,b\n" * 30_000 + 'a,"b\nb,c\n'
    },
    r"nodes.csv: a row is longer than 2 MB": {"nodes": "id,y\na," + "x" * 3_000_000 + "\n"},
    r"edges.csv has one column": {"edges": "a\nb\n"},
    r"'Total', looks like totals": {"nodes": NODES + "Total,190,,,\n"},
    r"no column 'plam' for --data.target. Did you mean plan": {"target": "plam"},
    r"2 columns named 'age'": {"nodes": NODES.replace("plan", "age")},
    r"'y' is the target, so it cannot be a feature": {"features": ["y"]},
    r"row 6, column 'part': 'holdout' is not train, val": {
        "nodes": NODES.replace("val", "holdout")
    },
    r"--data.target needs a node table": {"nodes": None, "target": "y"},
    r"5,001 columns, and the limit is 5,000": {"nodes": ("x," * 5000 + "x\n") * 2},
}


@pytest.mark.parametrize(("message", "arguments"), BAD.items(), ids=range(len(BAD)))
def test_bad_input_is_refused_with_its_place(message, arguments):
    with pytest.raises(UsageError, match=message):
        tables(**arguments).read()


@pytest.mark.parametrize(
    ("name", "content"),
    [("e.parquet", b"not parquet"), ("e.csv.gz", gzip.compress(EDGES.encode() * 999)[:-30])],
    ids=["parquet", "gzip"],
)
def test_broken_files_are_refused(name, content):
    with pytest.raises(UsageError, match=f"Cannot read {name}"):
        TableGraph(write(name, content)).read()


def test_paths_and_column_names_never_become_sql_or_wildcards():
    Path("k=v").mkdir()
    write("k=v/e1'); --x.csv", "src,dst\nf,a\n")
    edges = write("k=v/e[1]'); --*.csv", EDGES)
    name = "y\"; DROP TABLE t; --'"
    nodes = write("n's.csv", NODES.replace(",y,", ',"' + name.replace('"', '""') + '",'))
    assert_same(TableGraph(edges, nodes, name, split_column="part").graph, tables().graph)


def test_a_node_column_comes_by_node_number():
    nodes = "id,team\nb,blue\na,red\n"
    data = tables("s,t\na,b\nb,c\n", nodes, target=None, split_column=None, unknown_nodes="add")
    assert data.node_column("Team").to_pylist() == ["red", "blue", None]
