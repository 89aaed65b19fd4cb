"""Files are read in pieces, and nothing depends on where those are cut."""

import errno
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import scipy.sparse

from datamodules import TableGraph
from datamodules.core import parallel_edges, pieces
from datamodules.core.adjacency import Adjacency
from datamodules.errors import UsageError
from datamodules.tables.columns import codes
from datamodules.tables.files import limits, reader, spool
from tests.tables.files import pairs, tables, write
from tests.tables.random_files import outcome, random_graph

# The edges' numbers, order and hashes, as a reader gave them that held each file in memory.
RELEASED = {
    0: "ced8cb180d8e17ad",
    2: "a6effb7db070cc61",
    3: "315213c43c896b16",
    4: "7b451cc2f004c3a2",
    7: "bcd3ed0b9de65ddc",
    8: "a2f6dc4c878a9ced",
    12: "eaca53b4d21cd9bb",
    16: "dfc5c28311b32582",
    17: "1946aa2691db7a52",
    18: "575b568333c1dea8",
    40: "dd8bcde8668a0811",
    57: "0b829d2082a4821d",
    60: "8510ee9bcdafe333",
    66: "5d3c4de712c3229e",
    78: "c76a12e2fa18e9ca",
    171: "9bf841bc11a6624b",
}


@pytest.fixture
def cut(monkeypatch):
    """Pieces of so many rows, which all go through the temporary folder."""

    def into(rows):
        monkeypatch.setattr(pieces, "ROWS", rows)
        monkeypatch.setattr(spool, "MAX_BYTES", 0)

    return into


@pytest.mark.parametrize("seed", range(40))
def test_results_and_messages_do_not_depend_on_the_cuts(seed, cut):
    whole = outcome(random_graph(seed))
    cut(1 + seed % 17)
    assert outcome(random_graph(seed)) == whole


@pytest.mark.parametrize("seed", RELEASED)
def test_stored_runs_meet_the_graph_that_they_knew(seed, cut):
    cut(7)
    assert outcome(random_graph(seed))[1] == RELEASED[seed]


