"""Writes store.db, a made-up shop whose customers buy at their own pace until they leave."""

import sqlite3
from contextlib import closing

import numpy as np

PEOPLE, DAYS, FIRST_DAY = 800, 730, np.datetime64("2023-01-01")
TABLES = """
CREATE TABLE customers (customer_id INTEGER PRIMARY KEY, joined DATE, region TEXT);
CREATE TABLE invoices (
    invoice_id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers, date DATE, total REAL
);
"""

random = np.random.default_rng(0)
customers, invoices = [], []
for customer in range(1, PEOPLE + 1):
    joined, region = random.integers(DAYS - 60), random.choice(["north", "south", "west"])
    left = min(DAYS, joined + 2 + int(random.exponential(400)))
    count, usual = random.poisson(random.gamma(2, 0.012) * (left - joined)), random.normal(3.5, 0.5)
    customers.append((customer, str(FIRST_DAY + joined), region))
    for day in random.integers(joined + 1, left, count):
        invoices.append((str(FIRST_DAY + day), customer, round(random.lognormal(usual, 0.4), 2)))

with closing(sqlite3.connect("store.db")) as store, store:
    store.executescript(TABLES)
    store.executemany("INSERT INTO customers VALUES (?, ?, ?)", customers)
    store.executemany(
        "INSERT INTO invoices (date, customer_id, total) VALUES (?, ?, ?)", sorted(invoices)
    )
