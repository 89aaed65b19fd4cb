"""Questions to two shops: CDNOW's scores beside a simple rule, and both shops' labels beside SQL.

python benchmarks/questions.py OUTPUT --cdnow CDNOW_master.txt.gz --sakila sakila.db
    [--postgres URL] [--seeds 5]

Sakila's tables are copied into the PostgreSQL database, which must be empty. Finished runs in
OUTPUT are kept.
"""

import argparse
import json
import sqlite3
import statistics
import warnings
from contextlib import closing
from itertools import product
from pathlib import Path

import pandas as pd
import sqlalchemy
from sklearn.metrics import r2_score, roc_auc_score

import zoo
from datamodules import Database
from zoo.outputs.examples import write_examples

CDNOW = {"for_each": "customer_id", "within": "90d"}
CDNOW |= {"val_from": "1998-01-01", "test_from": "1998-04-01"}
#: The target, and the same in SQLite.
TARGETS = {
    "buys": ("count(purchases) > 0", "count(*) > 0"),
    "spending": ("sum(purchases.dollar_value)", "total(dollar_value)"),
}
SAKILA = {"for_each": "customer", "target": "sum(payment.amount)", "within": "14d"}
SAKILA |= {"val_from": "2005-07-26", "test_from": "2005-08-09"}
SAKILA_TABLES: dict[str, dict[str, object]] = {
    "customer": {"id": "customer_id", "features": ["store_id"]},
    "rental": {"id": "rental_id", "time": "rental_date", "features": ["staff_id"]},
    "payment": {"id": "payment_id", "time": "payment_date", "features": ["amount"]},
}


def checked_examples(data: Database, output: Path, events: pd.DataFrame, sql: str) -> pd.DataFrame:
    """With the label of the window before, as `last`. `events` has a `customer_id` and a `date`."""
    write_examples(data, output)
    found, days = pd.read_csv(output), str(data.within).removesuffix("d")
    with closing(sqlite3.connect(":memory:")) as connection:
        events.to_sql("events", connection)
        found.to_sql("examples", connection)
        connection.execute("CREATE INDEX of_customer ON events (customer_id)")
        own = f"SELECT {sql} FROM events WHERE customer_id = e.customer_id"
        by_hand = pd.read_sql(
            f"""SELECT ({own} AND date >= time AND date < date(time, '+{days} days')) AS label,
                ({own} AND date < time AND date >= date(time, '-{days} days')) AS last
            FROM examples e ORDER BY "index" """,
            connection,
        )
    pd.testing.assert_series_equal(found.label.astype(float), by_hand.label.astype(float))
    print(f"{data.target}: all {len(found):,} labels equal SQLite's")
    return found.assign(last=by_hand["last"])


def scores(task: str, labels: pd.Series, predicted: pd.Series) -> dict[str, float]:
    if task == "buys":
        return {"AUROC": roc_auc_score(labels, predicted)}
    return {"R²": r2_score(labels, predicted), "predicted ÷ real": predicted.sum() / labels.sum()}


def cdnow(file: Path, output: Path, models: list[str], seeds: int) -> None:
    purchases = pd.read_csv(file, sep=r"\s+", parse_dates=["date"], date_format="%Y%m%d")
    purchases.to_csv(source := output / "purchases.csv", index=False)
    for task, (target, sql) in TARGETS.items():
        flags = CDNOW | {"schema": source, "target": target}
        examples = checked_examples(Database(**flags), output / f"{task}.csv", purchases, sql)
        test = examples[examples.split == "test"].set_index("customer_id")
        print(task, "the same as the last window", scores(task, test.label, test["last"]))
        found: dict[tuple[str, str], list[float]] = {}
        for model, seed in product(models, range(seeds)):
            if not ((folder := output / f"{task}-{model}-{seed}") / "result.json").exists():
                zoo.fit(model, flags, seed_everything=seed, run_dir=folder, quiet=True)
            table = zoo.predict(folder, at=CDNOW["test_from"])
            table = table.set_index(table.customer_id.astype(int)).loc[test.index]
            predicted = table["prob_true" if task == "buys" else "prediction"]
            result = json.loads((folder / "result.json").read_text())
            chosen_by = "val/auroc" if task == "buys" else "val/r2"
            measured = scores(task, test.label, predicted) | {"seconds": result["seconds"]}
            for name, value in (measured | {chosen_by: result["metrics"][chosen_by]}).items():
                found.setdefault((model, name), []).append(value)
        for (model, name), values in found.items():
            spread = statistics.stdev(values) if seeds > 1 else 0
            print(f"{task}, {model}, {name}: {statistics.mean(values):.4f} ± {spread:.4f}")


def sakila(file: Path, output: Path, postgres: str | None) -> None:
    with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as connection:
        frames = {name: pd.read_sql(f"SELECT * FROM {name}", connection) for name in SAKILA_TABLES}
    schemas = {"CSV": sakila_schema(output), "SQLite": sakila_schema(None) | {"url": str(file)}}
    for name, frame in frames.items():
        frame.to_csv(output / f"{name}.csv", index=False)
        if postgres:
            typed = {column: pd.to_datetime(frame[column]) for column in frame.filter(like="date")}
            url = sqlalchemy.make_url(postgres).set(drivername="postgresql+psycopg")
            frame.assign(**typed).to_sql(name, sqlalchemy.create_engine(url), index=False)
            schemas["PostgreSQL"] = sakila_schema(None) | {"url": postgres}
    events = frames["payment"].rename(columns={"payment_date": "date"})
    data, predictions = Database(schemas["SQLite"], **SAKILA), []
    checked_examples(data, output / "sakila.csv", events, "total(amount)")
    for source, schema in schemas.items():
        run = zoo.fit("Trees", SAKILA | {"schema": schema}, run_dir=output / source, quiet=True)
        predictions.append(zoo.predict(run, at=SAKILA["test_from"]))
        pd.testing.assert_frame_equal(predictions[0], predictions[-1], check_exact=True)
        print(f"Sakila from {source}: test/mae {run.metrics['test/mae']:.6f}, the same predictions")


def sakila_schema(folder: Path | None) -> dict[str, object]:
    """Its tables are the files in `folder`, or else a database's."""
    tables = {}
    for name, entry in SAKILA_TABLES.items():
        source = {"file": str(folder.resolve() / f"{name}.csv")} if folder else {"table": name}
        links = {"links": {"customer_id": "customer"}} if "time" in entry else {}
        tables[name] = entry | source | links
    return {"tables": tables}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--cdnow", type=Path)
    parser.add_argument("--sakila", type=Path)
    parser.add_argument("--postgres")
    parser.add_argument("--models", nargs="+", default=["Trees"])
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    args.output.mkdir(parents=True, exist_ok=True)
    if args.cdnow:
        cdnow(args.cdnow, args.output, args.models, args.seeds)
    if args.sakila:
        sakila(args.sakila, args.output, args.postgres)


if __name__ == "__main__":
    main()
