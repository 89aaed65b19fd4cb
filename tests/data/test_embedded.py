"""The data sets that need no download."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression
from torch_geometric import datasets
from torch_geometric.data import Data, HeteroData

from datamodules import KarateClub, PyGDataset, Synthetic, UsageError
from datamodules.datasets import synthetic
from datamodules.sources.pyg.data import graph_from_pyg

EDGES = torch.tensor([[0, 1, 2], [1, 2, 3]])


def test_synthetic_is_seeded_and_keyed_by_what_changes_it():
    first, again = Synthetic(seed=3), Synthetic(seed=3, split_seed=1)
    assert_array_equal(first.graph.edges, again.graph.edges)
    assert_array_equal(first.graph.features, again.graph.features)
    assert first.source_key() == again.source_key()
    assert not np.array_equal(first.graph.edges, Synthetic(seed=4).graph.edges)
    changes = {"seed": 1, "num_nodes": 99, "num_edges": 9, "num_features": 3, "num_classes": 3}
    changes |= {"homophily": 0.5, "task": "regression"}
    keys = {Synthetic(**{name: value}).source_key() for name, value in changes.items()}
    assert len(keys | {Synthetic().source_key()}) == len(changes) + 1


@pytest.mark.parametrize(
    ("task", "learner"), [("classification", LogisticRegression), ("regression", LinearRegression)]
)
def test_synthetic_edges_add_to_the_features_even_on_another_seed(task, learner):
    def inputs(seed):
        data = Synthetic(task=task, seed=seed)
        adjacency, x = data.adjacency.matrix(), data.graph.features
        around = adjacency @ x / adjacency.sum(1).clip(1)[:, None]
        return x, np.hstack([x, around]), data.graph.target

    (x, with_graph, y), (new_x, new_with_graph, new_y) = inputs(0), inputs(1)
    alone = learner().fit(x, y).score(new_x, new_y)
    assert alone > 0.3
    assert learner().fit(with_graph, y).score(new_with_graph, new_y) > alone + 0.2


@pytest.mark.parametrize(("nodes", "edges"), [(4, 50), (5, 50), (103, 0), (103, 5000)])
def test_synthetic_has_the_sizes_asked_for(nodes, edges):
    graph = Synthetic(nodes, edges, num_features=3).graph
    assert (graph.edges.shape, graph.edges.dtype) == ((2, edges), np.int32)
    assert (graph.features.shape, graph.features.dtype) == ((nodes, 3), np.float32)
    assert ((graph.edges >= 0) & (graph.edges < nodes)).all()
    assert (graph.edges[0] != graph.edges[1]).all()
    assert np.ptp(np.bincount(graph.target)) <= 1


def test_synthetic_makes_no_large_temporary(monkeypatch):
    monkeypatch.setattr(synthetic, "_CHUNK", 4096)
    data = Synthetic(50_000, 500_000, 64)
    tracemalloc.start()
    graph = data.read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * (graph.edges.nbytes + graph.features.nbytes)


@pytest.mark.parametrize(
    "size", [{"num_nodes": 0}, {"num_nodes": 10**12}, {"num_edges": 10**14}, {"num_features": 0}]
)
def test_synthetic_refuses_absurd_sizes(size):
    with pytest.raises(UsageError, match=next(iter(size))):
        Synthetic(**size)


def test_karate_club_has_every_part_of_a_split():
    data = KarateClub()
    assert (data.spec.num_nodes, data.spec.num_classes, len(data.adjacency.cols)) == (34, 4, 156)
    assert min(map(len, data.parts)) >= 5


@pytest.mark.parametrize("form", ["to_dense", "to_sparse", "to_sparse_csr"])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_mostly_zero_features_become_csr(form):
    x = torch.eye(4, 40, dtype=torch.float64) * 3
    features = graph_from_pyg(Data(getattr(x, form)(), EDGES)).features
    assert scipy.sparse.issparse(features) and features.dtype == np.float32
    assert_array_equal(features.toarray(), x)


def test_a_data_object_keeps_its_weights_targets_and_chosen_masks():
    masks = torch.eye(4, 2, dtype=torch.bool)
    y, weight = torch.tensor([[0], [1], [-100], [1]]), torch.tensor([1.0, 2, 3])
    x = torch.ones(4, 2, requires_grad=True)
    pyg = Data(x, EDGES, y=y, edge_weight=weight, train_mask=masks, val_mask=~masks)
    data = PyGDataset(pyg, split_index=1)
    assert [part.tolist() for part in data.parts] == [[1], [0, 3], []]
    assert data.graph.target.tolist() == [0, 1, -1, 1]
    assert data.graph.edge_weight.tolist() == [1, 2, 3]
    assert PyGDataset(pyg, split="random").graph.split is None
    assert PyGDataset(pyg, task="regression").graph.target.tolist() == [0, 1, -100, 1]


@pytest.mark.parametrize("name", ["karateclub", "torch_geometric.datasets.KarateClub", None])
def test_a_data_set_is_taken_by_name_path_or_object(name):
    data = PyGDataset(name or datasets.KarateClub())
    assert data.parts.train.tolist() == [0, 4, 8, 24]


def test_a_data_set_that_draws_with_torch_is_the_same_each_time():
    args = {"block_sizes": [10, 10], "edge_probs": [[0.5, 0.1], [0.1, 0.5]], "force_reload": True}
    first, second = (PyGDataset("StochasticBlockModelDataset", args).graph for _ in range(2))
    assert first.features.shape == (20, 5)
    assert_array_equal(first.edges, second.edges)


@pytest.mark.parametrize(
    ("source", "args", "message"),
    [
        ("KarateClb", None, "Did you mean KarateClub"),
        ("no.such.Class", None, "cannot be imported"),
        ("pathlib.Path", None, "must extend"),
        ("KarateClub", {"colour": 1}, "colour"),
        ("FakeDataset", {"num_graphs": 2, "avg_num_nodes": 10}, "none of the 2 labelled graphs"),
        (HeteroData(), None, "has no edges"),
        (Data(torch.ones(4, 2)), None, "edge_index"),
        (Data(torch.ones(3, 2), EDGES, y=torch.ones(3)), None, "outside 0 to 2"),
        (Data(torch.full((4, 2), torch.nan), EDGES), None, "NaN"),
        (Data(torch.ones(4, 2), EDGES, y=torch.ones(3, 4)), None, r"y must have the shape \(4,\)"),
    ],
)
def test_unusable_pyg_input_is_refused(source, args, message):
    with pytest.raises(UsageError, match=message):
        PyGDataset(source, args).setup()
