"""`zoo predict` against `chemprop predict` on many molecules, each as a whole command.

python -m benchmarks.molecules --samples DIR [--chemprop ENV/bin/chemprop] [--count 100000]

DIR holds MoleculeNet's CSV files, among them Lipophilicity.csv. Both sides train their default
model on that for one epoch and predict for it, untimed, which fills the caches of compiled code.
They then score the same file of distinct molecules, with an empty data cache.
"""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path

import pandas as pd
import torch
from rdkit import Chem, rdBase

import zoo
from benchmarks import harness, limit

SAMPLE, TARGET, ATOMS = "Lipophilicity.csv", "exp", range(15, 41)
# On two cores no batch from 16 to 256 is faster. Workers and its usual featuriser are slower.
FASTEST = ["--use-cuikmolmaker-featurization", "--batch-size", 64, "--num-workers", 0]
PEERS = {
    "Chemprop": [],
    "Chemprop, at the zoo's size": ["--message-hidden-dim", 200, "--ffn-hidden-dim", 200],
}
ZOO = sys.executable, "-m", "zoo"
PARSED = 20_000
COUNT_WEIGHTS = (
    "import sys; from chemprop.models import load_model;"
    "print(sum(each.numel() for each in load_model(sys.argv[1]).parameters()))"
)


def halves(samples: Path) -> dict[str, int]:
    """The samples' molecules, each cut at one bond outside its rings, with the parts' sizes."""
    rng, parts, link = random.Random(0), {}, Chem.MolFromSmarts("[!D1]-&!@[!D1]")
    files = sorted(samples.glob("*.csv"))
    with rdBase.BlockLogs():
        for text in pd.concat(pd.read_csv(file)["smiles"].dropna() for file in files):
            whole = None if "." in text else Chem.MolFromSmiles(text)
            if whole is None or not (links := whole.GetSubstructMatches(link)):
                continue
            bond = whole.GetBondBetweenAtoms(*rng.choice(links)).GetIdx()
            cut = Chem.FragmentOnBonds(whole, [bond], dummyLabels=[(0, 0)])
            for part in Chem.GetMolFrags(cut, asMols=True, sanitizeFrags=False):
                written = Chem.MolToSmiles(part, rootedAtAtom=(size := part.GetNumAtoms() - 1))
                # The ring closure 99 takes the place of the cut, and will join two parts.
                parts[re.sub(r"^\*[-/\\]?(\[.*?\]|Cl|Br|.)", r"\1%99", written)] = size
    return parts


def joined(parts: dict[str, int], seed: int) -> dict[str, int]:
    """Random pairs of parts of a drug's size, by their canonical SMILES, with that size."""
    rng, texts, found = random.Random(seed), list(parts), {}
    with rdBase.BlockLogs():
        for pair in (rng.sample(texts, 2) for _ in range(8000)):
            size = parts[pair[0]] + parts[pair[1]]
            if size in ATOMS and (molecule := Chem.MolFromSmiles(".".join(pair))):
                found[Chem.MolToSmiles(molecule)] = size
    return found


def library(samples: Path, count: int, pool: ProcessPoolExecutor) -> dict[str, int]:
    parts, found, seed = halves(samples), dict[str, int](), 0
    while len(found) < count:
        before, seeds, seed = len(found), range(seed, seed + 2), seed + 2
        for more in pool.map(joined, repeat(parts), seeds):
            found |= more
        if len(found) == before:
            sys.exit(f"These samples give only {before:,} molecules.")
    return dict(list(found.items())[:count])


def parsing_seconds(smiles: list[str]) -> float:
    """Even without the search for stereocentres."""
    start = time.perf_counter()
    for text in smiles:
        Chem.SanitizeMol(Chem.MolFromSmiles(text, sanitize=False))
    return time.perf_counter() - start


def check(output: Path, column: str, smiles: list[str]) -> None:
    table = pd.read_csv(output)
    assert table["smiles"].tolist() == smiles
    assert table[column].notna().all() and table[column].nunique() > len(smiles) / 2


