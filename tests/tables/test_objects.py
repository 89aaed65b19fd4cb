"""A Data, a NetworkX graph and data frames get what tables get."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import scale
from torch_geometric.data import Data

from datamodules import PyGDataset, TableGraph, UsageError
from tests.tables.files import dense, said

RNG = np.random.default_rng(0)
NODES = 40
X, EDGES = RNG.normal(size=(NODES, 3)), RNG.integers(NODES, size=(2, 90))
Y = np.arange(NODES) % 2
IDS = [f"{node:02}" for node in range(NODES)]
PART = np.array(["train"] * 20 + ["val"] * 10 + ["test"] * 10)
MASKS = {f"{part}_mask": part == PART for part in ("train", "val", "test")}
either = pytest.mark.parametrize("module", [PyGDataset, TableGraph])


def data(**fields):
    return Data(**{"x": X, "edge_index": EDGES, "y": Y} | fields)


def network(**attributes):
    graph = nx.Graph()
    for node, name in enumerate(IDS):
        graph.add_node(name, y=Y[node], **{key: each[node] for key, each in attributes.items()})
    graph.add_edges_from(np.take(IDS, EDGES.T).tolist())
    return graph


@either
@pytest.mark.parametrize("form", [np.array, torch.tensor, np.ndarray.tolist])
def test_arrays_tensors_and_lists_are_alike(module, form):
    fields = {"x": X, "edge_index": EDGES, "y": Y, "edge_weight": np.arange(90.0), **MASKS}
    read = module(Data(**{name: form(value) for name, value in fields.items()}))
    assert_allclose(read.graph.features, X, rtol=1e-6)
    assert_array_equal(read.graph.edge_weight, np.arange(90))
    assert (read.spec.class_names, read.parts.test.tolist()) == (["0", "1"], [*range(30, 40)])
    assert (read.warnings, read.feature_sources()) == ([], ["x0", "x1", "x2"])
    assert not read.graph.features_from_edges


def test_x_may_be_a_scipy_matrix():
    assert_allclose(dense(PyGDataset(data(x=scipy.sparse.coo_matrix(X))).graph), X, rtol=1e-6)


@either
@pytest.mark.parametrize("options", [{}, {"direction": "forward"}, {"inductive": True}])
def test_without_x_the_features_are_those_of_tables(module, options):
    nodes = pd.DataFrame({"id": IDS, "y": Y, "part": PART})
    edges = pd.DataFrame(np.take(IDS, EDGES.T))
    expected = TableGraph(edges, nodes, "y", split_column="part", **options)
    read = module(data(x=None, **MASKS), **options)
    assert_array_equal(read.graph.features, dense(expected.graph))
    assert read.graph.features_from_edges and expected.graph.features_from_edges
    assert read.feature_sources() == expected.feature_sources()
    assert read.feature_sources()[0] == "degree"
    assert read.spec.scaling == expected.spec.scaling
    later = module(data(x=None, y=None)).view(fitted=read.spec)
    assert_array_equal(later.graph.features, read.graph.features)


def test_a_model_of_the_first_release_keeps_its_one_feature():
    trained = replace(PyGDataset(data(x=None), adapt=False).spec, summaries={})
    assert trained.preprocessing == {}
    later = PyGDataset(data(x=None)).view(fitted=trained)
    assert_array_equal(later.graph.features, np.ones((NODES, 1)))
    assert later.graph.features_from_edges and not later.warnings


def test_a_model_of_one_feature_needs_it():
    with pytest.raises(UsageError, match="has no x"):
        PyGDataset(data(x=None)).view(fitted=PyGDataset(data(x=X[:, :1])).spec).setup()


def test_last_nodes_without_edges_are_kept():
    assert PyGDataset(Data(edge_index=np.array([[0], [1]]), y=Y)).spec.num_nodes == NODES


@pytest.mark.parametrize(
    ("y", "options", "names"),
    [
        (2 * Y - 1, {}, ["-1", "1"]),
        (2.0 * Y - 1, {}, ["-1", "1"]),
        (Y * 1.0, {}, ["0", "1"]),
        (Y > 0, {}, ["0", "1"]),
        (np.take(["no", "yes"], Y), {}, ["no", "yes"]),
        (np.arange(NODES) % 3 * 1.0, {"task": "classification"}, ["0", "1", "2"]),
        (np.arange(NODES) % 3 * 5.0, {"class_weights": True}, ["0", "5", "10"]),
    ],
)
def test_classes_are_what_the_user_meant(y, options, names):
    read = PyGDataset(data(y=y), **options)
    assert (read.spec.class_names, read.warnings) == (names, [])
    assert_array_equal(read.graph.target, np.unique(y, return_inverse=True)[1])
    only_last = PyGDataset(data(y=np.full_like(y, y[len(names) - 1]))).view(fitted=read.spec)
    assert set(only_last.graph.target) == {len(names) - 1}


def test_several_labels_may_be_signs():
    labels = RNG.integers(2, size=(NODES, 3))
    assert_array_equal(PyGDataset(data(y=2 * labels - 1)).graph.target, labels)


@pytest.mark.parametrize("y", [1.7e9 + 20 * X[:, 0], 1_700_000_000 + np.arange(NODES)])
def test_amounts_lose_no_digit(y):
    nodes = pd.DataFrame({"id": IDS, "y": y})
    nodes.to_csv("nodes.csv", index=False)
    edges = pd.DataFrame(np.take(IDS, EDGES.T))
    for source in ((data(y=torch.tensor(y)),), (edges, nodes, "y"), (edges, "nodes.csv", "y")):
        target = TableGraph(*source, task="regression").graph.target
        assert_array_equal(target, y.astype(np.float64), strict=True)


@either
def test_amounts_keep_the_digest_that_resuming_compares(module):
    double, single = (module(data(y=y)) for y in (X[:, 0], X[:, 0].astype(np.float32)))
    assert double.evaluation_digest == single.evaluation_digest


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"edge_cost": torch.ones(90, 1)}, "set data.edge_weight = data.edge_cost"),
        ({"edge_attr": torch.ones(90, 4, 2)}, "edge_attr must have the shape"),
        ({"pos": torch.ones(NODES, 2)}, "pos would not be used"),
        ({"train_idx": torch.arange(5)}, "A split needs train_mask"),
        ({"test_mask": MASKS["test_mask"]}, "A split needs train_mask"),
        ({"y": np.arange(NODES) % 3 * 1.0}, "--data.task to classification"),
        (
            {"y": np.arange(NODES) % 3 - 1, **MASKS},
            "7 of the nodes in train_mask have a negative y",
        ),
        ({"y": PART == "val", **MASKS}, "only one class, 0"),
        ({"y": np.where(PART == "train", 2.5, X[:, 0]), **MASKS}, "only one value, 2.5"),
        (MASKS | {"test_mask": Y * (PART != "val") > 0}, "overlap in 10 of the 15 test nodes"),
    ],
)
def test_a_data_that_would_be_misread_is_refused(fields, expected):
    with pytest.raises(UsageError, match=expected):
        PyGDataset(data(name="mine", **fields)).setup()


def test_amounts_that_have_lost_their_digits_get_a_warning():
    (warning,) = PyGDataset(data(y=np.float32(1.7e9 + 60 * X[:, 0]))).warnings
    assert "Build it as float64" in warning


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"edge_index": EDGES.T}, "transpose"),
        ({"edge_weight": -np.ones(90)}, "negative weight"),
        ({"train_mask": np.arange(NODES)}, "index_to_mask"),
        ({"x": np.full((NODES, 1), "a")}, "x must hold numbers"),
        ({"y": X[:, 0]}, "which is no class"),
    ],
)
def test_a_data_is_refused(fields, message):
    with pytest.raises(UsageError, match=message):
        PyGDataset(data(**fields), task="classification").setup()


@pytest.mark.parametrize("form", [np.array, torch.tensor, list, tuple])
def test_a_vector_per_node_is_features(form):
    read = TableGraph(network(vector=[form(row) for row in X]), target="y", task="link")
    assert_allclose(dense(read.graph), scale(X), atol=1e-5)
    assert (read.feature_sources(), read.warnings) == (["vector"] * 3, [])


def test_vectors_in_parquet_may_have_gaps_and_must_keep_their_length():
    edges = pd.DataFrame(np.take(IDS, EDGES.T))
    pd.DataFrame({"id": IDS, "v": [None, *X[1:].tolist()]}).to_parquet("nodes.parquet")
    trained = TableGraph(edges, "nodes.parquet", task="link")
    assert "vector, 3 long, 1 with gaps" in said(trained.graph)
    assert dense(trained.graph)[:, 3].tolist() == [1] + [0] * (NODES - 1)
    shorter = TableGraph(edges, pd.DataFrame({"id": IDS, "v": X[:, :2].tolist()}))
    with pytest.raises(UsageError, match="is not a list of 3 numbers"):
        shorter.view(fitted=trained.spec).setup()


def test_nothing_in_a_python_object_is_dropped_in_silence():
    ragged, words = [[1.0] * (1 + n % 2) for n in range(NODES)], [["a"]] * NODES
    graph = network(age=X[:, 0], ragged=ragged, words=words, mail=[f"{n}@x" for n in IDS])
    nx.set_edge_attributes(graph, 2.0, "length")
    warnings = TableGraph(graph, target="y").warnings
    for name, warning in zip(("length", "ragged", "words", "mail"), warnings, strict=True):
        assert f"'{name}'" in warning
    assert not TableGraph(graph, target="y", features="age", weight_column="length").warnings
    nodes = pd.DataFrame({"id": IDS, "y": Y})
    (warning,) = TableGraph(graph, nodes, "y", weight_column="length").warnings
    assert "replaces the graph's own 'age'" in warning
