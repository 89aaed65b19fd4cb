"""The downloaded graphs, against PyG's readers and the raw files."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from torch_geometric import datasets

import datamodules
from datamodules import Chameleon, Cora, Crocodile, UsageError, WikipediaNetwork
from datamodules.storage import download


@pytest.fixture(autouse=True)
def pyg_never_downloads(monkeypatch):
    for cls in (datasets.Planetoid, datasets.WikipediaNetwork):
        monkeypatch.setattr(cls, "download", lambda _: pytest.fail("PyG misses a file"))


def lay_out(folder, *file_lists):
    folder.mkdir(parents=True)
    for files in file_lists:
        for file in files:
            shutil.copyfile(file, folder / file.name)


def assert_same_graph(data, reference, column=None):
    graph = data.graph
    assert_array_equal(graph.features.toarray(), reference.x)
    assert_array_equal(graph.target, reference.y)
    assert sorted(graph.edges.T.tolist()) == sorted(reference.edge_index.T.tolist())
    for nodes, name in zip(data.parts, ("train", "val", "test"), strict=True):
        mask = reference[f"{name}_mask"].numpy()
        assert_array_equal(nodes, np.flatnonzero(mask if column is None else mask[:, column]))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("Cora", "public"),
        ("CiteSeer", "public"),
        ("PubMed", "public"),
        ("CiteSeer", "full"),
        ("Cora", "geom-gcn"),
    ],
)
def test_planetoid_equals_pyg(mirror, tmp_path, name, split):
    numbered = split == "geom-gcn"
    lay_out(
        tmp_path / name / ("geom-gcn/raw" if numbered else "raw"),
        mirror.glob(f"planetoid/data/ind.{name.lower()}.*"),
        mirror.glob(f"geom-gcn/splits/{name.lower()}_*"),
    )
    reference = datasets.Planetoid(str(tmp_path), name, split)[0]
    data = getattr(datamodules, name)(split=split, split_index=3 if numbered else 0)
    assert_same_graph(data, reference, 3 if numbered else None)
    assert (data.spec.scaling["method"], data.spec.sparse_features) == ("row", True)


def test_planetoid_random_split_has_the_public_sizes_and_its_own_seed(mirror):
    data = Cora(split="random")
    assert np.bincount(data.graph.target[data.parts.train]).tolist() == [20] * 7
    assert [len(part) for part in data.parts] == [140, 500, 1000]
    assert len(np.unique(np.concatenate(data.parts))) == 1640
    assert_array_equal(Cora(split="random").parts.train, data.parts.train)
    assert set(Cora(split="random", split_seed=1).parts.train) != set(data.parts.train)
    assert len(Cora(split="random", train_per_class=None).parts.train) == 2708 - 1500


def test_chameleon_equals_pyg_with_one_of_the_stacked_splits(mirror, tmp_path):
    lay_out(
        tmp_path / "chameleon/geom_gcn/raw",
        mirror.glob("geom-gcn/new_data/chameleon/*"),
        mirror.glob("geom-gcn/splits/chameleon_*"),
    )
    reference = datasets.WikipediaNetwork(str(tmp_path), "chameleon")[0]
    assert_same_graph(Chameleon(variant="geom-gcn", split_index=7), reference, 7)


def test_squirrel_has_its_published_size(mirror):
    data = WikipediaNetwork("squirrel", "geom-gcn")
    assert data.graph.features.shape == (5201, 2089)
    assert data.graph.edges.shape == (2, 217_073)
    assert data.spec.num_classes == 5


def test_regression_targets_are_traffic_not_bins(mirror):
    data = Chameleon(task="regression", split="random", val_size=200, test_size=500)
    traffic = pd.read_csv(mirror / "MUSAE/input/target/chameleon_target.csv")["target"]
    assert_allclose(10.0**data.graph.target, traffic, rtol=1e-5)
    assert [len(part) for part in data.parts] == [1577, 200, 500]
    assert data.spec.direction == "reverse"
    # The two sources must number the pages alike: the bins then follow the traffic.
    assert abs(np.corrcoef(Chameleon(split="geom-gcn").graph.target, data.graph.target)[0, 1]) > 0.9


def test_musae_features_are_the_word_lists(mirror):
    data = Chameleon(variant="musae")
    words = json.loads((mirror / "MUSAE/input/features/chameleon.json").read_text())
    expected = np.zeros((2277, 3132))
    for page, ids in words.items():
        expected[int(page), ids] = 1
    assert_array_equal(data.graph.features.toarray(), expected)
    assert data.spec.task == "regression"
    assert Chameleon(variant="musae", task="classification").spec.num_classes == 5


def test_crocodile_reads_with_stand_in_features(mirror, monkeypatch):
    words = json.dumps({page: [page % 7] for page in range(11_631)}).encode()
    monkeypatch.setattr(
        "datamodules.datasets.wikipedia.verified_bytes",
        lambda name: words if name.endswith(".json") else download.verified_bytes(name),
    )
    data = Crocodile()
    assert (data.spec.task, data.split, data.direction) == ("regression", "grouped", "reverse")
    assert data.graph.edges.shape == (2, 180_020)
    assert data.graph.target[0] == pytest.approx(np.log10(15947))


@pytest.mark.parametrize(("name", "nodes"), [("Chameleon", 890), ("Squirrel", 2223)])
def test_filtered_uses_the_directed_file_when_a_direction_is_asked(mirror, name, nodes):
    raw = np.load(mirror / f"heterophilous-graphs/data/{name.lower()}_filtered_directed.npz")
    directed = WikipediaNetwork(name, "filtered", direction="forward", split_index=4)
    assert_array_equal(directed.graph.edges.T, raw["edges"])
    assert_array_equal(directed.parts.val, np.flatnonzero(raw["val_masks"][4]))
    undirected = WikipediaNetwork(name, "filtered")
    assert undirected.spec.num_nodes == nodes
    forward = directed.adjacency.matrix().toarray() > 0
    expected, found = forward | forward.T, undirected.adjacency.matrix().toarray() > 0
    assert_array_equal(found[~np.eye(nodes, dtype=bool)], expected[~np.eye(nodes, dtype=bool)])


@pytest.mark.parametrize(
    ("cls", "options", "message"),
    [
        (datamodules.Planetoid, {"name": "Corra"}, "Did you mean Cora"),
        (Cora, {"split_index": 1}, "one public split"),
        (Cora, {"test_size": 0.3}, "needs --data.split random"),
        (Cora, {"split": "geom-gcn", "split_index": 10}, "below 10"),
        (Chameleon, {"split_index": 10}, "below 10"),
        (Chameleon, {"variant": "filterd"}, "Did you mean filtered"),
        (Chameleon, {"variant": "filtered", "task": "regression"}, "no traffic"),
        (Chameleon, {"variant": "filtered", "split": "geom-gcn"}, "own splits"),
        (Crocodile, {"task": "classification"}, "no classes"),
        (Crocodile, {"variant": "geom-gcn"}, "only --data.variant musae"),
        (Crocodile, {"split": "geom-gcn"}, "no published splits"),
    ],
)
def test_impossible_options_are_refused_before_any_download(cls, options, message):
    with pytest.raises(UsageError, match=message):
        cls(**options)
