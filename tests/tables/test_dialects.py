"""Files as other programs write them give the graph that was written."""

import csv
import gzip
import io
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from datamodules import TableGraph, UsageError
from tests.tables.files import (
    EDGES,
    NODES,
    PAIRS,
    adopting,
    assert_same,
    dense,
    pairs,
    plans,
    said,
    tables,
    with_column,
    write,
)

TEXT = [
    "é",
    "名",
    "a b",
    'q"',
    '"',
    "x,y",
    "x;y",
    "x|y",
    "x\ty",
    "x\ny",
    "x\r\ny",
    "\\",
    "'",
    "#",
    "%",
]


def listed(text, nodes=None, **options):
    options = {"target": None, "split_column": None} | options
    return " ".join(map(">".join, pairs(tables(text, nodes, **options).graph)))


def written(rng, header, rows, name):
    """The rows in a file of a randomly drawn dialect."""
    delimiter, end = rng.choice([",", ";", "\t", "|", " "]), rng.choice(["\n", "\r\n", "\r"])
    quoting = [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL][rng.integers(3)]
    if delimiter == " ":
        quoting = csv.QUOTE_NONNUMERIC  # Else a tab or a comma in a cell would be ambiguous.
    if rng.random() < 0.3:
        header, rows = ["", *header], [[number, *row] for number, row in enumerate(rows)]
    lines = []
    for row in [header, *rows[:7], *[header] * (rng.random() < 0.3), *rows[7:]]:
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter, quoting=quoting).writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n"))
    top = [[], ['# made "today", by; me'], ["% one", "%", '% "two'], ["Export", ""]][
        rng.integers(4)
    ]
    text = rng.choice(["", "\ufeff"]) + end.join(top + lines) + rng.choice(["", end, end + end])
    if rng.random() < 0.3:
        return write(f"{name}.csv.gz", gzip.compress(text.encode()))
    return write(f"{name}.csv", text)


@pytest.mark.parametrize("seed", range(30))
def test_one_graph_in_many_dialects_reads_back_the_same(seed):
    rng = np.random.default_rng(seed)
    marks = rng.choice(TEXT, 3)
    ids = [f"n{rng.choice(marks)}{i}" if seed % 4 else i for i in range(12)]
    links = [(ids[u], ids[v], int(w)) for u, v, w in rng.integers(12, size=(20, 3)) * [1, 1, 101]]
    labels = [f"c{marks[0]}{i % 2}" for i in range(12)]

    names = [("source", "target"), ("From", "To"), (":START_ID", ":END_ID")][rng.integers(3)]
    order = rng.permutation(3)
    respelled = [
        (u, unicodedata.normalize("NFD", v) if seed % 4 else float(v), w) for u, v, w in links
    ]
    header, *rows = ([row[i] for i in order] for row in [(*names, "w"), *respelled])
    edges = written(rng, header, rows, "edges")
    nodes = written(rng, ["id", "y"], list(zip(ids, labels, strict=True)), "nodes")

    graph = TableGraph(edges, nodes, "y", weight_column="w").graph
    assert graph.node_ids.take(graph.input_order).to_pylist() == list(map(str, ids))
    assert pairs(graph) == [(str(u), str(v)) for u, v, _ in links]
    assert graph.edge_weight.tolist() == [w for *_, w in links]
    assert [graph.class_names[number] for number in graph.target[graph.input_order]] == labels


