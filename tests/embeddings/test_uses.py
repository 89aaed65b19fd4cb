import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from datamodules import TableGraph
from datamodules.core.adjacency import Adjacency
from datamodules.errors import UsageError
from tests.embeddings.graphs import Given, as_set, random_edges
from zoo.outputs import embeddings, ranks
from zoo.tasks import Link

VECTORS = torch.tensor(np.random.default_rng(0).normal(size=(12, 4)))


def link_table(vectors, data, pairs, top_k):
    return Link(data.spec).table(data, vectors, pairs=pairs, top_k=top_k)


@pytest.mark.parametrize("top_k", [3, 50])
@pytest.mark.parametrize("direction", ["undirected", "forward"])
def test_top_links_match_a_dense_search(monkeypatch, direction, top_k):
    monkeypatch.setattr(ranks, "CHUNK_SCORES", 60)
    edges = random_edges(12, 30)
    data = Given(edges, 12, task="link", direction=direction)
    table = link_table(VECTORS, data, None, top_k).to_pandas()
    dense = (VECTORS @ VECTORS.T).numpy()
    for node in range(12):
        ranked = np.argsort(-dense[node]).tolist()
        new = [other for other in ranked if other != node and {node, other} not in as_set(edges)]
        rows = table[table.source == node]
        assert rows.target.tolist() == new[:top_k]
        assert rows["rank"].tolist() == list(range(1, len(rows) + 1))
        np.testing.assert_allclose(rows.score, dense[node, rows.target], rtol=1e-5)


@pytest.fixture
def named():
    edges = pd.DataFrame({"caller": ["b", "007", "b"], "callee": ["007", "7", "a"]})
    return TableGraph(edges=edges, task="link")


@pytest.mark.parametrize(
    "text", ["b,7\n007,a\n", "source;target\nb;7\n007;a\n", "note,callee,caller\nx,7,b\ny,a,007\n"]
)
def test_given_pairs_are_scored_by_the_users_ids(named, tmp_path, text):
    (tmp_path / "pairs.csv").write_text(text)
    table = link_table(VECTORS[:4], named, tmp_path / "pairs.csv", None).to_pydict()
    z = dict(zip(named.graph.node_ids.to_pylist(), VECTORS[:4].numpy(), strict=True))
    assert (table["source"], table["target"]) == (["b", "007"], ["7", "a"])
    assert table["score"] == pytest.approx([z["b"] @ z["7"], z["007"] @ z["a"]])


def test_pairs_are_read_with_the_graphs_delimiter(tmp_path):
    (tmp_path / "edges.csv").write_text("source:target\na:b\nb:c\nc:d\n")
    (tmp_path / "pairs.csv").write_text("a:d\n")
    data = TableGraph(edges=tmp_path / "edges.csv", task="link", delimiter=":")
    table = link_table(VECTORS[:4], data, tmp_path / "pairs.csv", None).to_pydict()
    assert (table["source"], table["target"]) == (["a"], ["d"])


def test_bad_requests_for_links_are_refused(named, tmp_path):
    file = tmp_path / "pairs.csv"
    file.write_text("source,target\nb,7\nb,zed\n")
    for pairs, top_k, message in [
        (file, None, "row 3.*'zed' is not a node"),
        (tmp_path / "none.csv", None, "--pairs"),
        (file, 2, "not both"),
        (None, 0, "at least 1"),
    ]:
        with pytest.raises(UsageError, match=message):
            link_table(VECTORS[:4], named, pairs, top_k)


def test_modularity_matches_networkx():
    graph = nx.karate_club_graph()
    graph.add_edge(3, 3, weight=4)
    sources, destinations, weight = np.array(list(graph.edges(data="weight"))).T
    adjacency = Adjacency.build(np.stack([sources, destinations]), 34, weight, "undirected")
    found = np.arange(34) // 9
    expected = nx.community.modularity(graph, [np.flatnonzero(found == k) for k in range(4)])
    assert embeddings.modularity(adjacency, found) == pytest.approx(expected)


def test_communities_are_numbered_from_the_largest():
    truth = np.repeat([2, 0, 1], [2, 5, 3])
    assert embeddings.find_communities(np.eye(3)[truth], 3).tolist() == truth.tolist()


@pytest.mark.parametrize("how", ["mean", "sum", "max"])
def test_pooling_matches_pandas(how):
    groups = ["b", None, "a"] * 4
    table, pooled = embeddings.pool(VECTORS.numpy(), pa.array(groups), how)
    assert table.to_pydict() == {"group": ["a", "b"], "num_nodes": [4, 4]}
    np.testing.assert_allclose(pooled, pd.DataFrame(VECTORS.numpy()).groupby(groups).agg(how))
