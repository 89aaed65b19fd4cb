import json
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datamodules import TableGraph, UsageError
from tests.core.graphs import built, training_batch
from tests.tables.files import (
    CHURN,
    EDGES,
    NODES,
    adopting,
    assert_same,
    dense,
    plans,
    said,
    tables,
    with_column,
    with_target,
    write,
)

AGE = (np.array([10, 20, 60, 20, 50, 1000]) - 30) / np.std([10, 20, 60])


def test_features_are_fitted_on_training_nodes_only():
    expected = [AGE, [0, 0, 0, 1, 0, 0], [1, 0, 1, 0, 0, 1], [0, 1, 0, 1, 0, 0]]
    np.testing.assert_allclose(dense(tables().graph).T, expected, rtol=1e-6)


def test_a_random_split_is_stratified_seeded_and_drawn_before_fitting():
    def churn(**options):
        return TableGraph(CHURN / "edges.csv", CHURN / "nodes.csv", "churned", **options).graph

    graph = churn()
    nodes = pd.read_csv(CHURN / "nodes.csv").sort_values("customer")
    assert plans(graph)["spend"]["mean"] == pytest.approx(
        nodes.spend.iloc[graph.split.train].mean()
    )
    assert sorted(np.concatenate(graph.split)) == np.flatnonzero(nodes.churned.notna()).tolist()
    for part in graph.split:
        assert abs(graph.target[part].sum() - len(part) * 66 / 271) <= 1
    assert set(churn(split_seed=1).split.test) != set(graph.split.test)


@settings(max_examples=5)
@given(st.integers(0, 2**32 - 1))
def test_the_order_of_rows_and_columns_changes_nothing(seed):
    edges, nodes = pd.read_csv(CHURN / "edges.csv"), pd.read_csv(CHURN / "nodes.csv")
    shuffled = nodes.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    graph = TableGraph(
        edges.sample(frac=1, random_state=seed), shuffled, "churned", "customer"
    ).graph
    assert_same(graph, TableGraph(edges, nodes, "churned").graph)
    assert graph.node_ids.take(graph.input_order).to_pylist() == shuffled.customer.tolist()


@pytest.mark.parametrize(
    ("cells", "options", "kind", "values"),
    [
        (["1", "-2.5", "3e2", "+4"], {}, "numeric", [1, -2.5, 300, 4]),
        (["1", "NA", "7.0", "2", "?"], {"missing": "7"}, "numeric", [1, None, None, 2, None]),
        (["1,5", "2", "-3,25"], {"decimal": ","}, "numeric", [1.5, 2, -3.25]),
        (["1,234.5", "2", "3"], {"thousands": ","}, "numeric", [1234.5, 2, 3]),
        (["998", "1.963"], {"decimal": ",", "thousands": "."}, "numeric", [998, 1963]),
        (["998", "1.963"], {"thousands": ","}, "numeric", [998, 1.963]),
        (["998", "1.963", "0.125"], {}, "numeric", [998, 1.963, 0.125]),
        (["998.000", "1.963"], {}, "numeric", [998, 1.963]),
        (["1.234,5", "2"], {"decimal": ",", "thousands": "."}, "numeric", [1234.5, 2]),
        (
            ["1970-01-02", "1970-01-04 12:00:00", "1970-01-01T06:00:00+06:00"],
            {},
            "date",
            [1, 3.5, 0],
        ),
        (["02/01/1970", "01/02/1970", ""], {"date_format": "%d/%m/%Y"}, "date", [1, 31, None]),
    ],
)
def test_values_are_read_rightly(cells, options, kind, values):
    graph = with_column(cells, **options).graph
    values = pd.Series(values, dtype=float)
    expected = (values.fillna(values.median()) - values.mean()) / values.std(ddof=0)
    assert plans(graph)["x"]["kind"] == kind
    assert plans(graph)["x"]["mean"] == pytest.approx(values.mean())
    np.testing.assert_allclose(dense(graph)[:, 0], expected, atol=1e-6)