WEIGHTED = {
    "R, tabs": '"caller"\t"callee"\t"weight"\n"1"\t"2"\t86\n"2"\t"3"\t43\n',
    "R, write.csv2": '"";"a";"b";"weight"\n"1";"1";"2";86\n"2";"2";"3";43\n',
    "R, write.table": '"a" "b" "weight"\n"1" "1" "2" 86\n"5" "2" "3" 43\n',
    "R, no quotes": "a\tb\tweight\n1\t1\t2\t86\n2\t2\t3\t43\n",
    "R, escaped quote": '"a" "b" "weight" "note"\n"1" "2" 86 "5\\" c:\\d"\n"2" "3" 43 ""\n',
    "pandas, reset index": "index,source,target,weight\n0,1,2,86\n1,2,3,43\n",
    "pandas, saved twice": ",Unnamed: 0,source,target,weight\n0,0,1,2,86\n1,1,2,3,43\n",
    "pandas, other names": "index,user,item,weight\n0,1,2,86\n1,2,3,43\n",
    "pandas, spaces": " a b note weight\n0 1 2  86\n1 2 3 x 43\n",
    "Gephi": "Source,Target,Type,Id,Label,Weight\n1,2,Directed,0,,86\n2,3,Directed,1,,43\n",
    "Neo4j": ":START_ID(P),weight:int,:END_ID(P),:TYPE\n1,86,2,KNOWS\n2,43,3,KNOWS\n",
    "triples": "head\tweight\ttail\n1\t86\t2\n2\t43\t3\n",
    "reversed": "weight,ToNodeId,FromNodeId\n86,2,1\n43,3,2\n",
    "ratings": "timestamp,user,weight,item\n7,1,86,2\n9,2,43,3\n",
    "Gephi, matrix": ";1;2;3\n1;0;86.0;0\n2;0;0;43.0\n3;0;0;0\n",
    "R, matrix": '"1" "2" "3"\n"1" 0 86 0\n"2" 0 0 43\n"3" 0 0 0\n',
    "payments": "id,weight,from,to\n7,86,1,2\n9,43,2,3\n",
    "padded quotes": '"a",   "b",   "weight"\n"1",   "2",   86\n"2",   "3",   43\n',
    "joined by Excel": '\ufeff"a","b","weight"\r\n1,2,86\r\n\ufeff"a","b","WEIGHT"\n2,3,43\n',
}
HEADERLESS = {
    "SNAP": "# Directed graph: a, b\n# Nodes: 3\n# FromNodeId\tToNodeId\n1\t2\t86\n2\t3\t43\n",
    "KONECT": "% asym posweighted\n% 2 3 3\n1 2 86 \n2 3 43 \n",
    "KONECT, mixed": "% sym posweighted\n1 2\t86 1082008561\n2 3\t43 1082008562\n",
    "aligned": "   1    2   86\n% half way\n   2    3   43\n",
    "pipes in a cell": "1,2,86,Action|Comedy|Drama|War|Noir\n2,3,43,Action|Comedy|Drama|War|Noir\n",
    "commas in a cell": "1|2|86|a,b,c,d,e\n2|3|43|a,b,c,d,e\n",
    "a comment below": "1,2,86\n% more\n2,3,43\n",
}


@pytest.mark.parametrize("name", WEIGHTED | HEADERLESS)
@pytest.mark.parametrize("nodes", [None, "id\n1\n2\n3\n"], ids=["alone", "with nodes"])
def test_edge_files_of_other_programs(name, nodes):
    options = {"weight_column": "weight" if name in WEIGHTED else 3, "bipartite": False}
    text = (WEIGHTED | HEADERLESS)[name]
    graph = tables(text, nodes, target=None, split_column=None, **options).graph
    assert (pairs(graph), graph.edge_weight.tolist()) == ([("1", "2"), ("2", "3")], [86, 43])


def rewritten(change):
    return "".join(f"{change(n, row.split(','))}\n" for n, row in enumerate(NODES.splitlines()))


NODE_FILES = {
    "spaces": NODES.replace(",,", ",NA,").replace(",", "   "),
    "spaces with a gap": NODES.replace(",", " "),
    "R, write.table": rewritten(lambda n, row: " ".join(f'"{x}"' for x in [n][:n] + row)),
    "R, ids as row names": rewritten(lambda n, row: " ".join(f'"{x}"' for x in row[not n :])),
    "pandas": rewritten(lambda n, row: ",".join([str(n or ""), *row])).replace("id", "customer"),
    "Neo4j": rewritten(lambda _, row: ",".join(row[::-1])).replace(
        "y,plan,age,id", "y:string,plan,age:int,p:ID(P)"
    ),
}


