"""Time and peak memory of reading a large graph from CSV, against a tenth of it.

    python benchmarks/tables.py [--nodes 1000000] [--edges 10000000] [--repeats 7]

Each read runs in a fresh process and uses no cache. It covers parsing, joining the text ids, the
split and the features; the time leaves out imports, and the memory includes them.
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

MAX_SECONDS, MAX_GB, MAX_RATIO = 30, 3, 12


def write_tables(folder: Path, num_nodes: int, num_edges: int) -> None:
    """Uniformly random edges, the hardest case for the join, between ids in no order."""
    random = np.random.default_rng(0)
    ids = pa.array([f"user-{number:010x}" for number in random.choice(2**40, num_nodes, False)])
    nodes = {
        "id": ids,
        "age": pa.array(random.integers(18, 80, num_nodes), mask=random.random(num_nodes) < 0.05),
        "spend": random.lognormal(3, 1, num_nodes).round(2),
        "plan": pa.array(["basic", "plus", "premium"]).take(random.integers(0, 3, num_nodes)),
        "autopay": random.random(num_nodes) < 0.5,
        "joined": pa.array(random.integers(18_000, 20_000, num_nodes, np.int32), pa.date32()),
        "churned": pa.array(["no", "yes"]).take(random.integers(0, 2, num_nodes)),
    }
    edges = {end: ids.take(random.integers(0, num_nodes, num_edges)) for end in ("from", "to")}
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    for name, columns in (("nodes", nodes), ("edges", edges)):
        pyarrow.csv.write_csv(pa.table(columns), folder / f"{name}.csv", options)


def read_tables(folder: Path, num_nodes: int, num_edges: int) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak gigabytes."""
    from datamodules import TableGraph

    start, cpu_start = time.perf_counter(), time.process_time()
    graph = TableGraph(folder / "edges.csv", folder / "nodes.csv", "churned").read()
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    assert (graph.num_nodes, graph.edges.shape[1]) == (num_nodes, num_edges)
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, cpu, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--edges", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()

    sizes = ((args.nodes // 10, args.edges // 10), (args.nodes, args.edges))
    with (
        tempfile.TemporaryDirectory() as small,
        tempfile.TemporaryDirectory() as large,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        cases = [(Path(folder), *size) for folder, size in zip((small, large), sizes, strict=True)]
        for case in cases:
            pool.submit(write_tables, *case).result()
        # The sizes take turns, so drift hits them alike.
        runs = [
            [pool.submit(read_tables, *case).result() for case in cases]
            for _ in range(args.repeats)
        ]

    print("| nodes | edges | seconds (median) | CPU seconds | peak GB |\n|---|---|---|---|---|")
    medians = np.median(runs, axis=0)
    for size, (seconds, cpu, peak) in zip(sizes, medians, strict=True):
        print(f"| {size[0]:,} | {size[1]:,} | {seconds:.2f} | {cpu:.2f} | {peak:.2f} |")
    seconds, _, peak = medians[1]
    time_ratio, _, memory_ratio = medians[1] / medians[0]
    met = seconds < MAX_SECONDS and peak < MAX_GB and max(time_ratio, memory_ratio) <= MAX_RATIO
    print(f"\nTen times the graph: {time_ratio:.1f}× the time, {memory_ratio:.1f}× the memory.")
    print(f"Targets ({MAX_SECONDS} s, {MAX_GB} GB, {MAX_RATIO}×): {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
