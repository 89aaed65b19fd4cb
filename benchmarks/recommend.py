"""Recommendations at scale, through the real commands, and ItemKNN beside `implicit`.

    python benchmarks/recommend.py [--events 10000000] [--model ItemKNN] [--only zoo|peer]

There is a user for every 20 events and an item for every 500. The commands must finish within
10 minutes and 12 GB. The comparison needs `pip install implicit`.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import torch
from harness import interleaved, print_header, print_row, run_zoo
from scipy.sparse import csr_matrix

from datamodules.core.histories import Histories, Round
from zoo.models import ItemKNN
from zoo.outputs.ranks import best_items

GROUPS, NEIGHBOURS, LISTED_SHARE = 50, 100, 0.1


def events(count: int, seed: int = 0) -> pd.DataFrame:
    """Users and items have long tails, and most of a user's items are from one group."""
    rng, users, items = np.random.default_rng(seed), count // 20, max(count // 500, 10 * GROUPS)
    activity = rng.lognormal(0, 0.8, users)
    further = rng.choice(users, count - users, p=activity / activity.sum())
    user = np.append(np.arange(users), further)
    group = np.where(rng.random(count) < 0.7, user % GROUPS, rng.integers(GROUPS, size=count))
    item = group + GROUPS * (items // GROUPS * rng.random(count) ** 3).astype(int)
    date = np.datetime64("2024-01-01") + rng.integers(365, size=count)
    return pd.DataFrame({"user": user, "item": item, "date": date})


def commands(table: pd.DataFrame, model: str) -> None:
    print_header(f"{model}, {len(table):,} events", "command", "seconds", "peak GB", "outcome")
    with tempfile.TemporaryDirectory() as name:
        edges, run, lists = (Path(name, each) for each in ("events.parquet", "run", "top.parquet"))
        table.to_parquet(edges)
        data = ("--data", "TableGraph", "--data.edges", edges, "--data.bipartite", "true")
        data += ("--data.time_column", "date")
        seconds, peak = run_zoo("fit", "--model", model, *data, "--run_dir", run)
        metrics = json.loads((run / "result.json").read_text())["metrics"]
        own, popular = (metrics[f"test/{prefix}recall@10"] for prefix in ("", "popularity_"))
        outcome = f"recall@10 {own:.3f}, against popularity's {popular:.3f}"
        print_row(["zoo fit", f"{seconds:.0f}", f"{peak / 1e9:.1f}", outcome])
        seconds, peak = run_zoo("predict", "--ckpt_path", run, "--top_k", 10, "--output", lists)
        outcome = f"{pq.read_metadata(lists).num_rows:,} rows for {table.user.nunique():,} users"
        print_row(["zoo predict", f"{seconds:.0f}", f"{peak / 1e9:.1f}", outcome])


def beside_implicit(table: pd.DataFrame) -> None:
    """Both start from a matrix of their own kind, and use as many threads as torch does."""
    from implicit.nearest_neighbours import CosineRecommender

    pairs = table[["user", "item"]].drop_duplicates().to_numpy().T
    shape = tuple(pairs.max(axis=1) + 1)
    matrix, past = csr_matrix((np.ones(pairs.shape[1]), pairs), shape), Histories.of(pairs, shape)
    users = np.arange(int(LISTED_SHARE * shape[0]))
    settings = {"neighbours": NEIGHBOURS, "shrink": 0, "own": 0}
    settings |= {"half_life": np.inf, "trend": np.inf}
    # It counts each item among its own neighbours.
    peer, made = CosineRecommender(NEIGHBOURS + 1, torch.get_num_threads()), {}

    def fit() -> None:
        made["round"] = Round(past.take(past.users), past.users)
        made["scorer"] = ItemKNN.scorer(made["round"], settings)

    def own_lists() -> None:
        made["own"] = best_items(made["scorer"], made["round"], past.take(users), 10)[1]

    def peers_lists() -> None:
        made["peer"] = peer.recommend(users, matrix[users], N=10)[0]

    steps = {
        "fit": (fit, lambda: peer.fit(matrix, show_progress=False)),
        f"list 10 items for {len(users):,} users": (own_lists, peers_lists),
    }
    print_header(f"{NEIGHBOURS} neighbours, seconds", "step", "ItemKNN", "implicit", "ratio")
    for step, sides in steps.items():
        own, other = interleaved(dict(enumerate(sides)), 0, rounds=3).values()
        print_row([step, f"{own:.2f}", f"{other:.2f}", f"{other / own:.1f}×"])
    shared = (made["own"][:, :, None] == made["peer"][:, None, :]).any(axis=2).mean()
    print(f"\nThe two lists share {shared:.1%} of their items.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--model", default="ItemKNN")
    parser.add_argument("--only", choices=["zoo", "peer"])
    arguments = parser.parse_args()
    made_up = events(arguments.events)
    if arguments.only != "peer":
        commands(made_up, arguments.model)
    if arguments.only != "zoo":
        beside_implicit(made_up)