@pytest.mark.parametrize("text", NODE_FILES.values(), ids=NODE_FILES)
def test_node_files_of_other_programs(text):
    assert_same(tables(nodes=text).graph, tables().graph)


def test_neo4js_export_of_a_whole_graph_holds_both_tables():
    text = '"_id","_labels","y","_start","_end","_type"\n"0",":P","no",,,\n"1",":P","yes",,,\n'
    graph = tables(text + ',,,"1","0","KNOWS"\n', None, target="y", val_size=0, test_size=0).graph
    assert (pairs(graph), graph.target.tolist()) == ([("1", "0")], [0, 1])


def test_ids_with_spaces_are_not_split():
    edges = "from,to\nAnn Lee,Bob Ray\n"
    assert listed(edges, "full name\nAnn Lee\nBob Ray\n") == "Ann Lee>Bob Ray"
    assert listed("from\tto\nLee, A\tRay, B\n") == "Lee, A>Ray, B"
    assert listed("source,target\n%a,b\nc,5%\n") == "%a>b c>5%"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("source,target\n1,2\nsource,target\n2,3\n", "1>2 2>3"),
        ("left,right\n1,2\nleft,right\n2,3\n", "1>2 2>3"),
        ("from,to\nann,bob\nFrom,To\nbob,cy\n", "ann>bob bob>cy"),
        ("1,2\n3,4\n1,2\n", "1>2 3>4 1>2"),
        ("1,2\n\ufeff2,3\n", "1>2 2>3"),
    ],
)
def test_joined_files_lose_their_headers_and_no_edge(text, expected):
    assert listed(text) == expected


def test_nodes_may_be_named_like_the_columns():
    text = "source,target\nsource,a\nsource,target\n"
    assert listed(text, edge_header=True) == "source>a source>target"


def test_columns_that_only_sound_like_endpoints_are_not_taken():
    assert listed("person,firm,from,to\na,b,2019,2021\n") == "a>b"
    assert listed("person,firm,start_date,end_date\na,b,2019-01-01,\n") == "a>b"
    assert listed("user,date\na,b\n") == "a>b"
    assert listed("u,v,start,end\na,b,3,5\n") == "a>b"
    assert listed("who,whom,from_city,to_city\na,b,Rome,Oslo\n", "id\na\nb\n") == "a>b"
    assert listed("who,whom,from_city,to_city\na,b,Rome,Oslo\n", "id\nRome\nOslo\n") == "Rome>Oslo"
    assert listed("w,source,target\n5,a,b\n", source_column="target") == "b>a"


def test_a_trained_model_keeps_the_columns_that_it_was_trained_on():
    edges = "target,source\na,b\n"
    trained = tables(edges, source_column=1, destination_column=2)
    assert pairs(adopting(trained, edges, NODES).graph) == [("a", "b")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a|x,b|y\nc|x,d|y\n", r"separated by ',' or '\|'. Set --data.delimiter"),
        ("1 2 0,5\n2 3 1,5\n", "separated by ',' or ' '. Set --data.delimiter"),
        ('a,b\n1,"5" disk\n', "row 2 has an unmatched quote, or text after"),
        ('a,b\n1,"x" "y"\n2,z\n', 'the cell \'"x" "y"\' goes on after its closing quote'),
        ('a\tb\n"x,1"  "y"\t1\n2\tz\n', "goes on after its closing quote"),
        ('a,b\n1,2\n"3,4\n5,6\n', "row 3 has an unmatched quote"),
        ('a,b\n1,2\n3,4,"x\n5,6', "row 3 has an unmatched quote"),
        ("a,b\n" + "1,2\n" * 3000 + "1,2,,,,x\n", "row 3002 has more cells"),
        ("source,target\n1,2,5\n2,3,7\n", "row 2 has 3 cells"),
        ("id,a,b\n1,5,6\n2,6,7\n3,7,5\n", "'id' counts the rows.*--data.source_column"),
        ("who,whom,from_city,to_city\na,b,c,d\n", "could join 'who' and 'whom', or 'from_city'"),
        ("source,target\n1,2\ntarget,source\n3,2\n", "header of a second file"),
        ("source,target\n1,2\nsrc,dst\n3,2\n", "row 3.*header of a second file"),
        ("source,target\n1,1.5\n1.0,2\n", r"'1' and '1\.0', which may be one node"),
        ("0,1,0,0\n1,0,1,0\n0,1,0,1\n0,0,1,0\n", "looks like an adjacency matrix"),
    ],
    ids=range(15),
)
def test_an_ambiguous_file_is_refused_with_its_cause(text, message):
    with pytest.raises(UsageError, match=message):
        listed(text)