def test_truth_values_are_ones_and_zeros():
    graph = with_column(["TRUE", "no", "Yes", "false", "y", ""]).graph
    assert dense(graph).T.tolist() == [[1, 0, 1, 0, 1, 1], [0, 0, 0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["1", "2", "3", "unknown"], {}),
        (["1.5", "2.5", "3", "4,5"], {}),
        (["1,5", "1,5", "1,5", "1,5"], {"decimal": "."}),
        (["1,234", "1,234", "1,234"], {}),
        (["1 234", "1 234"], {"thousands": ","}),
        (["$5", "€5"], {}),
        (["12,50 EUR", "12,50 EUR"], {}),
        (["62,82 kr", "62,82 kr"], {"decimal": ","}),
        (["CHF 1'200.50", "CHF 1'200.50"], {}),
        (["R$ 39,50", "R$ 39,50"], {}),
        ([f"{number} kg" for number in [*range(30), 0]], {}),
        (["998", "2.742", "", "2.742"], {}),
        (["1,5", "1.234"], {"decimal": ","}),
        (["1,234", "1,5"], {"thousands": ","}),
        (["2024-01-01", "2024-01-02", "01/02/2024"], {}),
        (["01/02/24", "01/02/24"], {}),
        (["2024-01-01", "2024-01-02", "2024-13-45"], {}),
    ],
)
def test_odd_numbers_and_dates_are_quoted_and_never_become_categories(cells, options):
    with pytest.raises(UsageError, match=r"nodes\.csv, row \d.*column 'x'") as error:
        with_column(cells, **options).read()
    assert repr(cells[-1]) in str(error.value)
    assert plans(with_column(cells, categorical="x").graph)["x"]["kind"] == "categorical"


@pytest.mark.parametrize("cells", [["36 months", "60 months"], ["4G", "5G"], ["v1.2", "v2.0"]])
def test_a_few_names_with_digits_are_categories(cells):
    assert plans(with_column(cells * 3).graph)["x"]["categories"] == cells


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("email", [f"u{i}@example.com" for i in range(30)]),
        ("account_id", [i * 7919 for i in range(30)]),
        ("row", range(30)),
    ],
)
def test_identifiers_are_left_out_with_a_notice_unless_named(name, cells):
    graph = with_column(cells, name).graph
    assert plans(graph) == {}
    assert f"'{name}': left out (looks like an identifier)" in said(graph)
    assert name in plans(with_column(cells, name, features=[name]).graph)


def test_amounts_and_codes_are_no_identifiers():
    assert plans(with_column([i * 7919 for i in range(30)]).graph)["x"]["kind"] == "numeric"
    assert plans(with_column([3, 9] * 9, "store_id").graph)["store_id"]["categories"] == ["3", "9"]
    assert plans(with_column(["01234", "90210"] * 9).graph)["x"]["kind"] == "categorical"
    assert plans(with_column(["NA", "EU"] * 9).graph)["x"]["categories"] == ["EU", "NA"]


def test_spellings_of_a_category_are_merged():
    graph = with_column(["é", "e\u0301", "plus", "Plus"] * 3).graph
    assert len(plans(graph)["x"]["categories"]) == 2
    assert "'plus' is read as 'Plus'" in said(graph)


def test_features_and_ignore_choose_columns():
    assert list(plans(tables(features="plan").graph)) == ["plan"]
    assert list(plans(tables(features="plan, AGE").graph)) == ["age", "plan"]
    assert list(plans(tables(ignore=["plan"]).graph)) == ["age"]


def test_limits_are_refused(monkeypatch):
    with pytest.raises(UsageError, match="10,001 categories, and the limit is 10,000"):
        with_column([f"c{i % 10_001}" for i in range(30_003)]).read()
    with pytest.raises(UsageError, match="1,001 classes, and the limit is 1,000"):
        with_target([f"c{i}" for i in range(1001)]).read()
    with pytest.raises(UsageError, match="the limit is 200,000"):
        tables(tokens={"a": list(range(200_001))}).read()
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10))
    with pytest.raises(UsageError, match="4 features for 6 nodes would take"):
        tables().read()


@pytest.mark.parametrize("flag", ["tokens", "features"])
def test_tokens_are_binary_features_with_a_training_vocabulary(flag):
    tokens = '{"b": [7, "red", 7], "a": ["7", 3.0], "f": ["red", "new"], "zz": [1]}'
    graph = tables(ignore="age,plan", **{flag: write("t.json", tokens)}).graph
    assert graph.preprocessing["features"]["vocabulary"] == ["3", "7", "red"]
    assert dense(graph).tolist() == [[1, 1, 0], [0, 1, 1], *[[0, 0, 0]] * 3, [0, 0, 1]]
    assert "no entry for 3 nodes" in said(graph)


def test_a_token_file_given_as_features_replaces_the_stored_one():
    data = tables(tokens="last_month.json", features=write("t.json", '{"a": ["x"]}'))
    assert data.graph.preprocessing["features"]["vocabulary"] == ["x"]


