"""Warnings about inputs that can be read: unlike training's, left behind, or of two kinds."""

from contextlib import nullcontext
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from torch_geometric.data import Data

from datamodules import GraphSpec, PyGDataset, Synthetic, TableGraph, UsageError
from datamodules.core.checks import oversized_inputs
from tests.tables.files import EDGES, NODES, adopting, dense, tables
from zoo.storage.upgrade import _spec_1

OPTIONS = {"target": "y", "weight_column": "minutes", "text": "remark"}


def sample(seed, count=300):
    """Inputs from one population, with the skew, gaps and rare values that invite false alarms."""
    rng = np.random.default_rng(seed)
    nodes = {
        "id": np.arange(count),
        "age": np.where(rng.random(count) < 0.2, np.nan, rng.integers(18, 80, count)),
        "income": rng.pareto(1.2, count) * 1000,
        "pack": rng.choice([1.0, 50.0], count),
        "refund": (rng.random(count) < 0.02) * rng.exponential(80, count),
        "heat": rng.normal(20, 3, count),
        "born": pd.Timestamp("1940") + pd.to_timedelta(rng.integers(22_000, size=count), "D"),
        "plan": rng.choice(["basic", "plus"], count),
        "town": [f"t{number}" for number in rng.zipf(1.4, count)],
        "remark": [" ".join(f"w{n}" for n in rng.zipf(1.5, 6)) for _ in range(count)],
        "vector": rng.normal(size=(count, 4)).tolist(),
        "y": rng.lognormal(3, 1, count),
    }
    edges = {side: rng.integers(count, size=3 * count) for side in ("source", "target")}
    return {
        "edges": pd.DataFrame(edges | {"minutes": rng.exponential(30, 3 * count)}),
        "nodes": pd.DataFrame(nodes),
        "tokens": {node: rng.zipf(1.5, 4).tolist() for node in range(count)},
    }


@pytest.fixture(scope="module")
def trained():
    return TableGraph(**sample(0), **OPTIONS).spec


def warnings(trained, inputs):
    return TableGraph(**inputs).view(fitted=trained).warnings


def as_released(spec):
    return GraphSpec.of(_spec_1(asdict(spec) | asdict(spec.origin) | {"summaries": {}}))


@pytest.mark.parametrize(("seed", "count"), [(0, 300), (1, 300), (2, 12), (3, 40), (4, 3000)])
def test_the_same_population_raises_no_alarm(trained, seed, count):
    assert warnings(trained, sample(seed, count)) == []
    assert warnings(as_released(trained), sample(seed, count)) == []


def test_reordered_rows_and_a_dropped_target_are_the_same_files(trained):
    edges, nodes, tokens = sample(0).values()
    inputs = {"edges": edges[::-1], "nodes": nodes[::-1].drop(columns="y"), "tokens": tokens}
    assert warnings(trained, inputs) == []


CHANGES = {
    "age": lambda age: age * 12,
    "income": lambda income: income / 1000,
    "heat": lambda heat: heat * 1.8 + 32,
    "born": lambda born: born.where(born > "1969", born + pd.DateOffset(years=100)),
    "plan": lambda plan: plan + "-2027",
    "remark": lambda remark: remark.str.replace("w", "mot"),
    "vector": lambda vector: [[100 * entry for entry in each] for each in vector],
    "pack": lambda pack: pack * np.nan,
}


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_column_is_named(trained, name, seed):
    inputs = sample(seed)
    inputs["nodes"][name] = CHANGES[name](inputs["nodes"][name])
    (warning,) = warnings(trained, inputs)
    assert warning.startswith(f"Column '{name}':")
    if name in ("age", "heat", "plan"):
        (warning,) = warnings(as_released(trained), inputs)
        assert warning.startswith(f"Column '{name}':")


def test_changed_weights_tokens_and_targets_are_named(trained):
    inputs = sample(1)
    inputs["edges"]["minutes"] *= 60
    inputs["nodes"]["y"] *= 100
    inputs["tokens"] = {
        node: ["new", *map("x{}".format, each)] for node, each in inputs["tokens"].items()
    }
    names = [warning.partition(":")[0] for warning in warnings(trained, inputs)]
    assert names == ["The tokens", "The edge weights", "The target"]