@pytest.mark.parametrize("direction", ["undirected", "forward"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_adjacency_is_scipys(direction, weighted, cut):
    random = np.random.default_rng(0)
    edges = (50 * random.random((2, 2000)) ** 3).astype(np.int32)
    weight = random.integers(1, 9, 2000).astype(np.float32) if weighted else np.ones(2000)
    expected = scipy.sparse.coo_array((weight, edges[::-1]), (60, 60)).toarray()
    if direction == "undirected":
        expected = np.maximum(expected, expected.T) if weighted else expected + expected.T > 0
    cut(64)
    matrix = Adjacency.build(edges, 60, weight if weighted else None, direction).matrix()
    assert matrix.has_sorted_indices
    np.testing.assert_array_equal(matrix.toarray(), expected)


def test_texts_that_share_a_hash_stay_apart(monkeypatch, cut):
    hashes = codes._hashes
    monkeypatch.setattr(codes, "_hashes", lambda texts, seed: hashes(texts, seed) * (seed > 0))
    cut(2)
    numbers, distinct = codes.coded([pa.chunked_array([["b", "a"], ["b", "c", "a"]])], "")
    assert (numbers.tolist(), distinct.to_pylist()) == ([0, 1, 0, 2, 1], ["b", "a", "c"])


def test_whole_numbers_with_the_same_bits_stay_apart():
    ends = {"source": pa.array([2**64 - 1, 7], pa.uint64()), "target": pa.array([-1, 7], pa.int8())}
    graph = TableGraph(pa.table(ends), task="link").graph
    assert pairs(graph) == [(str(2**64 - 1), "-1"), ("7", "7")]


@pytest.mark.parametrize(
    ("last", "name"),
    [("café,b\n".encode("cp1252"), "café"), (rb'"5\" disk",b', '5" disk')],
)
def test_the_last_row_of_a_long_file_decides_how_it_is_read(last, name, cut):
    cut(4096)
    graph = tables(b"src,dst\n" + b"aaaaaaaa,b\n" * 100_000 + last, None, task="link").graph
    assert Counter(pairs(graph)) == {("aaaaaaaa", "b"): 100_000, (name, "b"): 1}


def test_a_late_fault_names_its_row(cut):
    cut(4096)
    with pytest.raises(UsageError, match="row 1000002 has an unmatched quote"):
        tables("src,dst\n" + "a,b\n" * 1_000_000 + '"a"x,b\n', None, task="link").read()


def test_rows_too_long_for_the_parsers_usual_memory_are_read(monkeypatch):
    monkeypatch.setattr(reader, "_TEXT_MEMORY", "40MB")
    edges = "src,dst,note\n" + "a,b,c\n" * 100_000 + f"b,c,{'x' * 10**6}\n" * 70
    assert Counter(pairs(tables(edges, None, task="link").read()))["b", "c"] == 70


def test_bytes_are_text_only_if_all_are(cut):
    cut(2)
    ends = {"source": [b"a", b"b", b"\xff"], "target": ["x", "y", "z"]}
    pyarrow.parquet.write_table(pa.table(ends), "edges.parquet")
    sources = [source for source, _ in pairs(TableGraph("edges.parquet", task="link").graph)]
    assert sources == ["b'a'", "b'b'", r"b'\xff'"]


def _resident(what):
    return 1024 * int(re.search(rf"{what}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("name", ["edges.parquet", "edges.csv"])
def test_a_file_is_never_in_memory(name, cut, monkeypatch):
    ends = np.random.default_rng(0).integers(0, 500, (2, 2000))
    part = pa.table({"source": ends[0], "target": ends[1], "review": ["word " * 600] * 2000})
    kind = pyarrow.csv.CSVWriter if name.endswith("csv") else pyarrow.parquet.ParquetWriter
    with kind(name, part.schema) as writer:
        for _ in range(100):  # 600 MB of text.
            writer.write_table(part)
    cut(2048)
    monkeypatch.setattr(reader, "_TEXT_MEMORY", "100MB")
    TableGraph(write("small.csv", "a,b\nc,d\n"), edge_header=False, task="link").read()
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident("VmRSS")
    assert TableGraph(name, task="link").read().edges.shape == (2, 200_000)
    assert _resident("VmHWM") - before < 300e6
    Path(name).unlink()


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (limits, "MAX_ROWS", "has more than 4 rows"),
        (limits, "MAX_ID_BYTES", "take more than 4 bytes as text"),
        (parallel_edges, "MAX_LISTED", "At most 4 edges can have features or relations, not 5"),
    ],
)
@pytest.mark.parametrize("name", ["edges.parquet", "edges.csv"])
def test_limits_of_size_are_refused(module, limit, message, name, monkeypatch):
    edges = pa.table({"src": [*"abcde"], "dst": [*"bcdea"], "kind": [*"xyxyx"]})
    (pyarrow.csv.write_csv if name.endswith("csv") else pyarrow.parquet.write_table)(edges, name)
    monkeypatch.setattr(module, limit, 4)
    with pytest.raises(UsageError, match=message):
        _ = TableGraph(name, relation_column="kind", task="link").adjacency


def test_edges_that_cannot_fit_are_refused(monkeypatch, cut):
    cut(2)
    monkeypatch.setattr(limits.psutil, "virtual_memory", lambda: type("", (), {"available": 39}))
    with pytest.raises(UsageError, match=r"The 5 edges of edges\.csv would take"):
        tables().read()


def test_a_full_temporary_folder_is_named(monkeypatch, cut):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    cut(2)
    monkeypatch.setattr(spool.tempfile, "TemporaryFile", full)
    with pytest.raises(UsageError, match=r"No space left on device\. Set TMPDIR"):
        tables().read()
