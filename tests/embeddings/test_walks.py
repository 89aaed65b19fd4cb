import networkx as nx
import numpy as np
import pytest
from scipy.stats import chisquare

from datamodules.batching import walks as module
from datamodules.batching.walks import END, Walker, has_edges
from datamodules.core.adjacency import Adjacency
from tests.embeddings.graphs import random_edges


def walker_of(matrix, weighted=True):
    edges = np.stack(np.nonzero(matrix))
    weight = matrix[matrix > 0] if weighted else None
    return Walker(Adjacency.build(edges, len(matrix), weight, "reverse"))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("p, q", [(1, 1), (0.25, 4), (4, 0.25), (50, 1), (1e-6, 1), (1e9, 1e9)])
def test_walks_follow_the_exact_transition_probabilities(p, q, weighted):
    rng = np.random.default_rng(1)
    matrix = (rng.random((6, 6)) < 0.5) * (rng.uniform(0.2, 3, (6, 6)) if weighted else 1.0)
    matrix[range(6), [1, 2, 3, 4, 5, 0]] = 1
    np.fill_diagonal(matrix, 0)
    bias = np.where(np.eye(6), 1 / p, np.where(matrix > 0, 1, 1 / q))
    second = bias[:, None, :] * matrix[None]
    expected = (matrix / matrix.sum(1, keepdims=True))[..., None] * second
    expected /= second.sum(2, keepdims=True)

    draws = 20_000
    walks = walker_of(matrix, weighted).walks(np.repeat(range(6), draws), 3, rng, p, q)
    counts = np.zeros((6, 6, 6))
    np.add.at(counts, tuple(walks.T), 1)
    assert not counts[expected == 0].any()
    error = np.sqrt(expected * (1 - expected) / draws)
    assert (abs(counts / draws - expected) <= 4.5 * error + 2 / draws).all()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("p, q", [(1, 4), (0.01, 0.5), (0.02, 30), (1e9, 1e9), (1e-3, 1e-1)])
def test_steps_from_a_hub_follow_the_exact_probabilities(p, q, weighted):
    """Nodes 7 and 20 are hubs. The others that lead to 7 share a few of its successors, or none."""
    rng, size = np.random.default_rng(2), 420
    rows = {7: [*range(8, 400), *range(5), 20, 20, 31, 100], 20: [7, *range(1, size, 3), 7] * 3}
    rows |= {0: [7], 5: [7, 6, 410], 31: [7, 0, 30, 32, 33, 100, 399], 399: [7, 200]}
    edges = np.array([(node, other) for node, row in rows.items() for other in row]).T
    weight = rng.uniform(0.5, 3, edges.shape[1]) if weighted else None
    matrix = np.zeros((size, size))
    np.add.at(matrix, tuple(edges), 1 if weight is None else weight.astype(np.float32))
    walker = Walker(Adjacency.build(edges, size, weight, "reverse"))
    for previous in (0, 5, 20, 31, 399):
        walks = walker.walks(np.full(300_000 if previous == 20 else 30_000, previous), 3, rng, p, q)
        counts = np.bincount(walks[walks[:, 1] == 7, 2], minlength=size)
        bias = np.where(np.arange(size) == previous, 1 / p, np.where(matrix[previous], 1, 1 / q))
        expected = bias * matrix[7] * counts.sum() / (bias @ matrix[7])
        assert not counts[expected == 0].any()
        cells = np.where(expected >= 5, np.arange(size), size)  # Rare ones are pooled.
        seen, due = np.bincount(cells, counts), np.bincount(cells, expected)
        assert (due > 0).sum() == 1 or chisquare(seen[due > 0], due[due > 0]).pvalue > 1e-4


@pytest.mark.parametrize("p, q", [(1, 4), (0.25, 4), (1, 1e6), (1e-6, 1)])
def test_a_step_on_a_star_takes_no_more_work_when_the_star_grows(p, q):
    def draws(leaves):
        edges = np.stack([np.zeros(leaves, int), np.arange(1, leaves + 1)])
        walker = Walker(Adjacency.build(edges, leaves + 1, direction="undirected"))
        # Every try and every stretch takes a random number, and Philox counts those.
        bits = np.random.Philox(0)
        walker.walks(np.arange(1, 501), 20, np.random.Generator(bits), p, q)
        return bits.state["state"]["counter"][0]

    assert draws(30_000) < 1.2 * draws(3_000)


def test_a_walk_stops_at_a_dead_end():
    matrix = np.zeros((4, 4))
    matrix[0, 1] = matrix[1, 2] = 1
    walks = walker_of(matrix).walks(np.array([0, 3]), 5, np.random.default_rng(0), 2, 3)
    assert walks.tolist() == [[0, 1, 2, END, END], [3, END, END, END, END]]


def test_a_walk_returns_from_a_leaf_however_high_p_is():
    walks = walker_of(1 - np.eye(2)).walks(np.array([0]), 4, np.random.default_rng(0), 1e300)
    assert walks.tolist() == [[0, 1, 0, 1]]


@pytest.mark.parametrize("hops", [1, 2, 3])
def test_khop_draws_are_uniform_over_the_neighbourhood(hops):
    graph = nx.karate_club_graph()
    graph.add_node(34)
    walker = walker_of(nx.to_numpy_array(graph))
    drawn = walker.within(np.arange(35), hops, 5000, np.random.default_rng(0))
    assert (drawn[34] == END).all()
    for node in range(34):
        near, counts = np.unique(drawn[node], return_counts=True)
        assert set(near) == set(nx.single_source_shortest_path_length(graph, node, hops)) - {node}
        assert abs(counts - counts.mean()).max() <= 5 * counts.mean() ** 0.5


def test_khop_draws_stay_within_reach_past_the_search_limit(monkeypatch):
    monkeypatch.setattr(module, "SEARCH_LIMIT", 10)
    graph = nx.karate_club_graph()
    walker = walker_of(nx.to_numpy_array(graph), weighted=False)
    drawn = walker.within(np.arange(34), 2, 5000, np.random.default_rng(0))
    for node in range(34):
        near = set(nx.single_source_shortest_path_length(graph, node, 2)) - {node}
        assert set(drawn[node]) == near


def test_has_edges_agrees_with_a_dense_matrix():
    edges = random_edges(15, 40)
    dense = np.zeros((15, 15), bool)
    dense[tuple(edges.T)] = True
    found = has_edges(Adjacency.build(edges.T, 15), np.argwhere(np.ones((15, 15))))
    assert (found.reshape(15, 15) == dense).all()
