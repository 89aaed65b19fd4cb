"""Time and peak memory on a large made-up shop, against a tenth of it.

    python benchmarks/database.py [--question] [--transactions 10000000] [--repeats 1]

Each run is a fresh process that reads the CSV files, trains GraphSAGE for 200 steps, and scores
100,000 rows. With --question it asks who buys within 90 days, at six times, and fits and tests
Trees with its defaults. The time leaves out imports, and the memory includes them.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

MAX_GB, MAX_RATIO = 8, 13
MAX_QUESTION_GB, MAX_QUESTION_SECONDS = 12, 600
STEPS, SCORED = 200, 100_000
# The shop's 630 days hold six windows after a first one.
FIRST_DAY, DAYS = 18_000, 630
QUESTION = {"for_each": "customers", "target": "count(transactions) > 0", "within": "90d"}
SCHEMA = """tables:
  customers: {file: customers.csv, id: id}
  products: {file: products.csv, id: id}
  transactions:
    {file: transactions.csv, time: date, links: {customer: customers, product: products}}
"""


def write_tables(folder: Path, count: int) -> None:
    random, people, goods = np.random.default_rng(0), count // 10, count // 100
    age, price = random.integers(18, 80, people), random.lognormal(3, 1, goods).round(2)
    eagerness = random.gamma(1, size=people)
    buyer = random.choice(people, count, p=eagerness / eagerness.sum())
    bought, day = random.integers(goods, size=count), random.integers(DAYS, size=count)
    risk = np.log(price[bought]) - age[buyer] / 15 + random.logistic(size=count)
    tables = {
        "customers": {"id": np.arange(people), "age": age},
        "products": {"id": np.arange(goods), "price": price},
        "transactions": {
            "customer": buyer,
            "product": bought,
            "date": pa.array((FIRST_DAY + day).astype(np.int32), pa.date32()),
            "amount": random.lognormal(3, 1, count).round(2),
            "returned": (risk > 1).astype(np.int8),
        },
    }
    for name, columns in tables.items():
        pyarrow.csv.write_csv(pa.table(columns), folder / f"{name}.csv")
    (folder / "shop.yaml").write_text(SCHEMA)


def fit_and_score(folder: Path, question: bool) -> tuple[float, float, float]:
    """Seconds, peak gigabytes and test AUROC."""
    from zoo import fit

    warnings.simplefilter("ignore")
    os.environ["ZOO_DATA_DIR"] = tempfile.mkdtemp(dir=folder)  # Each run must read the files.
    data, trainer = {"schema": folder / "shop.yaml"}, {"default_root_dir": str(folder)}
    if question:
        data |= QUESTION
    else:
        data |= {"target": "transactions.returned", "val_size": 1000, "test_size": SCORED}
        trainer |= {"max_epochs": 1, "limit_train_batches": STEPS}
    start = time.perf_counter()
    run = fit("Trees" if question else "GraphSAGE", data, trainer=trainer, quiet=True)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    return time.perf_counter() - start, peak, run.metrics["test/auroc"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--question", action="store_true")
    parser.add_argument("--transactions", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()

    sizes = args.transactions // 10, args.transactions
    with (
        tempfile.TemporaryDirectory() as small,
        tempfile.TemporaryDirectory() as large,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        folders = Path(small), Path(large)
        for folder, size in zip(folders, sizes, strict=True):
            pool.submit(write_tables, folder, size).result()
        runs = [
            [pool.submit(fit_and_score, folder, args.question).result() for folder in folders]
            for _ in range(args.repeats)
        ]

    print("| transactions | seconds (median) | peak GB | test AUROC |\n|---|---|---|---|")
    medians = np.median(runs, axis=0)
    for size, (seconds, peak, auroc) in zip(sizes, medians, strict=True):
        print(f"| {size:,} | {seconds:.1f} | {peak:.2f} | {auroc:.3f} |")
    ratio = medians[1, 0] / medians[0, 0]
    most = MAX_QUESTION_GB if args.question else MAX_GB
    met = medians[1, 1] <= most and ratio <= MAX_RATIO
    met &= not args.question or medians[1, 0] <= MAX_QUESTION_SECONDS
    limit = f", {MAX_QUESTION_SECONDS} s" * args.question
    print(f"\nTen times the tables: {ratio:.1f}× the time.")
    print(f"Targets ({most} GB, {MAX_RATIO}×{limit}): {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
