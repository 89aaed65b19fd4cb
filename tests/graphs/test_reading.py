"""The three ways in, and the splits by graph."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from rdkit import Chem
from rdkit.Chem import Crippen
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

import zoo
from datamodules import KarateClub, Molecules, PyGDataset, TableGraph, UsageError
from datamodules.sources.molecules import module as molecules
from tests.graphs.support import graphs, untrained, write_tables


def tables(**options):
    files = {"edges": "e.csv", "nodes": "n.csv", "graphs": "g.csv"}
    return TableGraph(**files | {"graph_column": "graph", "target": "y"} | options)


@pytest.mark.parametrize("local", [False, True])
def test_tables_in_any_order_hold_the_graphs_that_were_written(local):
    items = graphs(20, sizes=[3, 1, 0, *range(2, 9)] * 2)
    for name, table in write_tables(items, local).items():
        table.sample(frac=1, random_state=0).to_csv(f"{name}.csv", index=False)
    data = tables(ignore=["amount", "b"])
    graph, packed = data.graph, data.dataset.structure.graphs
    assert graph.class_names == ["no", "yes"] and graph.target.tolist() == [0, 1] * 10
    assert data.feature_sources() == ["dose"] and packed.sources == ["a", "mark"]
    assert "2 of the 20 graphs have no node." in data.warnings
    in_file = pd.read_csv("g.csv").graph.tolist()
    assert graph.node_ids.take(graph.input_order).to_pylist() == in_file
    for index, item in enumerate(items):
        one = packed.taking(np.array([index]))
        assert sorted(one.edges.T.tolist()) == sorted(item.edge_index.T.tolist())
        assert np.argsort(one.features[:, 0]).tolist() == item.x[:, 1].argsort().tolist()


def test_edges_alone_can_name_their_graphs():
    items = graphs(20)
    write_tables(items, local=True)
    packed = tables(nodes=None).dataset.structure.graphs
    assert np.diff(packed.pointer).tolist() == [item.num_nodes for item in items]


@pytest.mark.parametrize(
    ("file", "row", "cause"),
    [
        (
            "e",
            "n000_0,n001_0",
            r"e.csv, row \d+: the edge from 'n000_0' to 'n001_0' joins the graphs",
        ),
        ("n", "g999,new,0,0,0", "The graph 'g999' is not in column 'graph' of g.csv"),
        ("n", ",new,0,0,0", "is empty. Name the row's graph"),
        ("n", "g001,n000_0,0,0,0", "give the edges the column 'graph'"),
        ("g", "g001,no,1,1", "'g001' is the id of another row too"),
    ],
)
def test_a_fault_in_the_tables_is_named(file, row, cause):
    write_tables(graphs(20))
    with Path(f"{file}.csv").open("a") as table:
        print(row, file=table)
    with pytest.raises(UsageError, match=cause):
        _ = tables().graph


@pytest.mark.parametrize("split", ["random", "kfold"])
def test_with_a_target_per_node_whole_graphs_are_held_out(split):
    items = graphs(30)
    write_tables(items)
    for item in items:
        item.y = item.x[:, 1]
    for data in (tables(graphs=None, target="a", split=split), PyGDataset(items, split=split)):
        owners = data.graph.shown["graph_id"].to_numpy(zero_copy_only=False)
        parts = [set(owners[part]) for part in data.parts]
        assert data.spec.task == "regression" and not data.spec.packed
        assert all(parts) and sum(map(len, parts)) == len(set.union(*parts)) == 30
        assert sum(map(len, data.parts)) == data.graph.num_nodes


def test_folds_test_each_graph_once_and_are_stratified():
    items = graphs(60)
    write_tables(items)
    for make in (tables, lambda **options: PyGDataset(items, **options)):
        folds = [make(split="kfold", folds=5, split_index=index).parts for index in range(5)]
        assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(60))
        for fold in folds:
            assert sorted(np.concatenate(fold)) == list(range(60)) and len(fold.val) == 5
            assert (fold.test % 2).sum() == 6
    with pytest.raises(UsageError, match="split_index"):
        PyGDataset(items, split="kfold", split_index=10)


def test_a_list_may_have_several_targets_gaps_and_columns_of_its_own():
    items = graphs(20)
    for index, item in enumerate(items):
        item.y = torch.tensor([[index % 2, float("nan") if index % 5 else 1.0]])
        item.graph_x, item.pos = torch.tensor([index, 1.0]), torch.zeros(item.num_nodes, 2)
    del items[3].y
    data = PyGDataset(items, ignore="pos")
    assert data.spec.task == "multilabel" and data.spec.packed["width"] == 2
    assert data.graph.target[[0, 1, 3]].tolist() == [[0, 1], [1, -1], [-1, -1]]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("edge_index", torch.tensor([[0], [20]]), "edge_index of graph 2 names a node outside"),
        ("x", torch.zeros(9, 5), r"x of graph 2 has the shape \(9, 5\)"),
        ("x", None, "Graph 2 has no x"),
        ("y", torch.zeros(2), "y of graph 2 has 2 values"),
    ],
)
def test_a_fault_in_a_list_names_its_graph(key, value, cause):
    items = graphs(10)
    items[2][key] = value
    with pytest.raises(UsageError, match=cause):
        _ = PyGDataset(items).graph


def test_held_out_graphs_shape_nothing_that_is_fitted():
    items = graphs(30, edge_attr=True)
    before = PyGDataset(items)
    for index in np.concatenate(before.parts[1:]):
        items[index].x, items[index].edge_attr = 9 * items[index].x, 9 * items[index].edge_attr
    fitted = [(s.scaling, s.edge_scaling, s.profile) for s in (before.spec, PyGDataset(items).spec)]
    assert fitted[0] == fitted[1]


def test_a_model_of_graphs_refuses_rows_of_nodes():
    model = untrained("GIN", graphs())
    with pytest.raises(UsageError, match="trained on a target per graph"):
        model.predict(KarateClub())


RINGS = ["c1ccccc1", "C1CCCCC1", "c1ccncc1", "C1CC1", "c1ccsc1", "C1CCOC1", "C1CCC1", "C1CCNC1"]
SMILES = ["C" * n + "O" * (n % 2) + r for k, r in enumerate(RINGS) for n in range(1, 10 - k)]


def frame(smiles=SMILES):
    return pd.DataFrame({"smiles": smiles, "y": np.arange(len(smiles)) + 0.5, "leak": 1.0})


def test_a_molecule_has_rdkits_atoms_bonds_and_descriptors():
    data = Molecules(frame(), target="y", descriptors=True)
    packed, names = data.dataset.structure.graphs, data.feature_sources()
    assert "leak" not in names
    for index in (0, 20, len(SMILES) - 1):
        molecule, one = Chem.MolFromSmiles(SMILES[index]), packed.taking(np.array([index]))
        matrix = np.zeros((one.num_nodes,) * 2, int)
        matrix[tuple(one.edges)] = 1
        assert (matrix + matrix.T == Chem.GetAdjacencyMatrix(molecule)).all()
        aromatic = one.features[:, packed.sources.index("aromatic")]
        assert aromatic.tolist() == [atom.GetIsAromatic() for atom in molecule.GetAtoms()]
        assert one.edge_features[:, 3].tolist() == [b.GetIsAromatic() for b in molecule.GetBonds()]
        logp = data.graph.features[index, names.index("CrippenClogP")]
        assert logp == pytest.approx(Crippen.MolLogP(molecule), abs=1e-5)


def test_two_spellings_of_a_molecule_get_one_prediction():
    model = zoo.models.GIN(walk_encoding=6)
    model.attach(Molecules(frame(), target="y"))
    spellings = ["N[C@@H](Cc1ccccc1)C(=O)O", "OC(=O)[C@@H](N)CC1=CC=CC=C1", "NC(C)C(=O)O"]
    one, same, other = model.embed(Molecules(frame(spellings)))
    torch.testing.assert_close(one, same, rtol=1e-4, atol=1e-5)
    assert not torch.allclose(one, other, atol=1e-3)


@pytest.mark.parametrize("index", [0, 1])
def test_a_scaffold_is_in_one_part_and_the_commonest_train(index):
    data = Molecules(frame(), target="y", split="scaffold", split_index=index)
    parts = [{MurckoScaffoldSmiles(SMILES[n]) for n in part} for part in data.parts]
    assert all(parts) and sum(map(len, parts)) == len(RINGS) and RINGS[0] in parts[0]
    with pytest.raises(UsageError, match="whole ones cannot fill"):
        _ = Molecules(frame(["C" * n for n in range(1, 30)]), target="y", split="scaffold").graph


def test_unread_smiles_are_counted_quoted_and_in_no_part():
    data = Molecules(frame(["C1CC", None, "CC O", "CCé", *SMILES]), target="y")
    (warning,) = data.warnings
    assert "4 of the 48 values" in warning and "'C1CC' in row 1" in warning
    assert sorted(np.concatenate(data.parts)) == list(range(4, 48))
    with pytest.raises(UsageError, match=r"Check --data\.smiles"):
        _ = Molecules(frame(), smiles="leak", target="y").graph


def test_without_rdkit_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setattr(molecules, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"gnn-zoo\[chem\]"):
        Molecules(frame())