@pytest.mark.parametrize("count", [200, 300])
@pytest.mark.parametrize("forgotten", ["tokens", "nodes"])
def test_a_file_that_was_not_replaced_is_named(trained, forgotten, count):
    (warning,) = warnings(trained, sample(1, count) | {forgotten: sample(0)[forgotten]})
    assert warning.startswith(f"--data.{forgotten} is the same as in training")


def test_old_edges_under_new_nodes_are_named(trained):
    (warning,) = warnings(trained, sample(1, 400) | {"edges": sample(0)["edges"]})
    assert warning.startswith("--data.edges is the same as in training")


def test_a_model_of_the_first_release_tells_old_tokens_by_their_number(trained):
    (warning,) = warnings(as_released(trained), sample(1, 200) | {"tokens": sample(0)["tokens"]})
    assert warning.startswith("--data.tokens lists 300 nodes")


def test_tokens_are_known_in_another_unicode_form():
    trained = tables(tokens={"a": ["café"], "b": ["tea"]})
    later = adopting(trained, EDGES, NODES, tokens={"a": ["cafe\u0301"], "b": ["tea"]})
    np.testing.assert_array_equal(dense(later.graph), dense(trained.graph))


def test_tokens_that_no_training_node_has_can_be_passed_again():
    trained = tables(tokens={"f": ["late"]})
    later = adopting(trained, EDGES, NODES, tokens={"f": ["late"]})
    np.testing.assert_array_equal(dense(later.graph), dense(trained.graph))


def test_a_data_is_checked_column_by_column():
    def data(seed, unit=1, **more):
        x = np.random.default_rng(seed).normal(5, 1, (200, 3)) * [1, unit, 1]
        return PyGDataset(Data(x, np.array([[0], [1]]), y=np.arange(200) % 2, **more))

    trained = data(0).spec
    assert data(1).view(fitted=trained).warnings == []
    (warning,) = data(1, unit=100).view(fitted=trained).warnings
    assert warning.startswith("Column 1 of x:")
    (warning,) = data(1, edge_weight=np.ones(1)).view(fitted=trained).warnings
    assert "trained without edge weights" in warning
    assert Synthetic(seed=1).view(fitted=Synthetic().spec).warnings == []


def test_each_feature_names_its_column(trained):
    sources = TableGraph(**sample(1)).view(fitted=trained).feature_sources()
    assert sources == TableGraph(**sample(0), **OPTIONS).feature_sources()
    assert (len(sources), sources[-1]) == (trained.num_features, "tokens")
    assert tables().feature_sources() == ["age", "age", "plan", "plan"]


def test_dropped_edges_and_unknown_classes_are_warned_of():
    assert tables().warnings == []
    assert "Dropped 1 edge" in tables(EDGES + "a,z\n", unknown_nodes="drop").warnings[0]
    (warning,) = adopting(tables(), EDGES, NODES.replace("yes,test", "maybe,test")).warnings
    assert "never saw ('maybe')" in warning


@pytest.mark.parametrize(
    ("header", "sizes", "asks"),
    [
        ("userId movieId", (50, 50), True),
        ("% bip unweighted", (50, 50), True),
        ("left right", (60, 20), True),
        ("left right", (50, 50), False),
        ("user_id friend_id", (50, 50), False),
        ("% sym unweighted", (50, 50), False),
    ],
)
def test_ids_of_two_kinds(header, sizes, asks):
    rows = np.random.default_rng(0).integers(sizes, size=(400, 2)) + 1
    text = header + "".join(f"\n{u} {v}" for u, v in rows)
    with pytest.raises(UsageError, match="different kinds of node") if asks else nullcontext():
        tables(text, None).read()
    assert not tables(text, None, bipartite=False).warnings
    assert not tables(header + "".join(f"\n{u} b{v}" for u, v in rows), None).warnings


def test_oversized_inputs_are_named():
    def oversized(data):
        graph = data.graph
        return oversized_inputs(data.spec, graph.features, graph.edge_weight, data.dataset.target)

    heavy = tables("src,dst,w\na,b,1e30\n", weight_column="w")
    assert "The edge weights reach 1e+30" in oversized(heavy)
    assert oversized(tables()) == ""
