"""`zoo.Predictor` for lists, pairs and triples, against `zoo.predict` with the same additions."""

import numpy as np
import pandas as pd
import pytest

import zoo
from tests.predictor.support import assert_rows_of, fitted, joined, tables

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def views(seed):
    """Known views, and those of two new users and a known one, with a new item among them."""
    rng = np.random.default_rng(seed)
    drawn = {"user": rng.integers(30, size=400), "item": rng.zipf(1.3, 400) % 40}
    known = pd.DataFrame(drawn).map("{:02}x".format)
    known["day"] = (np.datetime64("2024-01-01") + rng.integers(200, size=400)).astype(str)
    more = {"user": ["05a", "05a", "05a", "zz", "07x"], "item": ["01x", "03x", "03b", "02x", "39x"]}
    return known, pd.DataFrame(more).assign(day="2024-08-01")


@pytest.mark.parametrize(
    "seed, model, time", [(0, "ItemKNN", "day"), (1, "EASE", None), (2, "LightGCN", None)]
)
def test_lists_equal_the_batchs(seed, model, time):
    known, more = views(seed)
    items = pd.DataFrame(
        {"item": [f"{n:02}x" for n in range(40)], "title": list(map(str, range(40)))}
    )
    new = {"edges": more, "destination_nodes": pd.DataFrame({"item": ["03b"], "title": "New"})}
    data = {"edges": known, "destination_nodes": items}
    options = {"source_column": "user", "destination_column": "item", "ignore": "title"}
    run = fitted(model, data | options | {"time_column": time})
    predictor, ids = zoo.Predictor(run), ["07x", "02x"]
    changed = {name: joined(data[name], new[name]) for name in data}
    before, after = (zoo.predict(run, each, top_k=40) for each in (None, changed))
    assert "New" in after["name"].tolist() and "pass over all" in predictor.notes[0]
    assert_rows_of(after, predictor.top_k(k=40, **new), ["05a", "zz"])
    assert_rows_of(after, predictor.top_k([*ids, "zz"], 40, **new), [*ids, "zz"])
    assert_rows_of(before, predictor.top_k(ids, 40), ids)
    assert_rows_of(before[before["rank"] <= 10], predictor.predict(ids), ids)
    pairs = more[["user", "item"]]
    expected = zoo.predict(run, changed, pairs=pairs)
    pd.testing.assert_frame_equal(predictor.predict(pairs=pairs, **new), expected, atol=1e-6)
    example = predictor.inputs()
    assert len(predictor.predict(pairs=example.pop("pairs"))) == 1
    assert len(predictor.top_k(k=2, **example | {"ids": None})) == 2
    if time:
        assert predictor.date == known["day"].max()
        with pytest.raises(zoo.UsageError, match="Write 'day' as in training"):
            predictor.top_k(**new | {"edges": more.assign(day=3)})
    with pytest.raises(zoo.UsageError, match="no source '39x'"):
        predictor.top_k(["39x"])


@pytest.mark.parametrize("decoder, time", [("dot", None), ("ncn", None), ("dot", "day")])
def test_pairs_equal_the_batchs(decoder, time):
    nodes, edges, new_nodes, new_edges = tables(0)
    columns = ["src", "dst", "day"][: 2 + bool(time)]
    edges, new_edges = (each.assign(day=each.index // 2)[columns] for each in (edges, new_edges))
    nodes = nodes[new_nodes.columns]
    model = {"class_path": "GCN", "layers": 2, "link_decoder": decoder}
    run = fitted(model, {"nodes": nodes, "edges": edges, "task": "link", "time_column": time})
    predictor, new = zoo.Predictor(run), {"nodes": new_nodes, "edges": new_edges}
    changed = {"nodes": joined(nodes, new_nodes), "edges": joined(edges, new["edges"])}
    for pairs, data, request in ((edges[:9], None, {}), (new["edges"], changed, new)):
        expected = zoo.predict(run, data, pairs=(pairs := pairs[["src", "dst"]]))
        answer = predictor.predict(pairs=pairs.to_numpy().tolist(), **request)
        pd.testing.assert_frame_equal(answer, expected, atol=1e-5)
    ids = new_nodes["id"][:2]
    assert_rows_of(zoo.predict(run, changed, top_k=3), predictor.top_k(ids, 3, **new), ids)


def test_triples_are_completed():
    rng = np.random.default_rng(0)
    heads, tails = (np.char.add("e", each.astype(str)) for each in rng.integers(20, size=(2, 200)))
    facts = pd.DataFrame({"head": heads, "relation": rng.choice(["a", "b"], 200), "tail": tails})
    run = fitted("DistMult", {"class_path": "Triples", "train": facts})
    predictor, queries = zoo.Predictor(run), facts[:3].copy()
    queries.loc[0, "head"] = queries.loc[1, "tail"] = None
    expected = zoo.predict(run, pairs=queries, top_k=4)
    pd.testing.assert_frame_equal(predictor.top_k(pairs=queries, k=4), expected)
    assert len(predictor.predict(**predictor.inputs())) == 10
    with pytest.raises(zoo.UsageError, match="completes triples"):
        predictor.predict(["e1"])