def test_quotes_within_a_cell_are_kept():
    text = 'from,to\n"x"" ""y",say "a" "b"\n'
    assert pairs(tables(text, None).graph) == [('x" "y', 'say "a" "b"')]


def test_the_numbers_that_pandas_writes_above_unnamed_columns_are_no_edge():
    text = pd.DataFrame(PAIRS).to_csv(index=False)
    assert pairs(tables(text, None).graph) == pairs(tables(text).graph) == PAIRS
    text = pd.DataFrame([(1, 2), (2, 3)]).to_csv(index=False)
    listed_from_1 = tables(text, "id\n1\n2\n3\n", target=None, split_column=None)
    assert pairs(listed_from_1.graph) == [("1", "2"), ("2", "3")]

    with pytest.raises(UsageError, match=r"'0,1', may be an edge.*--data\.edge_header"):
        tables(text, None).read()
    for header, count in ((True, 2), (False, 3)):
        data = tables(text, None, edge_header=header)
        assert (len(pairs(data.graph)), data.warnings) == (count, [])
    in_order = tables("0,1\n0,2\n1,2\n", None)
    assert not in_order.warnings and "--data.edge_header" in in_order.notes[1]


def test_the_delimiter_flag_settles_it():
    assert listed("a|x,b|y\nb|y,d|y\n", delimiter=",") == "a|x>b|y b|y>d|y"
    assert listed("1 2 0,5\n2  3 1,5\n", delimiter=" ") == "1>2 2>3"
    assert listed("1::2::5\n", delimiter="::") == listed("1\t2\n", delimiter="\\t") == "1>2"


def test_a_file_of_several_blocks_is_read_whole():
    rows = [(f"é{i}", f'a "{i}"\r\n, b') for i in range(60_000)]
    pd.DataFrame(rows, columns=["from", "to"]).to_csv("e.csv", index=False, lineterminator="\r\n")
    assert Path("e.csv").stat().st_size > 2**20
    assert pairs(TableGraph("e.csv").graph) == rows


@pytest.mark.parametrize(
    ("one", "other"),
    [("1", "1.0"), ("100000", "1e+05"), ("12", f"{12:.18e}"), ("é", "e\u0301"), ("@a", "'@a")],
)
def test_two_spellings_of_an_id_are_one_node(one, other):
    edges = f"source,target\n7,{other}\n{one},7\n"
    assert listed(edges) == listed(edges, f"id\n7\n{one}\n") == f"7>{one} {one}>7"
    assert listed(edges, f"id\n7\n{other}\n") == f"7>{other} {other}>7"
    assert listed(f"{other},{other}\n", f"id\n{one}\n") == f"{one}>{one}"
    assert "as one node" in said(tables(edges, None).graph)
    graph = tables(f"source,target\n7,{one}\n", None, tokens={other: ["x"]}).graph
    assert dense(graph)[graph.input_order].tolist() == [[0], [1]]


def test_ids_with_one_spelling_stay_as_written():
    assert listed("source,target\n1.0,2.0\n01,1.5\n") == "1.0>2.0 01>1.5"
    assert listed("source,target\n1,2.0\n2,3.0\n") == "1>2 2>3"
    with pytest.raises(UsageError, match="duplicate of the id in row 2"):
        listed("source,target\né,é\n", "id\né\ne\u0301\n")