def ours(sample: Path, folder: Path, smiles: list[str]) -> tuple[float, int]:
    data = "--data", "Molecules", "--data.file", sample, "--data.target", TARGET
    brief = "--trainer.max_epochs", 1, "--trainer.accelerator", "cpu"
    harness.run_watched(*ZOO, "fit", "--model", "GIN", *data, *brief, "--run_dir", folder / "zoo")
    for file in (sample, folder / "many.csv"):
        os.environ["ZOO_DATA_DIR"] = tempfile.mkdtemp(dir=folder)
        files = "--ckpt_path", folder / "zoo", "--data.file", file, "--output", folder / "ours.csv"
        measured = harness.run_watched(*ZOO, "predict", *files)
    check(folder / "ours.csv", "prediction", smiles)
    return measured


def theirs(
    chemprop: Path, size: list[object], sample: Path, folder: Path, smiles: list[str]
) -> tuple[int, float, int]:
    own = Path(tempfile.mkdtemp(dir=folder))
    common, model = [*FASTEST, "-s", "smiles", "--accelerator", "cpu"], own / "model_0" / "best.pt"
    brief = "--target-columns", TARGET, "--epochs", 1, "--warmup-epochs", 0
    harness.run_watched(chemprop, "train", "-i", sample, "-o", own, *brief, *size, *common)
    files = "-i", folder / "many.csv", "-o", own / "theirs.csv", "--model-path", model
    measured = harness.run_watched(chemprop, "predict", *files, *common)
    check(own / "theirs.csv", TARGET, smiles)
    weights = subprocess.check_output([chemprop.with_name("python"), "-c", COUNT_WEIGHTS, model])
    return int(weights), *measured


def arithmetic(run_dir: Path, count: int, atoms: int) -> tuple[int, limit.Work]:
    """The model's weights, and its products. Bonds are of so few kinds that theirs are free."""
    weights = dict(zoo.load(run_dir).encoder.named_parameters())
    multiply_adds = sum(
        each.numel() * (atoms if name.startswith("nodes.") else count)
        for name, each in weights.items()
        if each.ndim == 2 and ".edges." not in name
    )
    return sum(each.numel() for each in weights.values()), limit.Work(multiply_adds, 0, 0)


def compare(args: argparse.Namespace, folder: Path) -> None:
    sample, threads = (args.samples / SAMPLE).resolve(), args.threads
    with ProcessPoolExecutor(threads) as pool:
        smiles = list(sizes := library(args.samples, args.count, pool))
        some = smiles[:PARSED]
        shares = pool.map(parsing_seconds, (some[n::threads] for n in range(threads)))
        parsing = sum(shares) / threads * len(smiles) / len(some)
    pd.DataFrame({"smiles": smiles}).to_csv(folder / "many.csv", index=False)
    seconds, peak = ours(sample, folder, smiles)
    weights, work = arithmetic(folder / "zoo", len(smiles), atoms := sum(sizes.values()))
    products = work.least_seconds()

    def row(side: str, weights: int, took: float, peak: int) -> None:
        figures = f"{weights:,}", f"{took:.1f}", f"{took / seconds:.1f}×", f"{peak / 1e9:.2f}"
        harness.print_row([side, *figures])

    title = f"{len(smiles):,} molecules of {atoms / len(smiles):.0f} atoms, threads: {threads}"
    harness.print_header(title, "side", "weights", "seconds", "over the zoo's", "peak GB")
    row("zoo", weights, seconds, peak)
    for side, size in PEERS.items() if args.chemprop else ():
        row(side, *theirs(args.chemprop, size, sample, folder, smiles))
    print(
        f"\nThe zoo takes {seconds / (parsing + products):.1f}× the limit: {parsing:.1f} s of "
        f"RDKit's parsing and {products:.1f} s of products. {limit.describe()}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=Path, required=True, help=f"the folder of {SAMPLE}")
    parser.add_argument("--chemprop", type=Path, help="that command, in an environment of its own")
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(args.threads)
    torch.set_num_threads(args.threads)
    with tempfile.TemporaryDirectory() as folder:
        compare(args, Path(folder))


if __name__ == "__main__":
    main()
