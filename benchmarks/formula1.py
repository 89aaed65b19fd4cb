"""RelBench's two tasks on the drivers of Formula 1, with and without recent history.

python benchmarks/formula1.py OUTPUT --tables DIR [--seeds 5]

DIR holds the Ergast tables, and the label files driver_dnf.csv and driver_position.csv. Finished
runs in OUTPUT are kept.
"""

import argparse
import json
import statistics
import warnings
from itertools import product
from pathlib import Path
from typing import Any

import yaml

import zoo

METRICS = {"dnf": "auroc", "position": "mae"}
PROTOCOLS: dict[str, dict[str, Any]] = {"history": {}, "frozen": {"until": "2010-01-01"}}
MODELS = ("Trees", "GraphSAGE")
HELD_BACK = {"dropout": 0.3, "lr": 0.001, "weight_decay": 0.001}
SMOOTH = {"random_splits": True}
#: The data's and the model's settings where validation chose others than the defaults.
CHOSEN: dict[tuple[str, str, str], tuple[dict[str, Any], dict[str, Any]]] = {
    ("history", "dnf", "Trees"): ({"fanout": [32, 4], "windows": False}, SMOOTH),
    ("history", "position", "Trees"): ({}, SMOOTH),
    ("frozen", "dnf", "GraphSAGE"): ({"fanout": [48, 4]}, HELD_BACK),
    ("frozen", "position", "Trees"): ({"fanout": [48, 4]}, {}),
}


def schema(folder: Path, task: str) -> dict[str, Any]:
    def of_races(*others: str) -> dict[str, Any]:
        links = {f"{name}Id": f"{name}s" for name in ("race", *others)}
        return {"time": {"from": "raceId"}, "links": links}

    tables = {
        "drivers": {"id": "driverId", "ignore": ["url"]},
        "constructors": {"id": "constructorId", "ignore": ["url"]},
        "circuits": {"id": "circuitId", "ignore": ["url"]},
        "races": {"id": "raceId", "time": "date", "links": {"circuitId": "circuits"}},
        "results": {"id": "resultId", **of_races("driver", "constructor")},
        "qualifying": {"id": "qualifyId", **of_races("driver", "constructor")},
        "driver_standings": {"id": "driverStandingsId", **of_races("driver")},
        "constructor_standings": {"id": "constructorStandingsId", **of_races("constructor")},
        "constructor_results": {"id": "constructorResultsId", **of_races("constructor")},
        "labels": {"time": "date", "links": {"driverId": "drivers"}},
    }
    for name in ("driver_standings", "constructor_standings"):
        tables[name]["missing"] = ["\\N", "D", "E"]  # Disqualified and excluded have no position.
    for name, table in tables.items():
        stem = f"driver_{task}" if name == "labels" else name
        table["file"] = str(folder.resolve() / f"{stem}.csv")
    return {"missing": ["\\N"], "tables": tables}


def run(folder: Path, model: str, protocol: str, task: str, seed: int) -> dict[str, Any]:
    if not (folder / "result.json").exists():
        flags, settings = CHOSEN.get((protocol, task, model), ({}, {}))
        data = {"schema": folder.parent / f"{task}.yaml", "target": f"labels.{task}"}
        data |= {"split_column": "split", **flags, **PROTOCOLS[protocol]}
        zoo.fit(
            {"class_path": model, **settings},
            data,
            trainer={"max_epochs": 15} if model == "GraphSAGE" else None,
            seed_everything=seed,
            run_dir=folder,
            quiet=True,
        )
    return json.loads((folder / "result.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--tables", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=list(PROTOCOLS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    args.output.mkdir(parents=True, exist_ok=True)
    for protocol, (task, metric), model in product(args.protocols, METRICS.items(), args.models):
        (args.output / f"{task}.yaml").write_text(yaml.dump(schema(args.tables, task)))
        results = [
            run(args.output / f"{protocol}-{task}-{model}-{seed}", model, protocol, task, seed)
            for seed in range(args.seeds)
        ]
        values = [each["metrics"][f"test/{metric}"] for each in results]
        score = f"{statistics.mean(values):.3f} ± {statistics.stdev(values):.3f}"
        longest = max(each["seconds"] for each in results)
        line = f"{task}, {protocol}, {model}: test/{metric} {score}, at most {longest:.0f} s"
        print(line, flush=True)


if __name__ == "__main__":
    main()
