"""Runs `zoo fit` with default settings on graphs with measured columns, and prints test scores.

python benchmarks/untuned.py OUTPUT --musae DIR --twitch DIR [--models M...] [--graphs NAME...]

Finished runs in OUTPUT are kept, and an interrupted one resumes.
"""

import argparse
import json
import statistics
import sys
from contextlib import redirect_stdout
from pathlib import Path

from zoo.cli import main as zoo

SPLITS = range(3)


def graphs(musae: Path | None, twitch: Path | None) -> dict[str, tuple[str, list[str]]]:
    """Each graph's metric and flags."""
    found = {name.lower(): ("auroc", [f"--data={name}"]) for name in ("Minesweeper", "Tolokers")}
    if twitch:
        for target, metric in {"mature": "auroc", "partner": "auroc", "views": "r2_log"}.items():
            flags = _tables(twitch / "ENGB_edges.csv", twitch / "ENGB_target.csv", target)
            flags += ["--data.id_column=new_id", *["--data.ignore=views"] * (target == "partner")]
            found[target] = metric, flags
            found[f"{target}-tokens"] = metric, [*flags, f"--data.tokens={twitch / 'ENGB.json'}"]
    if musae:
        edges, nodes = musae / "edges/facebook_edges.csv", musae / "target/facebook_target.csv"
        tokens = f"--data.tokens={musae / 'features/facebook.json'}"
        found["facebook"] = "acc", [*_tables(edges, nodes, "page_type"), tokens]
    return found


def _tables(edges: Path, nodes: Path, target: str) -> list[str]:
    files = [f"--data.edges={edges}", f"--data.nodes={nodes}"]
    return ["--data=TableGraph", *files, f"--data.target={target}"]


def score(folder: Path, metric: str, flags: list[str]) -> float:
    if not (folder / "result.json").exists():
        begun = (folder / "last.ckpt").exists()
        flags = [f"--ckpt_path={folder}"] if begun else [*flags, f"--run_dir={folder}"]
        with redirect_stdout(sys.stderr):
            if status := zoo(["fit", *flags]):
                sys.exit(status)
    return json.loads((folder / "result.json").read_text())["metrics"][f"test/{metric}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--musae", type=Path, help="the MUSAE repository's input folder")
    parser.add_argument("--twitch", type=Path, help="the folder of MUSAE's three ENGB files")
    parser.add_argument("--models", nargs="+", default=["GraphSAGE", "Trees"])
    parser.add_argument("--graphs", nargs="+", help="by default all whose files are given")
    args = parser.parse_args()
    known = graphs(args.musae, args.twitch)
    if unknown := set(args.graphs or ()) - known.keys():
        parser.error(f"no files for {', '.join(unknown)}; choose among {', '.join(known)}")
    for name in args.graphs or known:
        metric, flags = known[name]
        for model in args.models:
            scores = [
                score(
                    args.output / f"{model.lower()}-{name}-{split}",
                    metric,
                    [f"--model={model}", *flags, f"--data.split_index={split}"],
                )
                for split in SPLITS
            ]
            spread = f"{statistics.mean(scores):.3f} ± {statistics.stdev(scores):.3f}"
            print(f"{name}, {model}: test/{metric} {spread}", flush=True)


if __name__ == "__main__":
    main()
