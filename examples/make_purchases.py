"""Writes a made-up shop with tastes, seasons and repeats.

    python examples/make_purchases.py FOLDER [CUSTOMERS [SEED]]

A customer likes two kinds of product and a price level, and their region favours some kinds.
A product has a launch, may fade, and may sell in one season. Some products are bought again.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

KINDS = ["tea", "jam", "pen", "mug", "seed", "tool", "soap", "rug", "card", "toy", "lamp", "hat"]
STYLES = ["plain", "floral", "striped", "rustic", "modern", "retro"]
REGIONS = ["north", "east", "south", "west"]
DAYS = 730


def shop(customers: int = 2000, seed: int = 0) -> dict[str, pd.DataFrame]:
    rng, count = np.random.default_rng(seed), max(60, customers // 2)
    kind, style = rng.integers(len(KINDS), size=count), rng.integers(len(STYLES), size=count)
    price, appeal = rng.normal(size=(2, count))
    launch = rng.integers(-DAYS, DAYS, size=count)
    life, peak = rng.lognormal(6.3, 0.7, count), rng.integers(365, size=count)
    seasonal, used_up = 2.0 * (rng.random(count) < 0.4), rng.beta(0.7, 1.5, count)
    day = np.arange(DAYS)[:, None]
    demand = appeal - (day - launch) / life + seasonal * np.cos(2 * np.pi * (day - peak) / 365)
    demand = np.exp(demand) * (day >= launch)

    region, budget = rng.integers(len(REGIONS), size=customers), rng.normal(size=customers)
    favoured, rows = rng.dirichlet(np.ones(len(KINDS)), len(REGIONS)), []
    for customer in range(customers):
        liked = rng.choice(len(KINDS), 2, p=favoured[region[customer]])
        taste = 2.5 * np.isin(kind, liked) + 1.5 * (style == rng.integers(len(STYLES)))
        taste, had = np.exp(taste + 0.6 * budget[customer] * price), np.zeros(count)
        joins = max(0, rng.integers(-DAYS // 2, DAYS))
        visits = 1 + rng.poisson(rng.lognormal(2, 0.7) * (DAYS - joins) / DAYS)
        for today in np.sort(rng.integers(joins, DAYS, size=visits)):
            fresh, again = demand[today] * taste, had * used_up * demand[today] ** 0.5
            chances = fresh / fresh.sum() + 0.8 * again / (again.sum() + 1)
            basket = np.unique(rng.choice(count, 1 + rng.poisson(4), p=chances / chances.sum()))
            rows += [(customer + 1, product + 1, today) for product in basket]
            had *= 0.9
            had[basket] += 1

    purchases = pd.DataFrame(rows, columns=["customer_id", "product_id", "date"])
    purchases["date"] = np.datetime64("2024-01-01") + purchases.date.to_numpy()
    names = [f"{STYLES[style[n]]} {KINDS[kind[n]]} {n + 1}" for n in range(count)]
    products = {"name": names, "kind": np.take(KINDS, kind), "price": np.exp(2 + price / 2)}
    return {
        "purchases": purchases.sort_values("date", kind="stable"),
        "customers": pd.DataFrame(
            {"customer_id": np.arange(1, customers + 1), "region": np.take(REGIONS, region)}
        ),
        "products": pd.DataFrame({"product_id": np.arange(1, count + 1), **products}).round(2),
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in shop(*map(int, sys.argv[2:])).items():
        table.to_csv(folder / f"{name}.csv", index=False)
