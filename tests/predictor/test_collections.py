"""`zoo.Predictor` with a target per graph, against `zoo.predict` on the same new graphs."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import zoo
from tests.predictor.support import assert_rows_of, fitted

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("model, features", [("GIN", None), ("Trees", "heat")])
def test_molecules_come_as_a_list_or_a_frame(model, features):
    pytest.importorskip("rdkit")
    smiles = ["C" * n + end for n in range(1, 11) for end in ("O", "N", "c1ccccc1", "(=O)O")]
    table = pd.DataFrame({"name": [f"m{n}" for n in range(40)], "structure": smiles})
    table["heat"], table["y"] = np.arange(40) % 7 / 2, table["structure"].str.len() / 3
    options = {"smiles": "structure", "target": "y", "id_column": "name", "features": features}
    run = fitted(model, {"file": table, **options})
    predictor = zoo.Predictor(run)
    assert_rows_of(zoo.predict(run), predictor.predict(["m9", "m2"]), ["m9", "m2"])
    new = pd.DataFrame({"name": [*"abc"], "structure": ["OCCO", "no such", "CCS"], "heat": 1.0})
    batch = zoo.predict(run, {"file": new})
    assert_rows_of(batch, predictor.predict(smiles=new), "abc")
    assert len(predictor.predict(smiles=predictor.inputs()["smiles"])) == 1
    if features:
        with pytest.raises(zoo.UsageError, match="feature column 'heat'"):
            predictor.predict(smiles=["CCO"])
    else:
        listed = predictor.predict(smiles=new["structure"].tolist())
        np.testing.assert_allclose(listed["prediction"], batch["prediction"], rtol=1e-5)
    for given, cause in [(["C" * 9999], "longer than"), (["no such"], "cannot be read")]:
        with pytest.raises(zoo.UsageError, match=cause):
            predictor.predict(smiles=given)


def rings(first, count):
    sizes = {f"g{number}": 3 + number % 4 for number in range(first, first + count)}
    nodes = [(graph, n, n * size % 5 / 2) for graph, size in sizes.items() for n in range(size)]
    edges = [(n, (n + 1) % size, graph) for graph, size in sizes.items() for n in range(size)]
    return {
        "nodes": pd.DataFrame(nodes, columns=["graph", "id", "mass"]),
        "edges": pd.DataFrame(edges, columns=["source", "target", "graph"]),
        "graphs": pd.DataFrame({"graph": list(sizes), "y": np.sqrt(list(sizes.values()))}),
    }


def test_new_graphs_come_as_tables():
    run = fitted("GCN", rings(0, 40) | {"graph_column": "graph", "target": "y"})
    predictor, new = zoo.Predictor(run), rings(50, 3)
    assert_rows_of(zoo.predict(run), predictor.predict(["g7"]), ["g7"])
    answer = predictor.predict(nodes=new["nodes"], edges=new["edges"])
    assert_rows_of(zoo.predict(run, new), answer, ["g50", "g51", "g52"])
    assert len(predictor.predict(**predictor.inputs() | {"ids": None})) == 1


def test_new_graphs_come_from_pyg():
    torch.manual_seed(0)
    graphs = [Data(torch.rand(4, 2), torch.randint(4, (2, 5)), y=torch.rand(1)) for _ in range(32)]
    run = fitted("GCN", graphs[:30])
    answer = zoo.Predictor(run).predict(graphs=graphs[30:])
    assert_rows_of(zoo.predict(run, graphs[30:]), answer, [0, 1])
