"""What holds for every shape of data: noise scores at chance, and rows may come in any order.

A shape is a function of a random generator and of `arrange`, which it applies to each table.
"""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import zoo
from datamodules import Molecules, TableGraph

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
COUNT = 400
SIZES = {"val_size": 0.1, "test_size": 0.4}


def noise(rng, count=COUNT):
    columns = {"a": rng.normal(size=count), "b": rng.choice(list("pqrs"), count)}
    return pd.DataFrame({"id": np.arange(count), **columns, "y": rng.choice(["no", "yes"], count)})


def links(rng):
    edges = pd.DataFrame(rng.integers(COUNT, size=(2 * COUNT, 2)), columns=["source", "target"])
    return pd.concat([edges, edges[:COUNT]])


def one_graph(rng, arrange):
    return TableGraph(arrange(links(rng)), arrange(noise(rng)), "y", **SIZES)


def two_kinds(rng, arrange):
    tables = links(rng), noise(rng), noise(rng).drop(columns="y")
    edges, users, items = map(arrange, tables)
    return TableGraph(edges, users, "y", destination_nodes=items, **SIZES)


def collection(rng, arrange):
    """Each graph comes three times, under other ids."""
    rows = pd.concat([noise(rng)[["y"]]] * 3, ignore_index=True).rename_axis("id").reset_index()
    ids = np.arange(2 * len(rows))
    nodes = pd.DataFrame({"node": ids, "id": ids // 2, "a": np.tile(rng.normal(size=2 * COUNT), 3)})
    edges = pd.DataFrame({"source": ids[::2], "target": ids[1::2]})
    edges, nodes, rows = map(arrange, (edges, nodes, rows))
    return TableGraph(edges, nodes, "y", graph_column="id", graphs=rows, **SIZES)


def molecules(rng, arrange):
    """Each molecule comes three times, once written from its other end."""
    pytest.importorskip("rdkit")
    chains = [
        ["F", *["C"] * c, *["N"] * n, *["O"] * o, *["S"] * s]
        for c, n, o, s in product(range(1, 6), range(5), range(4), range(4))
    ]
    smiles = ["".join(chain[::step]) for step in (1, 1, -1) for chain in chains]
    rows = pd.DataFrame({"id": range(3 * COUNT), "smiles": smiles, "y": np.tile(noise(rng).y, 3)})
    return Molecules(arrange(rows), target="y", id_column="id", **SIZES)


SHAPES = pytest.mark.parametrize("shape", [one_graph, two_kinds, collection, molecules])


def as_given(table):
    return table


def shuffled(table):
    return table.sample(frac=1, random_state=len(table))


@SHAPES
def test_noise_scores_at_chance(shape):
    data = shape(np.random.default_rng(0), as_given)
    run = zoo.fit("Trees", data, trainer={"max_epochs": 10}, keep="last", patience=0)
    # Three standard errors of an AUROC on 160 rows. The model does learn its own rows by heart.
    assert abs(run.metrics["test/auroc"] - 0.5) < 0.14 < run.metrics["train/auroc"] - 0.5


@SHAPES
@pytest.mark.parametrize("model", ["GraphSAGE", "Trees"])
def test_the_order_of_rows_changes_nothing(shape, model):
    def predictions(arrange):
        data = shape(np.random.default_rng(0), arrange)
        table = zoo.predict(zoo.fit(model, data, trainer={"max_epochs": 1}))
        return table.sort_values(table.columns[0], ignore_index=True)

    pd.testing.assert_frame_equal(predictions(shuffled), predictions(as_given), atol=1e-4)
