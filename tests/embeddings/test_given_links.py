"""A split of the links that the user brings: a column, masks, or PyG's `RandomLinkSplit`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import to_undirected

import zoo
from datamodules import PyGDataset, TableGraph
from datamodules.errors import UsageError
from tests.runs.support import epochs, result

FIT = ["fit", "--data", "TableGraph", "--data.edges", "edges.csv", *epochs(1)]
LINKS = [*FIT, "--model", "GCN", "--data.task", "link"]


@pytest.fixture(autouse=True)
def edges():
    rng = np.random.default_rng(0)
    pairs = rng.permutation(np.argwhere(np.triu(rng.random((40, 40)) < 0.25, 1)))
    frame = pd.DataFrame(pairs, columns=["source", "target"])
    frame["part"] = np.resize(["train", "Train", "train", "", "valid", "test"], len(frame))
    frame["when"] = rng.permutation(len(frame))
    frame.to_csv("edges.csv", index=False)
    return frame


def as_set(pairs):
    return set(map(frozenset, np.asarray(pairs).tolist()))


def marked(edges, *names):
    return as_set(edges[edges.part.isin(names)][["source", "target"]])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"split_column": "part", "time_column": "when", "edge_features": "when"},
        {"split_column": "3", "direction": "forward"},
        {"bipartite": True, "task": "ranking"},
    ],
)
def test_each_link_has_the_part_of_its_row(edges, options):
    data = TableGraph("edges.csv", **{"task": "link"} | options)
    ids = np.array([int(each.rpartition(":")[2]) for each in data.graph.node_ids.to_pylist()])
    train, val, test = (as_set(ids[links]) for links in data.examples.split(data.parts))
    assert train == marked(edges, "train", "Train")
    assert (val, test) == (marked(edges, "valid"), marked(edges, "test"))
    assert as_set(ids[data.examples.adjacency.edges().T]) == train | marked(edges, "")
    assert data.spec.num_edge_features == ("edge_features" in options)


@pytest.mark.parametrize("model", ["GCN --data.task link", "EASE --data.bipartite true", "TransE"])
def test_a_run_keeps_the_column_and_predicts_without_it(cli, edges, model):
    cli(*FIT, "--model", *model.split(), "--run_dir", "run")
    kept, tested = result("run"), (edges.part == "test").sum()
    assert kept["split"] == "column"
    assert kept["scored"].get("links", kept["scored"].get("triples"))["test"] == tested
    assert zoo.test("run").items() <= kept["metrics"].items()
    edges.drop(columns="part").to_csv("edges.csv", index=False)
    if model != "TransE":
        assert len(zoo.predict("run", top_k=1)) > 30


@pytest.mark.parametrize(
    ("row", "flags", "message"),
    [
        ("{1},{0},test,1", "", "is in test and in train"),
        ("1000,1001,holdout,1", "--data.split_column part", "is not train, val or test"),
        ("", "--data.time_column when", "A split is in column 'part'"),
        ("", "--data.test_size 0.3", "A split is in column 'part'"),
        ("", "--data.split_column fold", "name an edge column"),
    ],
)
def test_a_split_that_is_wrong_or_in_doubt_is_refused(cli, edges, row, flags, message):
    with Path("edges.csv").open("a") as file:
        file.write(row.format(*edges.iloc[0]))
    assert message in cli(*LINKS, *flags.split(), expect=2).stderr


def test_another_split_can_be_chosen(edges):
    data = TableGraph("edges.csv", task="link", split="random")
    assert len(data.examples.split(data.parts).test) == round(len(edges) / 10)


def graph(edges):
    index = to_undirected(torch.tensor(edges[["source", "target"]].to_numpy().T))
    return Data(torch.eye(40), index, edge_weight=torch.ones(index.shape[1]))


@pytest.mark.parametrize("options", [{}, {"split_labels": True, "disjoint_train_ratio": 0.3}])
def test_random_link_split_gives_its_links_and_its_non_links(edges, options):
    torch.manual_seed(0)
    parts = RandomLinkSplit(is_undirected=True, **options)(graph(edges))
    run = zoo.fit("GCN", parts, trainer={"max_epochs": 1})
    examples = run.model.attach(PyGDataset(parts)).examples
    assert as_set(examples.adjacency.edges().T) == as_set(parts[1].edge_index.T)
    for stage, part in zip(("val", "test"), parts[1:], strict=True):
        pairs, target, _ = examples.evaluation(stage)
        for label, prefix in enumerate(("neg", "pos")):
            given = part.get(f"{prefix}_edge_label_index")
            given = part.edge_label_index[:, part.edge_label == label] if given is None else given
            assert as_set(pairs[target == label]) == as_set(given.T)
    with pytest.raises(UsageError, match="is_undirected=True"):
        zoo.fit("GCN", RandomLinkSplit()(graph(edges)))


def test_masks_of_the_edges_split_the_links(edges):
    data = graph(edges)
    part = data.edge_index.sum(0) % 5
    data.train_mask, data.val_mask, data.test_mask = part > 1, part == 1, part == 0
    module = PyGDataset(data, task="link")
    for links, mask in zip(
        module.examples.split(module.parts), (part > 1, part == 1, part == 0), strict=True
    ):
        assert as_set(links) == as_set(data.edge_index[:, mask].T)
    data.test_mask = part <= 1
    with pytest.raises(UsageError, match="in two masks"):
        PyGDataset(data, task="link").setup()
