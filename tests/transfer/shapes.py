"""Tiny data of every shape, with an amount `y` and a class `kind` to predict."""

import numpy as np
import pandas as pd

SHORT = {"trainer": {"max_epochs": 2}, "quiet": True}


def network(target="y", count=100):
    """A greater `count` begins with the same nodes."""
    x, other, noise = np.random.default_rng(0).normal(size=(count, 3)).T
    ids = np.arange(count)
    nodes = pd.DataFrame({"id": ids, "x": x, "other": other, "y": 9 + x + noise / 3})
    nodes["kind"] = np.where(x + noise > 0, "a", "b")
    edges = pd.DataFrame({"src": ids[1:], "dst": ids[:-1] // 2})
    return {"edges": edges, "nodes": nodes, "target": target, "features": ["x", "other"]}


def molecules(target="y", count=100):
    n = np.arange(count)
    smiles = [f"{'C' * (1 + i % 8)}{'ON'[i // 8 % 2]}{'C' * (i // 16)}" for i in n]
    y = n % 8 + np.random.default_rng(0).normal(size=count)
    table = pd.DataFrame({"smiles": smiles, "y": y, "kind": np.where(y > 4, "a", "b")})
    return {"class_path": "Molecules", "file": table, "target": target}


def question(target="y", count=100):
    """`count` lengthens the history."""
    rng = np.random.default_rng(0)
    day, customer = np.nonzero(rng.random((400, 30)) < rng.gamma(1, 0.08, 30))
    date = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    orders = pd.DataFrame({"customer": customer, "date": date, "amount": 1 + day % 7})
    tables = {"orders": {"file": orders[day < 1.5 * count], "time": "date"}}
    asked = {"y": "sum(orders.amount)", "kind": "count(orders) > 0"}[target]
    return {"schema": {"tables": tables}, "for_each": "customer", "target": asked, "within": "20d"}


SHAPES = [network, molecules, question]
