"""Scores default settings and `zoo auto` on graphs with measured columns, over three splits.

python benchmarks/measured_graphs.py OUTPUT --musae DIR --twitch DIR [--methods ...] [--graphs ...]

Finished runs in OUTPUT are kept. `auto` goes by the clock, so use an idle machine.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

REPEATS = range(3)


def graphs(
    musae: Path | None, twitch: Path | None, output: Path
) -> dict[str, tuple[str, list[str]]]:
    """Each graph's metric and flags."""
    found = {name.lower(): ("auroc", [f"--data={name}"]) for name in ("Minesweeper", "Tolokers")}
    if twitch:
        nodes = pd.read_csv(twitch / "ENGB_target.csv")
        output.mkdir(parents=True, exist_ok=True)
        nodes.assign(views=np.log1p(nodes["views"])).to_csv(output / "logged.csv", index=False)
        for target, metric in {"mature": "auroc", "partner": "auroc", "views": "r2"}.items():
            table = output / "logged.csv" if target == "views" else twitch / "ENGB_target.csv"
            flags = _tables(twitch / "ENGB_edges.csv", table, target)
            flags += ["--data.id_column=new_id", *["--data.ignore=views"] * (target == "partner")]
            found[target] = metric, flags
    if musae:
        edges, nodes = musae / "edges/facebook_edges.csv", musae / "target/facebook_target.csv"
        tokens = f"--data.tokens={musae / 'features/facebook.json'}"
        found["facebook"] = "acc", [*_tables(edges, nodes, "page_type"), tokens]
    return found | {"cora": ("acc", ["--data=Cora"])}


def _tables(edges: Path, nodes: Path, target: str) -> list[str]:
    files = [f"--data.edges={edges}", f"--data.nodes={nodes}"]
    return ["--data=TableGraph", *files, f"--data.target={target}"]


def measure(folder: Path, command: list[str]) -> dict[str, float]:
    """The run's metrics, and the `seconds` of its whole process."""
    record = folder / "measured.json"
    if not record.exists():
        shutil.rmtree(folder, ignore_errors=True)
        started = time.monotonic()
        zoo = [sys.executable, "-m", "zoo", *command, f"--run_dir={folder}"]
        subprocess.run(zoo, check=True, stdout=sys.stderr)
        metrics = json.loads((folder / "result.json").read_text())["metrics"]
        record.write_text(json.dumps(metrics | {"seconds": time.monotonic() - started}))
    return json.loads(record.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--musae", type=Path, help="the MUSAE repository's input folder")
    parser.add_argument("--twitch", type=Path, help="the folder of MUSAE's three ENGB files")
    parser.add_argument("--methods", nargs="+", default=["GraphSAGE", "Trees", "auto"])
    parser.add_argument("--graphs", nargs="+", help="by default all whose files are given")
    parser.add_argument("--split", choices=["val", "test"], default="test", help="what to show")
    args = parser.parse_args()
    known = graphs(args.musae, args.twitch, args.output)
    if unknown := set(args.graphs or ()) - known.keys():
        parser.error(f"no files for {', '.join(unknown)}; choose among {', '.join(known)}")
    for name in args.graphs or known:
        metric, flags = known[name]
        # Cora has one public split, so its seeds vary instead.
        varied = "--seed_everything" if name == "cora" else "--data.split_index"
        for method in args.methods:
            command = ["auto", "--minutes=5"] if method == "auto" else ["fit", f"--model={method}"]
            runs = [
                measure(args.output / f"{method}-{name}-{n}", [*command, *flags, f"{varied}={n}"])
                for n in REPEATS
            ]
            cells = []
            for key in [f"{args.split}/{each}" for each in (metric, "ece")]:
                if values := [run[key] for run in runs if key in run]:
                    spread = statistics.stdev(values)
                    cells.append(f"{key} {statistics.mean(values):.3f} ± {spread:.3f}")
            longest = max(run["seconds"] for run in runs)
            print(f"{name}, {method}: {', '.join(cells)}, at most {longest:.0f} s", flush=True)


if __name__ == "__main__":
    main()
