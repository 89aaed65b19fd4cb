"""Scores on TUDataset and MoleculeNet, and against Chemprop on the same splits.

python benchmarks/many_graphs.py OUTPUT --tu DIR --molecules DIR [--chemprop PYTHON] [--sets ...]

Finished runs in OUTPUT are kept. Install Chemprop in an environment of its own. Both sides' times
are of training alone, as CPU seconds of one thread.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
import warnings
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import zoo

TOX21 = "NR-AR NR-AR-LBD NR-AhR NR-Aromatase NR-ER NR-ER-LBD NR-PPAR-gamma SR-ARE SR-ATAD5 SR-HSE"
TOX21 += " SR-MMP SR-p53"
#: File, target and metric.
MOLECULES = {
    "esol": ("ESOL_delaney-processed.csv", "measured log solubility in mols per litre", "rmse"),
    "lipophilicity": ("Lipophilicity.csv", "exp", "rmse"),
    "bbbp": ("BBBP.csv", "p_np", "auroc"),
    "tox21": ("tox21.csv", TOX21.split(), "auroc"),
}
FOLDS, REPEATS = 10, 3
# Runs Chemprop's own command line, and times its Trainer.fit.
TIMED_CHEMPROP = """
import sys, time, lightning.pytorch as pl
fit = pl.Trainer.fit
def timed(*args, **kwargs):
    started = time.process_time()
    fit(*args, **kwargs)
    print("fit seconds", time.process_time() - started)
pl.Trainer.fit = timed
from chemprop.cli.main import main
main()
"""


def unpacked(archives: Path, name: str, root: Path) -> Path:
    """`root`, with the data set's files where PyG's `TUDataset` looks for them."""
    with zipfile.ZipFile(archives / f"{name}.zip") as archive:
        (raw := root / name / "raw").mkdir(parents=True, exist_ok=True)
        for member in (each for each in archive.namelist() if each.endswith(".txt")):
            (raw / Path(member).name).write_bytes(archive.read(member))
    return root


def runs_of(name: str, args: argparse.Namespace) -> tuple[str, list[dict[str, Any]]]:
    """The metric, and each run's keywords."""
    if name in MOLECULES:
        file, target, metric = MOLECULES[name]
        data = {"file": args.molecules / file, "smiles": "smiles", "target": target}
        data["detailed_atoms"] = not args.plain
        if name == "bbbp":  # It has one split by scaffold, so only the seeds vary.
            varied = [{"split": "scaffold"}] * REPEATS
        else:
            varied = [{"split_index": index} for index in range(REPEATS)]
    else:
        name, metric = name.upper(), "acc"
        root = unpacked(args.tu, name, args.output / "tu")
        data = {"class_path": "PyGDataset", "name": "TUDataset", "split": "kfold"}
        data["args"] = {"name": name, "root": str(root)}
        varied = [{"split_index": index} for index in range(FOLDS)]
    data["group_repeats"] = False  # As in the published protocols.
    return metric, [{"data": data | each, "seed_everything": n} for n, each in enumerate(varied)]


def run_zoo(folder: Path, model: dict[str, Any], keywords: dict[str, Any]) -> dict[str, float]:
    from lightning.pytorch import Trainer

    if not (record := folder / "measured.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        fit, seconds = Trainer.fit, []

        def timed(*args: Any, **kwargs: Any) -> None:
            started = time.process_time()
            fit(*args, **kwargs)
            seconds.append(time.process_time() - started)

        Trainer.fit = timed  # type: ignore[method-assign]
        try:
            run = zoo.fit(model, **keywords, run_dir=folder, quiet=True)
        finally:
            Trainer.fit = fit  # type: ignore[method-assign]
        record.write_text(json.dumps(run.metrics | {"seconds": sum(seconds)}))
    return json.loads(record.read_text())


def run_chemprop(folder: Path, python: Path, keywords: dict[str, Any]) -> dict[str, float]:
    from datamodules import Molecules

    if not (record := folder / "measured.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        data = keywords["data"]
        table = pd.read_csv(data["file"])[["smiles", data["target"]]].set_axis(["s", "y"], axis=1)
        for name, rows in Molecules(**data).parts._asdict().items():
            table.loc[rows, "part"] = name
        table.to_csv(folder / "data.csv", index=False)
        flags = "train -i data.csv -o . -t regression -s s --target-columns y --splits-column part"
        flags += f" --pytorch-seed {keywords['seed_everything']}"
        done = subprocess.run(
            [python, "-c", TIMED_CHEMPROP, *flags.split()],
            cwd=folder,
            env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": ""},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(done.stderr[-2000:])
        predicted = pd.read_csv(folder / "model_0" / "test_predictions.csv")
        true = table[table.part == "test"]
        assert len(predicted) == len(true)
        error = float(((predicted.y.to_numpy() - true.y.to_numpy()) ** 2).mean() ** 0.5)
        seconds = float(done.stdout.partition("fit seconds")[2].split()[0])
        record.write_text(json.dumps({"test/rmse": error, "seconds": seconds}))
    return json.loads(record.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--tu", type=Path, help="the folder of NCI1.zip and PROTEINS.zip")
    parser.add_argument("--molecules", type=Path, help="the folder of MoleculeNet's CSV files")
    parser.add_argument("--chemprop", type=Path, help="the Python of Chemprop's environment")
    parser.add_argument("--models", nargs="*", default=["GIN", "Trees"])
    parser.add_argument("--sets", nargs="+", choices=[*MOLECULES, "nci1", "proteins"])
    parser.add_argument("--plain", action="store_true", help="no detailed atoms or fingerprints")
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    given = [*MOLECULES] * bool(args.molecules) + ["nci1", "proteins"] * bool(args.tu)
    for name in args.sets or given:
        metric, runs = runs_of(name, args)
        for model in args.models + ["Chemprop"] * bool(args.chemprop and metric == "rmse"):
            folders = [args.output.resolve() / f"{model}-{name}-{n}" for n in range(len(runs))]
            plain = {"fingerprints": False} if args.plain and model == "Trees" else {}
            chosen = {"class_path": model} | plain
            found = [
                run_chemprop(folder, args.chemprop, run)
                if model == "Chemprop"
                else run_zoo(folder, chosen, run)
                for folder, run in zip(folders, runs, strict=True)
            ]
            values = [each[f"test/{metric}"] for each in found]
            score = f"{statistics.mean(values):.3f} ± {statistics.stdev(values):.3f}"
            seconds = statistics.mean(each["seconds"] for each in found)
            print(f"{name}, {model}: test/{metric} {score}, {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
