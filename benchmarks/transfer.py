"""An ensemble of five on ESOL with its intervals, and fine-tuning on 50 of ESOL's labels.

python -m benchmarks.transfer OUTPUT --molecules DIR [--parts ensemble fine-tuning] [--seeds 5]

Finished runs in OUTPUT are kept. Seed n takes the random split n, as in `many_graphs.py`.
"""

import argparse
import contextlib
import io
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from rdkit import Chem

import zoo
from benchmarks.many_graphs import MOLECULES

TRAINING_LABELS, VALIDATION_LABELS = 40, 10


def table_of(name: str, folder: Path) -> pd.DataFrame:
    file, target, _ = MOLECULES[name]
    return pd.read_csv(folder / file)[["smiles", target]].set_axis(["smiles", name], axis=1)


def fitted(folder: Path, model: Any, data: dict[str, Any], **options: Any) -> zoo.Run:
    if not (folder / "result.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        zoo.fit(model, {"smiles": "smiles"} | data, run_dir=folder, quiet=True, **options)
    return zoo.Run(folder)


def show(name: str, values: list[float]) -> None:
    print(f"{name}: {np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}", flush=True)


def ensemble(output: Path, molecules: Path, seeds: int) -> None:
    file, target, _ = MOLECULES["esol"]
    true, scores, tested = table_of("esol", molecules)["esol"], [], []
    for seed in range(seeds):
        data = {"file": molecules / file, "target": target, "split_index": seed}
        data["group_repeats"] = False
        run = fitted(output / f"ensemble-{seed}", "GIN", data, ensemble=5, seed_everything=seed)
        with contextlib.redirect_stdout(io.StringIO()):
            alone = zoo.test(run.dir / "members" / "0")["test/rmse"]
            rows = zoo.predict(run).assign(true=true).query("split == 'test'")
        scores.append(run.metrics | {"alone": alone})
        quarter = pd.qcut(rows["upper"] - rows["lower"], 4, labels=False)
        tested.append(rows.assign(quarter=quarter))
    show("one GIN, test RMSE", [each["alone"] for each in scores])
    for name in ("test/rmse", "test/coverage", "test/interval_width"):
        show(f"five, {name}", [each[name] for each in scores])
    for number, rows in pd.concat(tested).groupby("quarter"):
        error = np.sqrt(np.mean((rows["prediction"] - rows["true"]) ** 2))
        covered = rows["true"].between(rows["lower"], rows["upper"]).mean()
        width = (rows["upper"] - rows["lower"]).mean()
        print(f"quarter {number + 1}: width {width:.2f}, RMSE {error:.3f}, coverage {covered:.3f}")
    strange = zoo.predict(run, {"file": pd.DataFrame({"smiles": ["CCO", "[U]"]})})
    print(strange[["smiles", "prediction", "lower", "upper", "std"]])


def fine_tuning(output: Path, molecules: Path, seeds: int) -> None:
    """From Lipophilicity, less the molecules that ESOL has too. All other rows are the test."""
    source, table = (table_of(name, molecules) for name in ("lipophilicity", "esol"))
    known = table["smiles"].map(Chem.CanonSmiles)
    source = source[~source["smiles"].map(Chem.CanonSmiles).isin(known)]
    table, short = table[~known.duplicated()], {"max_epochs": 30}
    data = {"file": source, "target": "lipophilicity"}
    earlier = fitted(output / "lipophilicity", "GIN", data, trainer=short)
    sizes = {"val_size": VALIDATION_LABELS}
    sizes["test_size"] = len(table) - TRAINING_LABELS - VALIDATION_LABELS
    ways: dict[str, dict[str, Any]] = {
        "afresh": {"model": "GIN"},
        "trees": {"model": "Trees"},
        "fine-tuned": {"model": None, "init_from": earlier},
        "frozen": {"model": None, "init_from": earlier, "freeze": True},
    }
    for name, way in ways.items():
        errors = []
        for seed in range(seeds):
            data = {"file": table, "target": "esol", "split_index": seed, **sizes}
            run = fitted(output / f"{name}-{seed}", data=data, seed_everything=seed, **way)
            errors.append(run.metrics["test/rmse"])
        show(f"50 labels, {name}, test RMSE", errors)


def main() -> None:
    parts = {"ensemble": ensemble, "fine-tuning": fine_tuning}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--molecules", type=Path, required=True, help="MoleculeNet's CSV files")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for name in args.parts:
        parts[name](args.output.resolve(), args.molecules, args.seeds)


if __name__ == "__main__":
    main()
