"""One sampled epoch over 1% of a large graph's nodes, then predictions for all of them."""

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


def compare(nodes: int = 10_000_000) -> None:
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
