"""Small tables whose last few nodes arrive later."""

import numpy as np
import pandas as pd

import zoo

KNOWN, NEW = 150, 4


def tables(seed, prefix="n"):
    """Ids are shuffled, so that newcomers sort among the known. Some edges repeat or loop."""
    rng, count = np.random.default_rng(seed), KNOWN + NEW
    ids = np.array([f"{prefix}{number}" for number in rng.permutation(count)])
    nodes = pd.DataFrame(
        {
            "id": ids,
            "age": np.where(rng.random(count) < 0.1, np.nan, rng.normal(40, 9, count)),
            "plan": rng.choice(["basic", "plus", "pro"], count),
            "joined": (np.datetime64("2020-01-01") + rng.integers(900, size=count)).astype(str),
        }
    )
    nodes["y"] = np.where(nodes["age"].fillna(40) + rng.normal(0, 4, count) > 40, "yes", "no")
    nodes["amount"] = rng.normal(size=count) + (nodes["plan"] == "pro")
    ring = np.stack([np.arange(KNOWN), np.roll(np.arange(KNOWN), 1)])
    known = np.hstack([ring, rng.integers(KNOWN, size=(2, 70)), ring[::-1, :9], [[3], [3]]])
    joins = np.stack([KNOWN + np.arange(8) % (NEW - 1), rng.integers(KNOWN, size=8)])
    joins[:, ::2] = joins[::-1, ::2]
    # Two newcomers meet, one has a loop, and known nodes get a repeated and a further edge.
    more = np.hstack([joins, [[KNOWN, KNOWN, 1, 5], [KNOWN + 1, KNOWN, 0, 90]], joins[:, :1]])
    ends = np.hstack([known, more])
    edges = pd.DataFrame({"src": ids[ends[0]], "dst": ids[ends[1]]})
    edges["calls"] = rng.integers(1, 5, len(edges)).astype(float)
    edges["via"] = rng.choice(["phone", "mail"], len(edges))
    cut = known.shape[1]
    return nodes[:KNOWN], edges[:cut], nodes[KNOWN:].drop(columns=["y", "amount"]), edges[cut:]


def fitted(model, data, epochs=1, **settings):
    return zoo.fit(model=model, data=data, trainer={"max_epochs": epochs}, **settings)


def joined(*frames):
    return pd.concat(frames, ignore_index=True)


def assert_rows_of(batch, answer, ids):
    """`answer` has the batch's columns and types, and its rows of these ids in their order."""
    key = batch.columns[0]
    expected = batch.set_index(key).loc[list(ids)].reset_index()
    pd.testing.assert_frame_equal(answer, expected, atol=2e-6, rtol=2e-5)
