"""Ten seeds of GCN on Cora, the whole command, against a plain PyG script with the same epochs.

python -m benchmarks.seeds [--seeds 10] [--epochs 200] [--threads 2] [--rounds 2]

Every side is a fresh process that finds its files and kernels on disk, and the sides take turns.
The plain script takes minutes, so it runs in the first round only.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import pandas as pd

from benchmarks import harness
from datamodules.storage.download import verified_bytes

PEER = Path(__file__).with_name("seeds_peer.py")
ZOO, PLAIN, SPARSE = "`zoo bench`", "plain PyG script", "the script with sparse tensors"
# With the garbage collector off and no closing, which is the least that an import can take.
IMPORTS = {"torch": "torch", "torch and Lightning": "lightning", "torch and PyG": "torch_geometric"}
IMPORT = "import gc, os; gc.disable(); import torch, {}; os._exit(0)"


def python(*arguments: object) -> tuple[float, str]:
    """The seconds that a fresh process takes, and what it prints."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stdout


def ours(folder: Path, seeds: int, epochs: int) -> tuple[float, float]:
    shutil.rmtree(output := folder / "bench", ignore_errors=True)
    flags = f"--models GCN --datasets Cora --seeds {seeds} --trainer.max_epochs {epochs}"
    flags += " --patience 0 --trainer.accelerator cpu"
    seconds, _ = python("-m", "zoo", "bench", *flags.split(), "--output", output)
    runs = pd.read_csv(output / "results.csv")
    assert runs["epochs"].tolist() == [epochs] * seeds
    return seconds, runs["test/acc"].mean()


def theirs(folder: Path, seeds: int, epochs: int, form: str) -> tuple[float, float]:
    seconds, printed = python(PEER, folder, seeds, epochs, form)
    return seconds, float(printed)


def warm_up(folder: Path) -> None:
    (raw := folder / "Cora" / "raw").mkdir(parents=True)
    for part in ("tx", "allx", "y", "ty", "ally", "graph", "test.index"):
        (raw / f"ind.cora.{part}").write_bytes(verified_bytes(f"planetoid/data/ind.cora.{part}"))
    # PyG wants this file, which the zoo does not fetch, and then takes its rows from the other.
    shutil.copy(raw / "ind.cora.allx", raw / "ind.cora.x")
    ours(folder, 1, 2)
    theirs(folder, 1, 1, "dense")


def compare(folder: Path, seeds: int, epochs: int, rounds: int, forms: dict[str, str]) -> None:
    times, accuracy = defaultdict[str, list[float]](list), dict[str, float]()
    for turn in range(rounds):
        seconds, accuracy[ZOO] = ours(folder, seeds, epochs)
        times[ZOO].append(seconds)
        for name, form in forms.items():
            if name != PLAIN or turn == 0:
                seconds, accuracy[name] = theirs(folder, seeds, epochs, form)
                times[name].append(seconds)
        times["one"].append(ours(folder, 1, 1)[0])
        times["short"].append(ours(folder, seeds, 1)[0])
        for name, module in IMPORTS.items():
            times[name].append(python("-c", IMPORT.format(module))[0])
    took = {name: statistics.median(each) for name, each in times.items()}

    threads = os.environ["OMP_NUM_THREADS"]
    title = f"{seeds} seeds of GCN on Cora, {epochs} epochs each, threads: {threads}"
    harness.print_header(title, "side", "seconds", "over the zoo's", "test accuracy")
    for name, score in accuracy.items():
        ratio = took[name] / took[ZOO]
        harness.print_row([name, f"{took[name]:.1f}", f"{ratio:.1f}×", f"{score:.1%}"])

    further, floor = seeds * (epochs - 1), took["torch and Lightning"]
    parts = {
        "importing torch and Lightning": floor,
        "the rest of a command with one run of one epoch": took["one"] - floor,
        f"setting up, scoring and saving {seeds - 1} more runs": took["short"] - took["one"],
        f"{further:,} more epochs": took[ZOO] - took["short"],
    }
    parts |= {f"for scale: importing {name}": took[name] for name in ("torch", "torch and PyG")}
    harness.print_header("Where the zoo's time goes", "part", "seconds")
    for name, seconds in parts.items():
        harness.print_row([name, f"{seconds:.1f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"seeds": 10, "epochs": 200, "threads": 2, "rounds": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--sparse_only", action="store_true", help="leave the plain script out")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(args.threads)
    forms = ({} if args.sparse_only else {PLAIN: "dense"}) | {SPARSE: "sparse"}
    with tempfile.TemporaryDirectory() as folder:
        warm_up(Path(folder))
        compare(Path(folder), args.seeds, args.epochs, args.rounds, forms)


if __name__ == "__main__":
    main()
