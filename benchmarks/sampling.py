"""One sampled batch, features included, against NeighborLoader with pyg-lib."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks import harness, limit
from datamodules import Synthetic
from datamodules.batching.batch import Needs
from datamodules.batching.sampler import Seeds

FANOUT, SEEDS, BATCHES = [15, 10, 5], 1024, 30


def compare(peer_python: str) -> None:
    data = Synthetic(1_000_000, 20_000_000, 64, direction="forward")
    source, rng = data.sampler, np.random.default_rng(0)

    def ours(seeds: np.ndarray, fanout: list[int]) -> dict[str, float]:
        start = time.perf_counter()
        graph = source.sample(Seeds(seeds), Needs(hops=len(fanout)), fanout, key=seeds[:1])
        answer = {"seconds": time.perf_counter() - start, "nodes": len(graph.nodes)}
        rss = psutil.Process().memory_info().rss
        return answer | {"sum": graph.x.double().sum().item(), "rss": rss}

    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "x"), data.graph.features)
        np.save(Path(folder, "edges"), data.adjacency.edges())
        command = [peer_python, Path(__file__).with_name("sampling_peer.py"), folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:

            def theirs(seeds: np.ndarray, fanout: list[int]) -> dict[str, float]:
                request = json.dumps({"seeds": seeds.tolist(), "fanout": fanout})
                peer.stdin.write(f"{request}\n".encode())
                peer.stdin.flush()
                return json.loads(peer.stdout.readline())

            # Without a limit nothing is random, so both must return the same nodes' features.
            exact = [side(np.arange(64), [-1, -1]) for side in (ours, theirs)]
            np.testing.assert_allclose(*([side["nodes"], side["sum"]] for side in exact), 1e-9)
            draws = (rng.choice(source.num_rows, SEEDS, replace=False) for _ in range(BATCHES + 1))
            answers = [(ours(seeds, FANOUT), theirs(seeds, FANOUT)) for seeds in draws][1:]

    harness.print_header(
        "A sampled batch: 1M nodes, 20M edges, 64 features, 1,024 seeds, fan-out 15-10-5",
        *("side", "ms", "nodes in a batch", "process GB"),
    )
    medians = []
    for name, side in zip(("zoo", "pyg-lib"), zip(*answers, strict=True), strict=True):
        medians.append(statistics.median(answer["seconds"] for answer in side))
        nodes = statistics.mean(answer["nodes"] for answer in side)
        memory = max(answer["rss"] for answer in side) / 1e9
        harness.print_row([name, f"{1e3 * medians[-1]:.0f}", f"{nodes:,.0f}", f"{memory:.1f}"])
    features = data.graph.features
    moved = 2 * statistics.mean(ours["nodes"] for ours, _ in answers) * features[0].nbytes
    least = limit.Work(0, moved, features.nbytes + moved / 2).least_seconds()
    print(f"\nRatio {medians[1] / medians[0]:.1f}×, and {medians[0] / least:.0f}× the least time")
