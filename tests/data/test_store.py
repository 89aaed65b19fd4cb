import errno
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import numpy as np
import pyarrow
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from datamodules import Graph, Split, Synthetic, UsageError
from datamodules.storage import mapped


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(mapped, "MIN_BYTES", 0)
    return tmp_path / "cache" / "graphs"


def full_graph():
    return Graph(
        edges=np.array([[0, 1], [1, 2]], np.int32),
        features=scipy.sparse.csr_array(np.eye(3, 4, dtype=np.float32)),
        target=np.array([0, -1, 1]),
        edge_weight=np.array([0.5, 2], np.float32),
        class_names=["ja", "нет"],
        split=Split(np.array([0]), np.array([], np.int64), np.array([2])),
        node_ids=pyarrow.array(["007", "NA", "7"]),
        input_order=np.array([2, 0, 1]),
        preprocessing={"columns": [{"mean": 1.5, "range": (0, None)}], 3: "three"},
        notes=["A note."],
        target_names=["y"],
        label_classes=[["no", "yes"]],
        feature_sources=["a", "a", "b", "tokens"],
        features_from_edges=True,
        warnings=["A warning."],
        held_out=np.array([1, 2]),
        summaries={"The target": {"range": [0.0, 1.0]}},
        edge_features=np.array([[1.5], [-2]], np.float32),
        num_sources=1,
        bounds=np.array([0, 1, -1], np.int8),
        edge_time=np.array([3.0, 4.0]),
        edge_type=np.array([1, 0], np.int32),
        relation_names=["cites", "writes"],
        inverse_types=[0, 1],
        node_type=np.array([0, 1, 1]),
        kinds={"names": ["paper", "author"]},
        featureless=np.array([False, True, True]),
        vectors={"count": 1, "ids": "AAAAAAAAAAA=", "edges": [7]},
        item_names=pyarrow.array(["", "Tea", "Rye"]),
        edge_part=np.array([0, 2], np.int8),
        non_links=np.array([[0, 2, 1]]),
        dated=True,
    )


def never():
    pytest.fail("built again")


def entries(folder):
    return sorted(path for path in folder.iterdir() if path.is_dir())


def is_mapped(array):
    while isinstance(array, np.ndarray) and not isinstance(array, np.memmap):
        array = array.base
    return isinstance(array, np.memmap) and not array.flags.writeable


def test_every_field_survives():
    mapped.cached_graph("key", full_graph)
    loaded, original = mapped.cached_graph("key", never), full_graph()
    for field in (each for each in fields(Graph) if each.name not in ("linked", "packed")):
        found, expected = getattr(loaded, field.name), getattr(original, field.name)
        assert expected is not None, f"give {field.name} a value in full_graph"
        assert type(found) is type(expected)
        if isinstance(expected, np.ndarray):
            assert_array_equal(found, expected, strict=True)
            assert is_mapped(found)
        elif field.name == "features":
            assert_array_equal(found.toarray(), expected.toarray(), strict=True)
            assert is_mapped(found.data) and is_mapped(found.indices)
        elif field.name == "split":
            assert [part.tolist() for part in found] == [[0], [], [2]]
        else:
            assert found == expected


def test_a_data_module_maps_its_graph_and_each_direction(folder, monkeypatch):
    stored = [Synthetic(50, direction=way) for way in ("forward", "reverse")]
    assert all(is_mapped(d.graph.features) and is_mapped(d.adjacency.cols) for d in stored)
    assert len(entries(folder)) == 3
    monkeypatch.setattr(Synthetic, "source_key", lambda _: None)
    for data in stored:
        assert data.spec == Synthetic(50, direction=data.direction).spec


def test_training_on_mapped_arrays_gives_the_same_run(cli, tmp_path, monkeypatch):
    fit = ["fit", "--model", "GCN", "--data", "Synthetic", "--data.num_nodes", 100]
    fit += ["--data.fanout", "[3,3]", "--trainer.max_epochs", 2]
    cli(*fit, "--run_dir", "mapped")
    monkeypatch.setattr(Synthetic, "source_key", lambda _: None)
    cli(*fit, "--run_dir", "plain")
    mapped, plain = ((tmp_path / run / "metrics.csv").read_text() for run in ("mapped", "plain"))
    assert mapped == plain


def test_small_graphs_leave_nothing(folder, monkeypatch):
    monkeypatch.setattr(mapped, "MIN_BYTES", 10**6)
    assert not is_mapped(mapped.cached_graph("key", full_graph).edges)
    assert list(folder.iterdir()) == []


def test_racing_readers_build_once():
    builds = []

    def read():
        builds.append(1)
        return full_graph()

    with ThreadPoolExecutor(4) as pool:
        graphs = list(pool.map(mapped.cached_graph, ["key"] * 4, [read] * 4))
    assert len(builds) == 1 and all(is_mapped(graph.edges) for graph in graphs)


@pytest.mark.parametrize("file", ["edges.npy", "node_ids.arrow", "manifest.pt"])
def test_a_cut_entry_is_rebuilt(folder, file):
    mapped.cached_graph("key", full_graph)
    (entry,) = entries(folder)
    os.truncate(entry / file, (entry / file).stat().st_size // 2)
    assert mapped.cached_graph("key", full_graph).edges.tolist() == [[0, 1], [1, 2]]
    mapped.cached_graph("key", never)


def test_another_format_version_is_never_read(folder, monkeypatch):
    mapped.cached_graph("key", full_graph)
    monkeypatch.setattr(mapped, "FORMAT_VERSION", 2)
    mapped.cached_graph("key", full_graph)
    assert len(entries(folder)) == 2


def test_the_entry_used_longest_ago_makes_room(folder, monkeypatch):
    def read():
        return Graph(np.zeros((2, 0), np.int32), np.zeros((100, 250), np.float32))

    monkeypatch.setattr(mapped, "MAX_TOTAL_BYTES", 250_000)
    for key in "ab":
        mapped.cached_graph(key, read)
    for entry in entries(folder):
        os.utime(entry, (0, 0))
    mapped.cached_graph("a", never)
    mapped.cached_graph("c", read)
    assert len(entries(folder)) == 2
    mapped.cached_graph("a", never)


def test_a_full_disk_is_named_and_leaves_no_entry(folder, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UsageError, match=r"No space left.*ZOO_DATA_DIR"):
        mapped.cached_graph("key", full_graph)
    assert entries(folder) == []


def test_an_unwritable_cache_stops_only_large_graphs(folder, monkeypatch):
    folder.parent.write_text("a file, not a folder")
    with pytest.raises(UsageError, match="ZOO_DATA_DIR"):
        mapped.cached_graph("key", full_graph)
    monkeypatch.setattr(mapped, "MIN_BYTES", 10**6)
    assert mapped.cached_graph("key", full_graph).num_nodes == 3