@pytest.mark.parametrize("separator", ["\t", " ", ","])
@pytest.mark.parametrize("ids", [["p1", "p2", "p3"], ["31", "7", "5"], ["ann", "bob", "cy"]])
def test_a_node_file_without_a_header_needs_the_flag_and_loses_no_node(ids, separator):
    a, b, c = ids
    edges = f"{a} {b}\n{b} {c}\n"
    nodes = f"{a} 1 0 red\n{b} 0 1 blue\n{c} 1 1 red\n".replace(" ", separator)
    options = {"target": 4, "split_column": None, "val_size": 0, "test_size": 0}
    for unknown in ("error", "add", "drop"):
        with pytest.raises(UsageError, match=r"--data\.node_header false"):
            tables(edges, nodes, unknown_nodes=unknown, **options).read()
    graph = tables(edges, nodes, node_header=False, **options).graph
    assert dense(graph)[graph.input_order].tolist() == [[1, 0], [0, 1], [1, 1]]
    assert graph.target[graph.input_order].tolist() == [1, 0, 1]


def test_a_header_of_numbers_needs_the_flag_only_in_training():
    edges, nodes = "0,1\n1,2\n", "0,1\n0,2.5\n1,3.5\n2,1\n"
    trained = tables(
        edges, nodes, target=None, split_column=None, node_header=True, task="embedding"
    )
    assert adopting(trained, edges, nodes).graph.num_nodes == trained.graph.num_nodes == 3


def test_a_data_frames_numbered_columns_are_no_nodes():
    edges, nodes = pd.DataFrame([[0, 1], [1, 2]]), pd.DataFrame([[1], [2]])
    assert pairs(TableGraph(edges, nodes, unknown_nodes="add").graph) == [("0", "1"), ("1", "2")]


def test_short_years_are_not_read_as_antiquity():
    def nodes(*dates):
        return "id,day\n" + "".join(f"{id},{dates[n % 2]}\n" for n, id in enumerate("abcdef"))

    options = {"target": None, "split_column": None, "task": "embedding"}
    trained = tables(nodes=nodes("08/11/2022", "02/09/2021"), date_format="%d/%m/%Y", **options)
    short = nodes("08/11/22", "02/09/21")
    with pytest.raises(UsageError, match=r"row 2.*'08/11/22' has a short year.*%y"):
        adopting(trained, EDGES, short, date_format="%d/%m/%Y").read()
    later = adopting(trained, EDGES, short, date_format="%d/%m/%y").graph
    assert pairs(later) == PAIRS
    np.testing.assert_array_equal(dense(later), dense(trained.graph))
    ancient = with_column(["01/01/0001", "01/01/2020"], date_format="%d/%m/%Y").graph
    assert plans(ancient)["x"]["kind"] == "date"


@pytest.mark.parametrize("mark", ["@", "#"])
def test_the_best_links_can_be_scored_again(cli, mark):
    ring = "".join(f"{mark}é{i};{mark}é{(i + step) % 20}\n" for i in range(20) for step in (1, 2))
    edges = write("e.csv", f"a;b\n{ring}".encode("utf-16"))
    data = ["--data", "TableGraph", "--data.edges", edges, "--data.task", "link"]
    data += ["--data.delimiter", ";", "--data.encoding", "utf-16"]
    cli("fit", "--model", "GCN", *data, "--run_dir", "run", "--trainer.max_epochs", 1)
    cli("predict", "--ckpt_path", "run", "--top_k", 2, "--output", "top.csv")
    cli("predict", "--ckpt_path", "run", "--pairs", "top.csv", "--output", "scored.csv")
    top, scored = pd.read_csv("top.csv"), pd.read_csv("scored.csv")
    assert len(top) == 40
    pd.testing.assert_frame_equal(scored, top.drop(columns="rank"), atol=1e-5)
