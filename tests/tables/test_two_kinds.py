"""Tables with two kinds of node, and a column of times."""

import numpy as np
import pandas as pd
import pytest

from datamodules import TableGraph, UsageError
from datamodules.storage import mapped
from tests.tables.files import dense, pairs, said, write

EDGES = "user,item,day\n1,1,2024-01-03\n1,2,2024-01-01\n2,1,2024-01-02\n3,4,2024-01-05\n"
USERS = "user,age,y\n3,30,a\n1,10,b\n2,20,a\n"
ITEMS = "item,age,colour,z\n1,5,red,1.5\n2,7,blue,2.5\n4,9,red,0.5\n9,3,blue,4.5\n"


def shop(edges=EDGES, users=USERS, items=ITEMS, **options):
    files = write("edges.csv", edges), write("users.csv", users)
    options |= {"bipartite": True, "destination_nodes": write("items.csv", items)}
    return TableGraph(*files, **options)


def test_each_kind_has_its_own_ids():
    rows = "".join(f"{1 + i % 200},{1 + i * 7 // 3 % 100}\n" for i in range(600))
    edges = write("edges.csv", f"user_id,item_id\n{rows}")
    assert TableGraph(edges, task="link", bipartite=False).graph.num_nodes == 200
    apart = TableGraph(edges, task="link", bipartite=True)
    assert (apart.graph.num_nodes, apart.graph.num_sources, apart.warnings) == (300, 200, [])
    expected = [
        (f"source:{a}", f"destination:{b}") for a, b in (row.split(",") for row in rows.split())
    ]
    assert pairs(apart.graph) == expected


def test_each_kind_fills_its_own_features():
    data = shop(target="y", ignore="z", val_size=0, test_size=0)
    graph = data.graph
    assert graph.feature_sources == [
        *("source age", "kind of node"),
        *("destination age", "colour", "colour", "kind of node"),
    ]
    ages, items = np.array([10, 20, 30]), np.array([5, 7, 9, 3])
    expected = np.zeros((7, 6))
    expected[:3, 0], expected[:3, 1] = (ages - 20) / ages.std(), 1
    expected[3:, 2], expected[3:, 5] = (items - 6) / items.std(), 1
    expected[3:, 3:5] = [[0, 1], [1, 0], [0, 1], [1, 0]]
    np.testing.assert_allclose(dense(graph), expected, atol=1e-6)
    assert graph.target.tolist() == [1, 0, 0, -1, -1, -1, -1]
    assert data.node_column("colour").to_pylist() == [None] * 3 + ["red", "blue"] * 2


def test_the_target_can_be_in_the_second_table():
    graph = shop(target="z", val_size=1, test_size=1).graph
    np.testing.assert_array_equal(graph.target, [np.nan] * 3 + [1.5, 2.5, 0.5, 4.5])
    assert "z" not in graph.feature_sources and "y" in graph.feature_sources
    assert "2 train, 1 val, 1 test" in said(graph) and "more only" not in said(graph)


def test_for_links_a_kind_without_columns_gets_random_features():
    features = dense(shop(users=None, task="link").graph)
    assert len(np.unique(features[:3], axis=0)) == 3 and not features[3:, :64].any()


@pytest.mark.parametrize("options", [{}, {"users": None, "items": "item\n1\n2\n4\n9\n"}])
def test_tokens_go_to_the_kind_that_has_the_id_or_is_named(options):
    tokens = {"3": ["a"], "4": ["b"], "source:1": ["b"], "destination:1": ["a", "b"]}
    graph = shop(task="link", tokens=tokens, **options).graph
    own = dense(graph)[:, np.equal(graph.feature_sources, "tokens")]
    assert own.tolist() == [[0, 1], [0, 0], [1, 0], [1, 1], [0, 0], [0, 1], [0, 0]]
    with pytest.raises(UsageError, match="write it as source:2 or destination:2"):
        shop(task="link", tokens={"2": ["a"]}, **options).setup()


def test_the_ids_are_found_by_the_edge_columns_name_and_in_any_spelling():
    items = pd.DataFrame({"colour": ["red", "blue", "red"], "item": [4, 2, 1]})
    graph = shop(EDGES.replace("3,4", "3.0,4.0"), items=items, task="link").graph
    assert pairs(graph)[-1] == ("source:3", "destination:4") and graph.num_nodes == 6


def test_dropping_an_edge_drops_its_time_and_weight():
    edges = "user,item,day,n\n1,1,3,30\n1,7,1,10\n8,1,2,20\n3,4,5,50\n"
    options = {"task": "link", "time_column": "day", "weight_column": "n"}
    data = shop(edges, unknown_nodes="drop", **options)
    assert (data.graph.edge_time.tolist(), data.graph.edge_weight.tolist()) == ([3, 5], [30, 50])
    assert "Dropped 2 edges" in data.warnings[0]
    assert shop(edges, unknown_nodes="add", **options).graph.num_nodes == 9


def test_a_large_graph_keeps_its_kinds_and_times_in_the_cache(monkeypatch):
    monkeypatch.setattr(mapped, "MIN_BYTES", 0)
    graph = shop(task="link", time_column="day").graph
    assert not graph.edge_time.flags.writeable and graph.num_sources == 3
    assert (graph.edge_time - graph.edge_time.min()).tolist() == [2, 0, 1, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "age"}, "must name columns of one kind"),
        ({"target": "y,z"}, "must name columns of one kind"),
        ({"target": "colur"}, "no column 'colur' for --data.target.*colour"),
        ({"task": "link", "ignore": "size"}, "no column 'size' for --data.ignore"),
        ({"task": "link", "users": ITEMS, "items": USERS}, "Pass it as --data.destination_nodes"),
        ({"task": "link", "edges": EDGES + "1,3,2024-01-01\n"}, "row 6.*not a node in items.csv"),
        ({"task": "link", "time_column": "age"}, "'age' is a node column"),
        ({"task": "link", "time_column": "item", "destination_column": "item"}, "a column each"),
        ({"task": "link", "time_column": "day", "edges": EDGES + "2,2,\n"}, "row 6.*gives no time"),
        ({"task": "link", "time_column": "day", "edges": EDGES + "2,2,soon\n"}, "is not a date"),
        ({"task": "link", "time_column": "day", "split_index": 1}, "gives one split"),
        ({"task": "link", "split": "time"}, "needs --data.time_column"),
        ({"target": "y", "time_column": "day"}, "must name a node column"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        shop(**options).setup()


def test_a_model_keeps_to_its_kinds_and_tables():
    spec = shop(task="link", val_size=0).spec
    with pytest.raises(UsageError, match=r"needs --data.bipartite true"):
        TableGraph("edges.csv", "users.csv").view(fitted=spec).setup()
    with pytest.raises(UsageError, match=r"Pass them as --data.destination_nodes"):
        TableGraph("edges.csv", "users.csv", bipartite=True).view(fitted=spec).setup()
    months = shop(items=ITEMS.replace(",5,", ",5000,").replace(",7,", ",7000,")).view(fitted=spec)
    assert "Column 'age' of the destinations" in months.warnings[0]
