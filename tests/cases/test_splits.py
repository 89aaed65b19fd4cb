"""Splits that once leaked, and labels that once shaped the model that they test."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import zoo
from datamodules import (
    Chameleon,
    Database,
    GraphDataModule,
    PyGDataset,
    Squirrel,
    TableGraph,
    UsageError,
)
from datamodules.core.graph import Graph, Split
from tests.graphs.support import graphs, write_tables

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
COUNT = 120
PARTS = np.array(["train", "train", "val", "test"])[np.arange(COUNT) % 4]
EDGES = pd.DataFrame({"u": np.arange(COUNT), "v": (np.arange(COUNT) + 1) % COUNT})
QUICK = {"trainer": {"max_epochs": 2}}


def nodes(**columns):
    rng = np.random.default_rng(0)
    own = {"id": np.arange(COUNT), "x": rng.normal(size=COUNT)}
    return pd.DataFrame(own | {"y": rng.choice(["spam", "eggs"], COUNT)} | columns)


def as_nodes(table, **options):
    return TableGraph(EDGES, table, "y", **options)


def as_two_kinds(table, **options):
    return TableGraph(EDGES, table, "y", bipartite=True, **options)


def as_graphs(table, **options):
    members = pd.DataFrame({"node": EDGES.u, "id": EDGES.u, "z": EDGES.u / 7})
    loops = EDGES.assign(v=EDGES.u)
    return TableGraph(loops, members, "y", graph_column="id", graphs=table, **options)


def as_database(table, **options):
    return Database({"tables": {"t": {"file": table, "id": "id", **options}}}, "t.y")


READERS = pytest.mark.parametrize("read", [as_nodes, as_two_kinds, as_graphs, as_database])


def ids_of(data, part):
    rows = data.dataset.rows.own_ids.take(getattr(data.parts, part))
    return sorted(map(int, rows.to_pylist()))


@READERS
def test_a_column_of_parts_is_the_split(read):
    data = read(nodes(fold=PARTS))
    for part in Split._fields:
        assert ids_of(data, part) == np.flatnonzero(part == PARTS).tolist()


def test_a_run_repeats_the_split_of_the_column_that_it_found(cli):
    nodes(fold=PARTS).to_csv("n.csv", index=False)
    EDGES.to_csv("e.csv", index=False)
    first = zoo.fit("MLP", {"edges": "e.csv", "nodes": "n.csv", "target": "y"}, **QUICK)
    again = zoo.fit(config=first.dir / "config.yaml")
    cli("fit", "--ckpt_path", first.dir, "--trainer.max_epochs", 3)
    for run in (first, again):
        assert zoo.predict(run.dir).split.tolist() == PARTS.tolist()


def test_another_split_must_be_named_beside_a_column_of_parts():
    table = nodes(fold=PARTS)
    assert ids_of(as_nodes(table, split="random"), "test") == ids_of(as_nodes(nodes()), "test")
    for data in (as_nodes(table, test_size=0.5), as_nodes(table.assign(other=PARTS[::-1]))):
        with pytest.raises(UsageError, match=r"--data.split_column.*--data.split random"):
            data.setup()


COPIES = {
    "code": lambda y: (y == "spam").astype(int),
    "gaps": lambda y: np.where(y == "spam", "2024-01-05", None),
    "reason": lambda y: np.where(y == "spam", np.array(["a", "b"])[np.arange(COUNT) % 2], "kept"),
    "refund": lambda y: np.where(y == "spam", np.arange(COUNT) + 0.5, 0),
}


@pytest.mark.parametrize(
    ("read", "name"),
    [
        *((as_nodes, name) for name in COPIES),
        *((read, "code") for read in (as_two_kinds, as_graphs, as_database)),
    ],
)
def test_a_copy_of_the_target_is_refused_unless_it_is_named(read, name):
    table = nodes(**{name: COPIES[name](nodes().y)})
    with pytest.raises(UsageError, match=f"'{name}' give the target 'y' away.*--data.features"):
        read(table).setup()
    assert any(
        name in each
        for each in read(
            table, features=[name, "z" if read is as_graphs else "x"]
        ).feature_sources()
    )
    assert not any(name in each for each in read(table, ignore=[name]).feature_sources())


def test_an_amount_in_other_units_is_a_copy_and_a_strong_feature_is_not():
    rng = np.random.default_rng(1)
    amount = rng.lognormal(size=COUNT)
    with pytest.raises(UsageError, match="'logged' give the target"):
        as_nodes(nodes(y=amount, logged=np.log(amount))).setup()
    close = amount * rng.normal(1, 0.1, COUNT)
    assert "close" in as_nodes(nodes(y=amount, close=close)).feature_sources()


def test_a_copy_is_judged_on_the_training_rows_alone():
    code = np.where(PARTS == "train", nodes().y == "spam", np.arange(COUNT) % 3 == 0)
    with pytest.raises(UsageError, match="'code' give the target"):
        as_nodes(nodes(fold=PARTS, code=code)).setup()


@pytest.mark.parametrize(
    ("y", "wrong", "columns"),
    [
        (nodes().y, None, {}),
        (nodes().y, None, {"fold": PARTS}),
        (np.arange(COUNT) % 3 * 1.0, 2.5, {"fold": PARTS}),
        (np.random.default_rng(1).lognormal(0, 2, COUNT), -0.01, {}),
    ],
)
def test_a_wrong_test_label_changes_no_prediction(y, wrong, columns, cli):
    table = nodes(y=y, **columns)
    clean = zoo.predict(zoo.fit("MLP", as_nodes(table), **QUICK))
    row = int((clean.split == "test").argmax())
    table.loc[row, "y"] = wrong or table.y[row] + "m"
    table.to_csv("n.csv", index=False)
    EDGES.to_csv("e.csv", index=False)
    run = zoo.fit("MLP", {"edges": "e.csv", "nodes": "n.csv", "target": "y"}, **QUICK)
    pd.testing.assert_frame_equal(zoo.predict(run.dir).drop(row), clean.drop(row))
    cli("fit", "--ckpt_path", run.dir, "--trainer.max_epochs", 3)


def test_many_test_rows_of_a_class_of_their_own_are_refused():
    y = np.where((PARTS == "test") & (np.arange(COUNT) < 20), "ham", nodes().y)
    with pytest.raises(UsageError, match=r"5 of the 30 test nodes.*--data.missing"):
        as_nodes(nodes(y=y, fold=PARTS)).setup()


def test_parts_that_overlap_are_refused_from_masks_and_from_a_plug_in():
    index, edges = torch.arange(COUNT), torch.tensor(EDGES.to_numpy().T)
    masks = {"train_mask": index < 90, "val_mask": index >= 90, "test_mask": index < 30}
    data = Data(x=torch.ones(COUNT, 1), y=index % 2, edge_index=edges, **masks)

    class Own(GraphDataModule):
        def read(self):
            split = Split(np.arange(90), np.arange(90, COUNT), np.arange(30))
            return Graph(edges.numpy(), data.x.numpy(), data.y.numpy(), split=split)

    for module in (PyGDataset(data), Own()):
        with pytest.raises(UsageError, match="training and test parts overlap in 30 of the 30"):
            module.setup()
    assert len(PyGDataset(data, split="random").spec.class_names) == 2


def test_an_amount_that_is_constant_in_training_is_refused():
    y = np.where(PARTS == "train", 1.5, np.arange(COUNT))
    with pytest.raises(UsageError, match=r"only one value, 1.5"):
        as_nodes(nodes(y=y, fold=PARTS)).setup()


def renumbered(item):
    last = len(item.x) - 1
    return Data(x=item.x.flip(0), edge_index=last - item.edge_index.flip(1), y=item.y)


@pytest.mark.parametrize("split", ["random", "kfold"])
@pytest.mark.parametrize("tables", [False, True])
def test_repeats_of_a_graph_stay_in_one_part(tables, split):
    items = graphs(40)
    items += list(map(renumbered, items))
    write_tables(items)

    def parted(**options):
        files = {"graphs": "g.csv", "graph_column": "graph", "split": split, **options}
        data = TableGraph("e.csv", "n.csv", "y", **files)
        data = data if tables else PyGDataset(items, split=split, **options)
        assert all(map(len, data.parts))
        return sum(len(set(part % 40)) for part in data.parts) - 40

    assert parted() == 0 < parted(group_repeats=False)


def test_repeated_graphs_with_a_target_for_each_node_stay_in_one_part():
    items = [item.update({"y": (item.x[:, 1] > 0.5).long()}) for item in graphs(20)]
    data = PyGDataset(items * 2)
    owners = data.graph.shown["graph_id"].to_numpy() % 20
    assert sum(len(set(owners[part])) for part in data.parts) == 20


def test_chameleon_keeps_its_duplicates_out_of_the_test(mirror):
    assert Chameleon().variant == Squirrel().variant == "filtered"
    data = Chameleon(task="regression")
    data.prepare_data()
    links = pd.DataFrame(data.graph.edges.T).groupby(0)[1].agg(frozenset)
    train, _, test = (set(links[links.index.isin(part)]) for part in data.parts)
    assert len(test) > 100 and not train & test
