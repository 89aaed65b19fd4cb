"""One request to `zoo.Predictor`, beside PyG's `k_hop_subgraph` and `SAGEConv`, on one thread.

python -m benchmarks.predictor [--nodes 1000000] [--seconds 5]

The graph is random, with ten edges for each node, and comes from Parquet files with text ids and
16 columns. Neither side computes a prediction or a hidden vector beforehand. Untimed, the zoo reads
and encodes the files and indexes the ids and the edges, and PyG gets the encoded features and the
merged edges. Timed, the zoo goes from an id or from raw rows to a data frame, and PyG from a
node's number or its encoded row to a tensor. Both have the same weights, and must agree.
"""

import argparse
import io
import os
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import torch
from torch_geometric.utils import k_hop_subgraph

import zoo
from benchmarks import harness
from benchmarks.peers.with_pyg import GraphSAGE

COLUMNS, DEGREE, REQUESTS = 16, 20, 200


def write_graph(folder: Path, count: int) -> dict[str, Path]:
    """The ids sort as the nodes are numbered, so both sides mean the same by a number."""
    rng = np.random.default_rng(count)
    ids = pc.utf8_lpad(pa.array(np.arange(count)).cast(pa.string()), 8, "0")
    ids = pc.utf8_replace_slice(ids, 0, 0, "c")
    x = rng.standard_normal((COLUMNS, count), np.float32)
    ends = ids.take(rng.integers(count, size=count * DEGREE))
    tables = {
        "nodes": {"id": ids, "y": x[0] + x[1] > 0} | {f"x{n}": each for n, each in enumerate(x)},
        "edges": {"source": ends[: len(ends) // 2], "target": ends[len(ends) // 2 :]},
    }
    paths = {name: folder / f"{name}-{count}.parquet" for name in tables}
    for name, columns in tables.items():
        pyarrow.parquet.write_table(pa.table(columns), paths[name])
    return paths


class Peer:
    """A newcomer goes into spare places, so that PyG copies neither features nor edges."""

    def __init__(self, predictor: zoo.Predictor) -> None:
        model, sampler = predictor._responder.model, predictor._responder.data.sampler
        self.new = sampler.num_rows
        self.x = torch.from_numpy(sampler.scaled(np.arange(self.new + 1) % self.new))
        spare = torch.full((2, 2 * DEGREE), self.new)
        self.edges = torch.cat([torch.from_numpy(sampler.adjacency.edges()).long(), spare], 1)
        ours = [each for each in model.encoder.modules() if hasattr(each, "root")]
        self.layers, self.calibrated = list(map(GraphSAGE, ours)), model.task.predictions

    @torch.inference_mode()
    def known(self, node: int) -> torch.Tensor:
        nodes, edges, place, _ = k_hop_subgraph(
            node, 2, self.edges, relabel_nodes=True, num_nodes=len(self.x), directed=True
        )
        h = self.layers[0](x := self.x[nodes], x, (edges,)).relu()
        return self.calibrated(self.layers[1](h, h, (edges,))[place])

    def newcomer(self, like: int, neighbours: torch.Tensor) -> torch.Tensor:
        self.x[self.new] = self.x[like]
        self.edges[0, -DEGREE:] = self.edges[1, -2 * DEGREE : -DEGREE] = neighbours
        answer = self.known(self.new)
        self.edges[:, -2 * DEGREE :] = self.new
        return answer


def sides(run: zoo.Run, paths: dict[str, Path]) -> dict[tuple[str, str], Callable[[], object]]:
    predictor = zoo.Predictor(run, paths | {"all_new": True})
    assert not predictor._responder.intake.computes_once, "Take more nodes."
    peer, rng = Peer(predictor), np.random.default_rng(0)
    table = pd.read_parquet(paths["nodes"]).drop(columns="y")
    ids, drawn = table["id"], rng.choice(len(table), (REQUESTS, 1 + DEGREE), replace=False)
    requests = {
        ("known", "zoo"): (predictor.predict, [{"ids": [ids[row[0]]]} for row in drawn]),
        ("known", "PyG"): (peer.known, [{"node": int(row[0])} for row in drawn]),
        ("new", "zoo"): (
            predictor.predict,
            [
                {
                    "nodes": table.iloc[row[:1]].assign(id="new"),
                    "edges": pd.DataFrame({"source": "new", "target": ids[row[1:]]}),
                }
                for row in drawn
            ],
        ),
        ("new", "PyG"): (
            peer.newcomer,
            [{"like": row[0], "neighbours": torch.from_numpy(row[1:])} for row in drawn],
        ),
    }
    calls = {side: in_turn(*each) for side, each in requests.items()}
    for kind in ("known", "new") * 3:
        ours = calls[kind, "zoo"]().filter(like="prob_")
        np.testing.assert_allclose(ours, calls[kind, "PyG"](), atol=1e-5)
    return calls


def in_turn(answer: Callable, requests: list[dict]) -> Callable:
    waiting = cycle(requests)
    return lambda: answer(**next(waiting))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=5, help="for each side")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    sizes, calls = (args.nodes // 10, args.nodes), {}
    with tempfile.TemporaryDirectory() as name:
        folder, os.environ["ZOO_DATA_DIR"] = Path(name), name
        with redirect_stdout(io.StringIO()):
            run = zoo.fit(
                model={"class_path": "GraphSAGE", "layers": 2, "hidden": 64},
                data=write_graph(folder, 5000) | {"target": "y", "adapt": False},
                trainer={"max_epochs": 20, "accelerator": "cpu"},
                run_dir=folder / "run",
            )
            for size in sizes:
                calls |= {(size, *k): v for k, v in sides(run, write_graph(folder, size)).items()}
        times = harness.interleaved(calls, args.seconds)
    title = "Two-layer GraphSAGE, one node in each request, one thread: the median"
    harness.print_header(title, "nodes", "edges", "node", "zoo ms", "PyG ms", "times as fast")
    for size in sizes:
        for kind in ("known", "new"):
            ours, theirs = (1000 * times[size, kind, side] for side in ("zoo", "PyG"))
            cells = f"{ours:.2f}", f"{theirs:.1f}", f"{theirs / ours:.1f}"
            harness.print_row([f"{size:,}", f"{size * DEGREE // 2:,}", kind, *cells])
    for kind in ("known", "new"):
        growth = times[sizes[1], kind, "zoo"] / times[sizes[0], kind, "zoo"]
        print(f"\nOn ten times the graph, a {kind} node takes {growth:.2f}× the time")


if __name__ == "__main__":
    main()
