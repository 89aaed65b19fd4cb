"""RelBench's two tasks on the drivers of Formula 1, with and without recent history.

python benchmarks/formula1.py OUTPUT --tables DIR [--seeds 5]

DIR holds the Ergast tables, and the label files driver_dnf.csv and driver_position.csv. Finished
runs in OUTPUT are kept.
"""

import argparse
import json
import statistics
import warnings
from pathlib import Path
from typing import Any

import yaml

import zoo

METRICS = {"dnf": "auroc", "position": "mae"}
#: For each protocol, its data flags and each task's model.
PROTOCOLS: dict[str, tuple[dict[str, Any], dict[str, str]]] = {
    "history": ({}, {"dnf": "Trees", "position": "Trees"}),
    "frozen": ({"until": "2010-01-01"}, {"dnf": "GraphSAGE", "position": "GraphSAGE"}),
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
    for name, table in tables.items():
        table["file"] = str(folder.resolve() / f"{f'driver_{task}' if name == 'labels' else name}.csv")
    return {"missing": ["\\N"], "tables": tables}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--tables", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=list(PROTOCOLS))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    args.output.mkdir(parents=True, exist_ok=True)
    for protocol in args.protocols:
        flags, models = PROTOCOLS[protocol]
        for task, metric in METRICS.items():
            (file := args.output / f"{task}.yaml").write_text(yaml.dump(schema(args.tables, task)))
            data = {"schema": file, "target": f"labels.{task}", "split_column": "split", **flags}
            results = []
            for seed in range(args.seeds):
                folder = args.output / f"{protocol}-{task}-{seed}"
                if not (folder / "result.json").exists():
                    zoo.fit(models[task], data, seed_everything=seed, run_dir=folder, quiet=True)
                results.append(json.loads((folder / "result.json").read_text()))
            values = [each["metrics"][f"test/{metric}"] for each in results]
            print(
                f"{task}, {protocol}, {models[task]}: test/{metric} {statistics.mean(values):.3f} "
                f"± {statistics.stdev(values):.3f}, at most {max(r['seconds'] for r in results):.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
