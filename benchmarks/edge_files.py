"""Time and peak memory of `zoo fit` on a large edge file, against a tenth of it.

    python -m benchmarks.edge_files [--edges 300000000] [--folder DIR] [--format csv] [--text_ids]

Each run is the whole command in a fresh process with an empty cache: reading, 200 sampled steps of
GraphSAGE, and exact scores for a thousandth of the nodes each in validation and the test. The graph
has a node for every 30 edges, scattered ids, 16 features and 8 classes. Its degrees follow a power
law, and its edges are in random order. With `--folder`, the files are made once and kept there.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from benchmarks import harness

MAX_GB, MAX_RATIO = 12, 13
STEPS, EDGES_PER_NODE, FEATURES, CLASSES = 200, 30, 16, 8
_ROWS = 2**20


def node_pieces(ids: pa.Array) -> Iterator[pa.Table]:
    random = np.random.default_rng(1)
    centres = random.normal(0, 0.3, (FEATURES, CLASSES)).astype(np.float32)
    for nodes in np.array_split(random.permutation(len(ids)), 1 + len(ids) // _ROWS):
        values = centres[:, nodes % CLASSES] + random.standard_normal((FEATURES, len(nodes)), "f")
        features = {f"x{index}": column for index, column in enumerate(values)}
        yield pa.table({"id": ids.take(nodes), **features, "label": nodes % CLASSES})


def edge_pieces(ids: pa.Array, count: int, weights: bool) -> Iterator[pa.Table]:
    """Node `v` is of class `v % CLASSES`, and half of the edges are made to stay within one."""
    random = np.random.default_rng(2)
    for start in range(0, count, _ROWS):
        size = min(_ROWS, count - start)
        ends = (random.random((2, size)) ** 2 * (len(ids) // CLASSES)).astype(np.int64) * CLASSES
        classes = random.integers(0, CLASSES, (2, size))
        ends += np.where(random.random(size) < 0.5, classes[0], classes)
        columns = {"source": ids.take(ends[0]), "target": ids.take(ends[1])}
        yield pa.table(columns | ({"weight": random.random(size).round(3)} if weights else {}))


def write(path: Path, pieces: Iterator[pa.Table]) -> Path:
    if not path.exists():
        first, partial = next(pieces), path.with_suffix(".partial")
        kind = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
        options = {} if path.suffix == ".csv" else {"use_dictionary": False}
        with kind(partial, first.schema, **options) as writer:
            for piece in chain([first], pieces):
                writer.write_table(piece)
        partial.rename(path)
    return path


def write_graph(folder: Path, edges: int, args: argparse.Namespace) -> tuple[Path, Path]:
    ids = pa.array(np.random.default_rng(0).choice(2**40, edges // EDGES_PER_NODE, replace=False))
    if args.text_ids:
        ids = pc.utf8_replace_slice(ids.cast(pa.string()), 0, 0, "user-")
    name = f"{edges}{'-text' * args.text_ids}"
    edge_file = folder / f"edges-{name}{'-weights' * args.weights}.{args.format}"
    return (
        write(edge_file, edge_pieces(ids, edges, args.weights)),
        write(folder / f"nodes-{name}.parquet", node_pieces(ids)),
    )


def fit(edges: Path, nodes: Path, weights: bool) -> tuple[float, int, float]:
    """Seconds, peak resident bytes and test accuracy."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        seconds, peak = harness.run_zoo(
            *("fit", "--model", "GraphSAGE", "--data", "TableGraph", "--run_dir", run),
            *("--data.edges", edges, "--data.nodes", nodes, "--data.target", "label"),
            *("--data.weight_column", "weight") * weights,
            *("--data.val_size", 0.001, "--data.test_size", 0.001),
            *("--data.fanout", "[15,10]", "--data.batch_size", 1024, "--trainer.max_steps", STEPS),
            env={"ZOO_DATA_DIR": str(Path(folder, "cache"))},
        )
        metrics = json.loads((run / "result.json").read_text())["metrics"]
    return seconds, peak, metrics["test/acc"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--edges", type=int, default=300_000_000)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--format", choices=("parquet", "csv"), default="parquet")
    parser.add_argument("--text_ids", action="store_true")
    parser.add_argument("--weights", action="store_true")
    args = parser.parse_args()

    harness.print_header(
        f"`zoo fit` from {args.format}, with {STEPS} sampled steps of GraphSAGE",
        *("nodes", "edges", "edge file GB", "seconds", "peak GB", "test accuracy"),
    )
    times = []
    with tempfile.TemporaryDirectory() as temporary:
        (folder := args.folder or Path(temporary)).mkdir(parents=True, exist_ok=True)
        for count in (args.edges // 10, args.edges):
            edges, nodes = write_graph(folder, count, args)
            seconds, peak, accuracy = fit(edges, nodes, args.weights)
            times.append(seconds)
            sizes = f"{count // EDGES_PER_NODE:,}", f"{count:,}"
            figures = f"{edges.stat().st_size / 1e9:.1f}", f"{seconds:.0f}", f"{peak / 1e9:.1f}"
            harness.print_row([*sizes, *figures, f"{accuracy:.3f}"])
    met = peak <= MAX_GB * 1e9 and times[1] <= MAX_RATIO * times[0]
    print(f"\nTen times the graph takes {times[1] / times[0]:.1f}× the time.")
    print(f"Targets ({MAX_GB} GB, {MAX_RATIO}×): {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
