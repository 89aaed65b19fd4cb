"""One sampled epoch over 1% of a large graph's nodes, then predictions for all of them.

`python -m benchmarks.scale` measures only the predictions of one process against those of two.
"""

import sys
import tempfile
from pathlib import Path

import pyarrow.parquet

from benchmarks import harness


def measure(nodes: int) -> tuple[float, float, int]:
    # An empty cache, so that the time includes generating and storing the graph.
    with tempfile.TemporaryDirectory() as folder:
        run, output = Path(folder, "run"), Path(folder, "predictions.parquet")
        env = {"ZOO_DATA_DIR": str(Path(folder, "cache"))}
        fit, fit_peak = harness.run_zoo(
            *("fit", "--model", "GraphSAGE", "--data", "Synthetic", "--run_dir", run),
            *("--data.num_nodes", nodes, "--data.num_edges", 10 * nodes, "--data.num_features", 64),
            *("--data.val_size", 0.01, "--data.test_size", 0.98, "--data.fanout", "[15,10]"),
            *("--trainer.max_epochs", 1),
            env=env,
        )
        predict, predict_peak = harness.run_zoo(
            "predict", "--ckpt_path", run, "--output", output, env=env
        )
        assert pyarrow.parquet.read_metadata(output).num_rows == nodes
    return fit, predict, max(fit_peak, predict_peak)


def compare_processes(nodes: int = 1_000_000, width: int = 256) -> None:
    """A model of a small graph predicts for a large one. Each process has one thread."""
    table = 4 * nodes * width
    harness.print_header(
        f"`zoo predict` for {nodes:,} nodes, GraphSAGE with a hidden table of {table / 1e9:.2f} GB",
        *("processes", "seconds", "summed PSS, GB", "the same for 1,000 nodes", "growth, GB"),
    )
    with tempfile.TemporaryDirectory() as folder:
        run, outputs = Path(folder, "run"), [Path(folder, f"{count}.parquet") for count in (1, 2)]
        env = {"ZOO_DATA_DIR": str(Path(folder, "cache")), "OMP_NUM_THREADS": "1"}
        data = ["--data", "Synthetic", "--data.num_features", 64]
        large = ["--data.num_nodes", nodes, "--data.num_edges", 4 * nodes]
        harness.run_zoo(
            *("fit", "--model", "GraphSAGE", "--model.hidden", width, *data, "--run_dir", run),
            *("--data.fanout", "[15,10]", "--trainer.max_epochs", 1),
            env=env,
        )
        harness.run_zoo("info", *data, *large, env=env)  # Stores the graph.
        for count, output in enumerate(outputs, 1):
            predict = [sys.executable, "-m", "zoo", "predict", "--ckpt_path", run]
            predict += ["--output", output, "--trainer.accelerator=cpu", "--trainer.devices", count]
            _, idle = harness.run_watched(*predict, env=env)
            predict += [*large, "--data.accept_drift", True]
            seconds, peak = harness.run_watched(*predict, env=env)
            sizes = (f"{size / 1e9:.2f}" for size in (peak, idle, peak - idle))
            harness.print_row([count, f"{seconds:.1f}", *sizes])
        one, two = map(pyarrow.parquet.read_table, outputs)
        assert one.num_rows == nodes and one.equals(two)


def compare(nodes: int = 10_000_000) -> None:
    if sys.platform == "linux":  # Only there do processes share their tables.
        compare_processes()
    harness.print_header(
        "Synthetic, 64 features, GraphSAGE: `zoo fit` for one epoch over 1%, then `zoo predict`",
        *("nodes", "edges", "fit s", "predict s", "peak GB"),
    )
    totals = []
    for size in (nodes // 10, nodes):
        fit, predict, peak = measure(size)
        totals.append(fit + predict)
        harness.print_row(
            [f"{size:,}", f"{10 * size:,}", f"{fit:.0f}", f"{predict:.0f}", f"{peak / 1e9:.1f}"]
        )
    print(f"\nTen times the size takes {totals[1] / totals[0]:.1f}× the time")


if __name__ == "__main__":
    compare_processes()
