import tracemalloc

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.errors import UsageError
from tests.embeddings.graphs import Given, as_set, random_edges

EDGES = random_edges(60, 120)
CLASSES = np.arange(60) % 3
KINDS = [{"task": "embedding", "pairs": pairs} for pairs in ("walk", "adjacency", "khop")]
KINDS += [{"task": "link"}]
every_kind = pytest.mark.parametrize("kind", KINDS, ids=["walk", "adjacency", "khop", "link"])


def epoch_of(examples, seed=0, epoch=0):
    return [examples.training(seed, epoch, step) for step in range(examples.num_steps())]


def having(target, *steps):
    return np.concatenate([items.nodes[items.target == target] for items in steps])


@pytest.mark.parametrize("kind, reach", list(zip(KINDS[:3], [3, 1, 2], strict=True)))
def test_similar_pairs_are_as_near_as_asked(kind, reach):
    examples = Given(EDGES, 60, window=3, hops=2, negatives=2, **kind).examples
    distance = dict(nx.shortest_path_length(nx.Graph(EDGES.tolist())))
    steps = epoch_of(examples)
    assert {distance[u][v] for u, v in having(1, *steps)} == set(range(1, reach + 1))
    assert len(having(0, *steps)) == 2 * len(having(1, *steps))


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_walks_go_the_way_that_messages_travel(direction):
    data = Given([(0, 1), (1, 2)], 4, task="embedding", direction=direction)
    pairs = having(1, *epoch_of(data.examples))[:, :: 1 if direction == "forward" else -1]
    assert set(map(tuple, pairs.tolist())) == {(0, 1), (0, 2), (1, 2)}


def test_an_epoch_takes_each_edge_once_with_its_weight():
    edges, weight = [(0, 1), (1, 2), (2, 3), (3, 3), (0, 3)], [1, 2, 3, 4, 0]
    steps = epoch_of(Given(edges, 4, weight, batch_size=4, **KINDS[1]).examples)
    weights = np.concatenate([items.weight[items.target == 1] for items in steps])
    found = sorted(zip(having(1, *steps).tolist(), weights.tolist(), strict=True))
    assert len(steps) == 2
    assert found == [([0, 1], 1), ([1, 0], 1), ([1, 2], 2), ([2, 1], 2), ([2, 3], 3), ([3, 2], 3)]


def test_an_epoch_starts_the_asked_walks_at_each_node():
    ring = [(node, (node + 1) % 9) for node in range(9)]
    data = Given(ring, 10, task="embedding", walk_length=2, walks_per_node=3, batch_size=4)
    assert np.bincount(having(1, *epoch_of(data.examples))[:, 0]).tolist() == [3] * 9


@every_kind
def test_a_step_depends_on_seed_epoch_and_step_alone(kind):
    used, fresh = (Given(EDGES, 60, batch_size=8, **kind).examples for _ in range(2))
    others = [used.training(*key).nodes for key in [(1, 2, 2), (1, 3, 3), (2, 2, 3)]]
    step = fresh.training(1, 2, 3).nodes
    assert np.array_equal(used.training(1, 2, 3).nodes, step)
    assert not any(np.array_equal(other, step) for other in others)
    assert np.array_equal(used.evaluation("val").nodes, fresh.evaluation("val").nodes)
    assert not np.array_equal(used.evaluation("val").nodes, used.evaluation("test").nodes)


@every_kind
def test_labels_change_no_pair(kind):
    labelled, bare = (Given(EDGES, 60, target=y, **kind).examples for y in (CLASSES, None))
    assert np.array_equal(labelled.training(0, 0, 0).nodes, bare.training(0, 0, 0).nodes)
    assert np.array_equal(labelled.evaluation("val").nodes, bare.evaluation("val").nodes)


@every_kind
def test_inductive_training_names_no_hidden_node(kind):
    data = Given(EDGES, 60, target=CLASSES, inductive=True, **kind)
    (items,) = epoch_of(data.examples)
    assert len(items.nodes) > 20
    assert np.isin(items.nodes, data.parts.train).all()


@every_kind
def test_a_step_takes_little_memory_on_a_large_graph(kind):
    examples = Given(random_edges(200_000, 300_000), 200_000, fanout=[5], **kind).examples
    examples.training(0, 0, 0)
    tracemalloc.start()
    examples.training(0, 0, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e6


@given(
    st.integers(12, 40),
    st.integers(0, 99),
    st.sampled_from(["undirected", "forward", "reverse"]),
)
def test_held_out_links_leak_nowhere(num_nodes, seed, direction):
    edges = random_edges(num_nodes, 2 * num_nodes, seed)
    edges = np.concatenate([edges, edges[::2, ::-1], edges[::3]])
    options = {"direction": direction, "split_seed": seed, "val_size": 3, "test_size": 5}
    examples = Given(edges, num_nodes, task="link", **options).examples
    val, test = examples.evaluation("val"), examples.evaluation("test")
    held, absent = as_set(having(1, val, test)), as_set(having(0, val, test))
    assert (len(val.nodes), len(test.nodes), len(held), len(absent)) == (6, 10, 8, 8)
    assert all(len(pair) == 2 for pair in held | absent)
    assert held <= as_set(edges) and not absent & as_set(edges)
    kept = as_set(examples.adjacency.edges().T)
    assert kept == as_set(edges) - held
    steps = epoch_of(examples)
    assert as_set(having(1, *steps)) == {pair for pair in kept if len(pair) == 2}
    assert not as_set(having(0, *steps)) & kept


@pytest.mark.parametrize("num_nodes", [20, 21])
def test_the_last_non_edges_of_a_dense_graph_are_found(num_nodes):
    pairs = np.random.default_rng(0).permutation(np.transpose(np.triu_indices(num_nodes, 1)))
    examples = Given(pairs[4:], num_nodes, task="link", val_size=2, test_size=2).examples
    absent = having(0, examples.evaluation("val"), examples.evaluation("test"))
    assert as_set(absent) == as_set(pairs[:4])


@pytest.mark.parametrize(
    "edges, options, message",
    [
        ([(0, 0)], {"task": "embedding"}, "needs edges"),
        ([], {"task": "link"}, "leave none"),
        (list(nx.complete_graph(60).edges), {"task": "link"}, "no edge"),
        (EDGES, {"task": "embedding", "pairs": "khop", "p": 2}, "bias walks"),
        (EDGES, {"task": "embedding", "inductive": True}, "has none"),
        (EDGES, {"task": "embedding", "negatives": 10**8}, "limit"),
    ],
)
def test_impossible_requests_are_refused(edges, options, message):
    with pytest.raises(UsageError, match=message):
        Given(edges, 60, **options).examples.num_steps()