def test_tokens_without_a_node_table_keep_isolated_nodes():
    graph = tables("1,2\n", None, tokens={"2": ["x"], "0": ["y"]}).graph
    assert graph.node_ids.take(graph.input_order).to_pylist() == ["1", "2", "0"]
    assert (graph.edges.tolist(), dense(graph).tolist()) == ([[1], [2]], [[0, 1], [0, 0], [1, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not JSON"),
        ("[1]", "no map"),
        ('{"a": [1], "a": [2]}', "duplicate id 'a'"),
        ('{"a": "red"}', "id 'a' has 'red'"),
        ('{"a": {"red": 1}}', "id 'a' has"),
        ('{"zz": [1]}', "names none of the graph's nodes"),
    ],
)
def test_bad_tokens_are_refused(text, message):
    with pytest.raises(UsageError, match=rf"t\.json.*{message}"):
        tables(tokens=write("t.json", text)).read()


def test_structural_features_describe_degrees_and_carry_over_to_other_ids():
    network = nx.path_graph(4)
    network.add_edges_from([(1, 4), (1, 5)])
    network.add_node(6)
    trained = TableGraph(network, task="embedding")
    own = np.log1p([network.degree(node) for node in network])
    around = [own[list(network[node])] if network[node] else np.zeros(1) for node in network]
    profile = np.array(
        [[o, a.mean(), a.std(), a.min(), a.max()] for o, a in zip(own, around, strict=True)]
    )
    expected = (profile - profile.mean(0)) / profile.std(0)
    np.testing.assert_allclose(dense(trained.graph), expected, atol=1e-3)

    larger = TableGraph(nx.union(network, nx.complete_graph(9), rename=("a", "b")))
    larger = larger.view(fitted=trained.spec)
    np.testing.assert_array_equal(dense(larger.graph)[:7], dense(trained.graph))


@pytest.mark.parametrize("direction", ["undirected", "forward"])
@pytest.mark.parametrize("task", ["classification", "embedding"])
def test_inductive_training_counts_no_hidden_edge_in_structural_features(task, direction):
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(rng.integers(40, size=(150, 2)), columns=["from", "to"])
    parts = ["train"] * 24 + [""] * 4 + ["val"] * 6 + ["test"] * 6
    nodes = pd.DataFrame({"id": range(40), "y": rng.choice(["a", "b"], 40), "part": parts})

    def data(edges):
        options = {"task": task, "direction": direction, "inductive": True}
        return TableGraph(edges, nodes, "y", split_column="part", **options)

    whole, without_hidden = data(edges), data(edges[(edges < 28).all(axis=1)])
    models = [built("GraphSAGE", each) for each in (whole, without_hidden)]
    first, second = map(training_batch, models, (whole, without_hidden))
    assert models[0].spec.preprocessing == models[1].spec.preprocessing
    assert models[0].loss(first).item() == pytest.approx(models[1].loss(second).item())

    # Evaluation sees every edge, as prediction on a new graph does.
    later = TableGraph(edges, nodes)
    later = later.view(fitted=whole.spec)
    np.testing.assert_array_equal(dense(whole.graph), dense(later.graph))
    assert not np.allclose(dense(whole.graph), dense(without_hidden.graph))


def test_features_for_links_do_not_give_held_out_edges_away():
    first = tables("1,2\n3,4\n", None, task="link").graph
    second = tables("1,2\n1,3\n1,4\n", None, task="link").graph
    np.testing.assert_array_equal(dense(first), dense(second))
    assert len(np.unique(dense(first), axis=0)) == 4


@pytest.mark.parametrize(
    ("cells", "options", "names", "target"),
    [
        (["b", "a", "", "NA"], {}, ["a", "b"], [1, 0, -1, -1]),
        (["EU", "NA", "", "NA"], {}, ["EU", "NA"], [0, 1, -1, 1]),
        (["b", "a", "a", "NA"], {"missing": ["NA"]}, ["a", "b"], [1, 0, 0, -1]),
        (["True", "FALSE", "true", "NA"], {}, ["FALSE", "True"], [1, 0, 1, -1]),
        (["10", "2", "2.0", "NaN"], {}, ["2", "10"], [1, 0, 0, -1]),
        (["0.5", "2", "", "3"], {}, None, [0.5, 2, np.nan, 3]),
        (range(21), {}, None, range(21)),
        ([0, 1, 5], {"task": "regression"}, None, [0, 1, 5]),
        ([0, 1, 5], {"log_target": True}, None, [0, 1, 5]),
        ([0.5, 1.5, 0.5], {"task": "classification"}, ["0.5", "1.5"], [0, 1, 0]),
    ],
)
def test_the_task_follows_from_the_target_unless_given(cells, options, names, target):
    data = with_target(cells, val_size=0, test_size=0, **options)
    assert data.spec.task == ("regression" if names is None else "classification")
    assert data.spec.class_names == names
    np.testing.assert_array_equal(data.graph.target, target)


def test_a_stray_word_does_not_turn_amounts_into_classes():
    with pytest.raises(UsageError, match="row 4, column 'y': 'tbd' is not a number"):
        with_target([1.5, 2.5, "tbd", 4]).read()


def test_a_split_column_is_followed_and_leaves_unlabelled_nodes_out():
    nodes = NODES.replace("c,60,basic,no", "c,60,basic,").replace("val", "Validation")
    assert [part.tolist() for part in tables(nodes=nodes).parts] == [[0, 1, 3], [4], [5]]


def test_new_files_reuse_the_preprocessing():
    trained = tables("src,dst,w\na,b,1\n", weight_column="w")
    stored = json.dumps(trained.spec.preprocessing)
    assert json.loads(stored) == trained.spec.preprocessing
    nodes = "Plan,extra,AGE,id\nplus,1,50,q\nnew,2,,p\n"
    data = adopting(trained, "w,dst,src\n3,p,q\n", nodes, accept_drift=True)
    expected = [[AGE[3], 1, 0, 0], [AGE[4], 0, 0, 1]]
    np.testing.assert_allclose(dense(data.graph), expected, rtol=1e-6)
    assert (data.graph.edges.tolist(), data.graph.edge_weight.tolist()) == ([[1], [0]], [3])
    assert "1 value unseen in training (such as 'new')" in said(data.graph)
    assert json.dumps(data.spec.preprocessing) == stored


def test_a_missing_feature_column_or_token_file_is_named():
    with pytest.raises(UsageError, match=r"feature column 'age'\. Add it to nodes2\.csv"):
        adopting(tables(), "s,t\na,b\n", "id,plan\na,x\nb,y\n").read()
    with pytest.raises(UsageError, match=r"--data\.tokens"):
        adopting(tables(tokens={"a": [1]}), EDGES, NODES).read()


def test_the_training_labels_keep_their_split_and_other_labels_are_all_tested():
    trained = tables(split_column=None, split_seed=3)
    assert_same(adopting(trained, EDGES, NODES).graph, trained.graph)
    nodes = "id,age,plan,y\np,1,plus,YES\nq,2,plus,maybe\nr,3,plus,\ns,4,plus,no\n"
    other = adopting(trained, "src,dst\np,q\n", nodes).graph
    assert other.target.tolist() == [1, -1, -1, 0]
    assert [part.tolist() for part in other.split] == [[], [], [0, 3]]
    assert "1 node in classes that the model never saw ('maybe')" in said(other)


def test_preprocessing_from_a_newer_release_is_refused():
    trained = tables()
    trained.spec.preprocessing["format_version"] = 2
    with pytest.raises(UsageError, match="newer release"):
        adopting(trained, EDGES, NODES).read()


def test_the_cache_key_follows_contents_options_and_the_fitted_state():
    keys = [
        tables().source_key(),
        tables(edges=EDGES.replace("e,f", "f,e")).source_key(),
        tables(nodes=NODES.replace("60", "61")).source_key(),
        tables(tokens=write("t.json", '{"a": [1]}')).source_key(),
        tables(tokens=write("t.json", '{"a": [2]}')).source_key(),
        tables(ignore="age").source_key(),
        tables(split_seed=1).source_key(),
    ]
    for nodes in (NODES, NODES.replace("60", "61")):
        spec = tables(nodes=nodes).spec
        keys.append(tables().view(fitted=spec).source_key())
    assert len(set(keys)) == len(keys)
    assert tables().source_key() == keys[0]
    assert TableGraph(pd.DataFrame({"a": [1], "b": [2]})).source_key() is None


def test_a_name_like_an_id_does_not_excuse_a_stray_word():
    with pytest.raises(UsageError, match="'tbd'"):
        with_column([1, 2, 1, 2, 1, 2, "tbd"], "minutes_by_phone").read()


def test_binned_columns_of_a_data_frame_are_categories():
    nodes = pd.DataFrame({"id": list("abcdef"), "age": pd.cut([1, 2, 3, 7, 8, 9], [0, 5, 10])})
    graph = tables(nodes=nodes, target=None, split_column=None, task="link").graph
    assert plans(graph)["age"]["categories"] == ["(0, 5]", "(5, 10]"]
