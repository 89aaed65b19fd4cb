"""Writes the made-up shop: python examples/shop/make.py [FOLDER [ORDERS]]

Whether an order is returned depends on the product's kind, and on how fussy the customer is,
which shows in their reviews. An order's own columns say little about it.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd


def shop(orders: int = 2000, seed: int = 0) -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(seed)
    customers, products = orders // 10, max(20, orders // 100)
    kind = rng.integers(4, size=products)
    fussy = rng.normal(size=customers)
    buyer, product = rng.integers(customers, size=orders), rng.integers(products, size=orders)
    day = np.datetime64("2024-01-01") + np.sort(rng.integers(730, size=orders))
    risk = 1.5 * fussy[buyer] + 1.5 * (kind[product] == 0) - 1.5 + rng.logistic(size=orders)
    rated = np.flatnonzero(rng.random(orders) < 0.5)
    stars = 3.5 - 1.2 * fussy[buyer[rated]] + 0.6 * rng.normal(size=len(rated))
    tables = {
        "customers": {
            "customer_id": np.arange(1, customers + 1),
            "age": rng.integers(18, 80, size=customers),
        },
        "products": {
            "product_id": np.arange(1, products + 1),
            "kind": np.array(["shoes", "books", "toys", "tools"])[kind],
            "price": rng.lognormal(3, 0.8, size=products).round(2),
        },
        "orders": {
            "order_id": np.arange(1, orders + 1),
            "customer_id": buyer + 1,
            "product_id": product + 1,
            "date": day,
            "quantity": rng.integers(1, 4, size=orders),
            "returned": np.where(risk > 0, "yes", "no"),
        },
        "reviews": {
            "customer_id": buyer[rated] + 1,
            "date": day[rated] + rng.integers(3, 20, size=len(rated)),
            "stars": stars.round().clip(1, 5).astype(int),
        },
    }
    return {name: pd.DataFrame(columns) for name, columns in tables.items()}


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    for name, table in shop(*map(int, sys.argv[2:])).items():
        table.to_csv(folder / f"{name}.csv", index=False)
