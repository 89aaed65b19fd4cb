"""The ends of an edge and the column of ids are found or asked for, and never guessed wrongly."""

import numpy as np
import pandas as pd
import pytest

from datamodules import Database, TableGraph, UsageError
from tests.tables.files import CHURN, EDGES, NODES, assert_same, pairs, said, tables, write

ROWS = np.arange(120)
USERS, ITEMS = ROWS % 20 + 1, ROWS * 7 % 31 + 1
LINKS = sorted((f"source:{u}", f"destination:{i}") for u, i in zip(USERS, ITEMS, strict=True))
DAYS = (pd.Timestamp("2025") + pd.to_timedelta(ROWS, "D")).strftime("%d/%m/%Y")
EVENTS = np.array(["view", "cart", "buy"])[ROWS % 3]


def saved(columns, header=True):
    return write("e.csv", pd.DataFrame(columns).to_csv(index=False, header=header))


def links(edges, **options):
    return sorted(pairs(TableGraph(edges, bipartite=True, **options).graph))


@pytest.mark.parametrize(
    "columns",
    [
        {"t_dat": DAYS, "customer_id": USERS, "article_id": ITEMS, "price": ROWS},
        {"who": USERS, "paid": ROWS + 0.5, "what": ITEMS},
        {"user_id": USERS, "item_id": ITEMS, "store_id": ROWS % 4, "event": EVENTS},
    ],
)
def test_dates_and_amounts_are_no_ends(columns):
    assert links(saved(columns)) == LINKS


@pytest.mark.parametrize(
    ("columns", "header"),
    [
        ({"timestamp": ROWS, "visitorid": USERS, "event": EVENTS, "itemid": ITEMS}, True),
        ({"who": USERS, "did": EVENTS, "what": ITEMS}, True),
        ({"order_id": ROWS * 3, "customer_id": USERS, "product_id": ITEMS}, True),
        ({"when": 1735689600 + ROWS, "who": USERS, "what": ITEMS}, False),
        ({"when": DAYS, "who": USERS, "what": ITEMS}, False),
        ({"head": USERS, "relation": ROWS % 3, "tail": ITEMS}, False),
    ],
)
def test_ends_in_doubt_are_asked_for(columns, header):
    edges = saved(columns, header)
    with pytest.raises(UsageError, match=r"--data\.source_column and --data\.destination_column"):
        links(edges, edge_header=header)
    source = next(n for n, cells in enumerate(columns.values(), 1) if cells is USERS)
    named = {"source_column": source, "destination_column": len(columns), "edge_header": header}
    assert links(edges, **named) == LINKS


def test_relations_are_no_destinations():
    with pytest.raises(UsageError, match=r"'likes'.*--data\.destination_column"):
        tables("ann\tlikes\tbob\nbob\tfears\tcy\ncy\tlikes\tann\n", None, edge_header=False).read()


def test_people_are_not_recommended_to_items():
    edges = saved({"item_id": ITEMS, "user_id": USERS})
    assert links(edges) == LINKS
    assert TableGraph(edges, bipartite=True, source_column="item_id").graph.num_sources == 31


def test_users_and_items_that_share_numbers_are_not_merged():
    edges = saved({"user_id": USERS, "item_id": ITEMS})
    with pytest.raises(UsageError, match=r"--data\.bipartite true"):
        TableGraph(edges, task="link").read()
    counts = [
        TableGraph(edges, task="link", bipartite=two).graph.num_nodes for two in (True, False)
    ]
    assert counts == [51, 31]


def test_a_matrix_of_users_by_items():
    matrix = pd.crosstab(pd.Series(USERS, name="user_id"), ITEMS)
    matrix.to_csv("m.csv")
    assert links("m.csv") == links(matrix.reset_index()) == LINKS
    with pytest.raises(UsageError, match=r"is a matrix.*--data\.bipartite true"):
        TableGraph("m.csv", task="link").read()


def test_a_weight_of_zero_is_no_link():
    shown = {"user": [*USERS, *USERS], "item": [*ITEMS, *ITEMS + 40], "hit": [1] * 120 + [0] * 120}
    data = TableGraph(saved(shown), bipartite=True, weight_column="hit")
    assert (sorted(pairs(data.graph)), data.graph.num_nodes) == (LINKS, 20 + 2 * 31)
    assert "120 rows of weight 0" in said(data.graph)


def test_the_edges_show_the_column_of_ids():
    rows = [row.split(",") for row in NODES.replace("id,", "who,").splitlines()]
    nodes = "".join(",".join([*row[1:3], row[0], *row[3:]]) + "\n" for row in rows)
    assert_same(tables(nodes=nodes).graph, tables().graph)
    with pytest.raises(UsageError, match=r"'rank' or 'id'\. Set --data\.id_column"):
        tables("s,t\n1,2\n2,3\n", "rank,id\n1,3\n2,1\n3,2\n", target=None, split_column=None).read()


def test_a_header_may_repeat_a_class():
    nodes = NODES.replace("id,", "who,").replace(",y,", ",churned,").replace("yes", "churned")
    assert tables(EDGES, nodes, target="churned").graph.class_names == ["churned", "no"]


def test_leading_zeros_on_one_side_lose_no_link():
    bare = {"target": None, "split_column": None}
    assert pairs(tables("s,t\n64,100\n", "id\n064\n100\n", **bare).graph) == [("064", "100")]
    assert tables("s,t\n064,100\n100,64\n", None).graph.num_nodes == 2
    shops = pd.DataFrame({"id": [f"{n:03}" for n in range(90, 110)], "y": [0, 1] * 10})
    sales = {"file": pd.DataFrame({"shop": range(90, 110)}), "links": {"shop": "shops"}}
    data = Database({"tables": {"shops": {"file": shops, "id": "id"}, "sales": sales}}, "shops.y")
    assert not any("lacks" in line for line in data.warnings)


def test_a_comment_after_an_edge_makes_no_node():
    with pytest.raises(UsageError, match="seems to end in a comment"):
        tables("s,t\n1,2 # new\n2,3\n", None).read()


def test_a_repeated_flag_adds_to_its_list(cli):
    files = ("--data.edges", CHURN / "edges.csv", "--data.nodes", CHURN / "nodes.csv")
    ignored = ("--data.ignore", "spend", "--data.ignore", "[plan]")
    printed = cli("info", "--data", "TableGraph", *files, "--data.target", "churned", *ignored)
    assert str(printed).count("in --data.ignore") == 2
