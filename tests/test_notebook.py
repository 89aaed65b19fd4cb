"""Runs the notebook in a real kernel, and checks what its text says against what it computes."""

import json
import os
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from nbclient import NotebookClient
from nbformat import read, v4, validate
from torch_geometric.nn import DenseGCNConv

NOTEBOOK = Path(__file__).parents[1] / "examples/first-steps.ipynb"
RESULTS = """
import json

print(json.dumps({
    "accuracy": accuracy,
    "unseen": accuracy_on_unseen(plain_sum),
    "degrees": degrees,
    "lengths": {name: lengths(run) for name, run in {"sum": plain_sum, **gcns}.items()},
    "tiny": list(tiny.edges),
    "matrices": matrices,
    "r2": r2.to_numpy(),
    "cora": globals().get("cora_accuracy"),
    "traffic": globals().get("errors"),
}, default=lambda array: array.tolist()))
"""


@pytest.fixture(scope="module")
def executed(tmp_path_factory):
    """The cells with their outputs. Without a mirror, those that would download are left out."""
    notebook, folder = read(NOTEBOOK, 4), tmp_path_factory.mktemp("notebook")
    mirror = os.environ.get("ZOO_DATA_MIRROR")
    if not mirror or "://" in mirror:
        notebook.cells = [c for c in notebook.cells if "download" not in c.metadata.get("tags", ())]
    notebook.cells.append(v4.new_code_cell(RESULTS))
    with pytest.MonkeyPatch.context() as patch:
        # The user's own kernels and settings stay out of it.
        for name in ("JUPYTER_DATA_DIR", "IPYTHONDIR"):
            patch.setenv(name, str(folder / name))
        patch.delenv("MPLBACKEND", raising=False)
        resources = {"metadata": {"path": folder}}
        NotebookClient(notebook, timeout=900, startup_timeout=300, resources=resources).execute()
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@pytest.fixture(scope="module")
def results(executed):
    return json.loads("".join(output.text for output in executed[-1].outputs))


def test_the_file_is_valid_and_holds_no_outputs():
    notebook = read(NOTEBOOK, 4)
    validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


def test_pictures_appear_and_the_shallow_encoder_refuses_a_new_graph(executed):
    drawing = [cell for cell in executed if "plt.show()" in cell.source or "plot_" in cell.source]
    assert len(drawing) >= 8
    for cell in drawing:
        assert any("image/png" in output.get("data", ()) for output in cell.outputs), cell.source
    printed = "".join(output.get("text", "") for cell in executed for output in cell.outputs)
    assert "DeepWalk has weights for each node" in printed


def test_edges_help_and_the_plain_sum_carries_over_to_a_new_graph(results):
    accuracy = dict(results["accuracy"])
    alone = accuracy.pop("MLP")
    assert alone > 0.45 and len(accuracy) == 9 and min(accuracy.values()) > alone + 0.1
    good = ("DeepWalk", "plain sum", "GCN, row", "GCN, column", "GCN, symmetric")
    assert min(results["unseen"], *(accuracy[name] for name in good)) > 0.85


def test_vectors_grow_with_degree_unless_rows_are_normalised(results):
    degrees = np.array(results["degrees"])
    growth = {
        name: np.mean(lengths, where=degrees >= 12) / np.mean(lengths, where=degrees <= 4)
        for name, lengths in results["lengths"].items()
    }
    assert degrees.max() < 20
    assert growth["row"] < 1 < growth["symmetric"] < 1.6 < growth["column"] < growth["sum"]


def test_the_worked_matrices_are_the_three_normalisations(results):
    row, column, symmetric = (np.array(matrix) for matrix in results["matrices"].values())
    layer = DenseGCNConv(5, 5, bias=False).requires_grad_(False)
    layer.lin.weight.copy_(torch.eye(5))
    adjacency = torch.tensor(nx.to_numpy_array(nx.Graph(results["tiny"]), range(5))).float()
    assert symmetric == pytest.approx(layer(torch.eye(5), adjacency)[0].numpy())
    assert row.sum(1) == pytest.approx(1) and column == pytest.approx(row.T)


def test_each_question_is_answered_best_by_its_own_aggregator(results):
    r2 = np.array(results["r2"])
    assert r2.argmax(1).tolist() == [0, 1, 2] and r2.diagonal().min() > 0.7


def test_message_passing_wins_on_cora_and_normalising_on_wikipedia(mirror, results):
    cora, traffic = results["cora"], results["traffic"]
    passing = [cora[name] for name in ("plain sum", "GCN", "GraphSAGE")]
    assert min(passing) > max(0.75, cora["MLP"] + 0.08, cora["AdjacencyMLP"] + 0.08)
    assert np.ptp(passing) < 0.05
    # No test page has a twin in training, so the edges bring no gain.
    assert traffic["MLP"] < traffic["GCN"] < traffic["always the average"]
    assert traffic["GCN"] < traffic["plain sum"] / 1.5
