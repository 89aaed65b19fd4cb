"""Popular, ItemKNN, EASE and Reranker against dense formulas, and lists in time."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import ndcg_score
from sklearn.metrics.pairwise import cosine_similarity

import zoo
from datamodules import Database, TableGraph, UsageError
from datamodules.core.histories import Histories, Round
from zoo.models import EASE, ItemKNN, Popular, ease, reranker
from zoo.outputs import ranks
from zoo.tasks.list_metrics import choose, measure

SHOP = runpy.run_path(str(Path(__file__).parents[2] / "examples/make_purchases.py"))["shop"](200)
BOUGHT = SHOP["purchases"].assign(date=lambda rows: rows.date.dt.strftime("%Y-%m-%d"))
PLAIN = {"trend": np.inf, "half_life": np.inf, "own": 0}


def shop(purchases=BOUGHT, **options):
    return TableGraph(purchases, bipartite=True, time_column="date", **options)


def drawn(shape, seed=0):
    """A dense matrix of who took what, and its round."""
    taken = np.random.default_rng(seed).random(shape) < 0.3
    taken[:, 0], taken[1] = False, False
    past = Histories.of(np.stack(taken.nonzero()), shape)
    return taken.astype(float), Round(past, past.users)


@pytest.mark.parametrize("damping", [0, 0.25])
@pytest.mark.parametrize("shape", [(40, 15), (15, 60)], ids=["by items", "by users"])
def test_ease_is_the_dense_formula(shape, damping, monkeypatch):
    monkeypatch.setattr(ease, "_ROWS_AT_ONCE", 4)
    x, moment = drawn(shape)
    scaled = x * x.sum(0).clip(1) ** -damping
    scaled *= (x.sum() / (scaled**2).sum()) ** 0.5
    inverse = np.linalg.inv(scaled.T @ scaled + 3 * np.eye(shape[1]))
    expected = scaled @ (np.eye(shape[1]) - inverse / inverse.diagonal())
    expected[~x.any(axis=1)] = x.sum(0)
    found = EASE.scorer(moment, PLAIN | {"l2": 3, "damping": damping})(moment.past)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_item_knn_sums_each_items_nearest_cosines():
    x, moment = drawn((300, 12))
    cosines = cosine_similarity(x.T) * (1 - np.eye(12))
    cosines[cosines < np.sort(cosines)[:, -4:-3]] = 0
    found = ItemKNN.scorer(moment, PLAIN | {"neighbours": 4, "shrink": 0})(moment.past)
    has_history = x.any(axis=1)
    np.testing.assert_allclose(found[has_history], (x @ cosines)[has_history], atol=1e-5)
    np.testing.assert_array_equal(found[1], x.sum(0))


@pytest.mark.parametrize("seed", range(3))
def test_metrics_are_those_of_sorted_lists(seed, monkeypatch):
    monkeypatch.setattr(ranks, "CHUNK_SCORES", 1000)
    (x, moment), rng = drawn((30, 200), seed), np.random.default_rng(seed + 9)
    scores = rng.integers(50, size=x.shape).astype(np.float32)
    wanted = (rng.random(x.shape) < rng.random((30, 1)) * scores / 100) & (x == 0)
    moment.wanted, moment.users = csr_array(wanted), np.flatnonzero(wanted.any(axis=1))
    lists = np.argsort(np.where(x > 0, np.inf, -scores), kind="stable")[moment.users]
    hits = np.take_along_axis(wanted[moment.users], lists, 1)
    precisions = (hits * hits.cumsum(1) / np.arange(1, 201))[:, :10]
    recalls, known = hits[:, :10].sum(1) / hits.sum(1), np.arange(30) < 20
    expected = {
        "recall@10": recalls.mean(),
        "ndcg@10": ndcg_score(hits, np.tile(-np.arange(200), (len(hits), 1)), k=10),
        "map@10": (precisions.sum(1) / hits.sum(1).clip(max=10)).mean(),
        "mrr": (1 / (hits.argmax(1) + 1)).mean(),
        "coverage@10": len(np.unique(lists[:, :10])) / 200,
        "known_recall@10": recalls[known[moment.users]].mean(),
        "newcomer_recall@10": recalls[~known[moment.users]].mean(),
    }
    found = measure(lambda _: lambda some: scores[some.users], [moment], "test", known)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_settings_are_those_that_validation_prefers():
    rounds = EASE().attach(shop()).rounds("val")
    grids = {"trend": [np.inf], "own": [0], "half_life": [np.inf], "l2": [1e-2, 0.1, 1, 10, 100]}
    settings, score = choose(EASE.scorer, grids, rounds, ["l2"])
    each = [choose(EASE.scorer, grids | {"l2": [l2]}, rounds)[1] for l2 in grids["l2"]]
    assert score == max(each) > min(each) and settings["l2"] == grids["l2"][np.argmax(each)]


@pytest.mark.parametrize("repeats", [False, True])
def test_a_round_knows_all_before_it_and_nothing_later(repeats):
    data = Popular().attach(shop(repeats=repeats))
    ids = data.dataset.rows.own_ids.to_numpy(zero_copy_only=False).astype(int)
    days = pd.to_datetime(BOUGHT.date).to_numpy().astype("datetime64[D]").astype(int)

    def named(matrix):
        users, items = matrix.nonzero()
        return set(zip(ids[users], ids[items + data.graph.num_sources], strict=True))

    def between(start, end):
        rows = BOUGHT[(days >= start) & (days < end)]
        return set(zip(rows.customer_id, rows.product_id, strict=True))

    rounds = [each for stage in ("train", "val", "test") for each in data.rounds(stage)]
    assert len(rounds) == 8
    for moment, end in zip(rounds, [*(each.now for each in rounds[1:]), np.inf], strict=True):
        before, after = between(0, moment.now), between(moment.now, end)
        assert named(moment.past.taken) == before and moment.past.ages.min() > 0
        assert named(moment.wanted) == (after if repeats else after - before)
    assert len(data.rounds("predict")[0].past.items) == len(BOUGHT)


def test_popular_counts_recent_users_and_is_the_baseline(cli):
    BOUGHT.to_csv("bought.csv", index=False)
    data = ("--data", "TableGraph", "--data.edges", "bought.csv", "--data.bipartite", "true")
    data += ("--data.time_column", "date")
    assert "half-life of" in cli("fit", "--model", "Popular", *data, "--run_dir", "chosen").stdout
    result = zoo.Run("chosen").result
    metrics, (rule,) = result["metrics"], result["baselines"].values()
    assert metrics["test/ndcg@10"] == metrics["test/popularity_ndcg@10"]
    assert metrics["test/ndcg@10"] == pytest.approx(rule["test/ndcg@10"])
    assert result["scored"]["newcomers"]["test"] > 0 < metrics["test/newcomer_recall@10"]

    cli("fit", "--model", "Popular", "--model.half_life", 7, *data, "--run_dir", "week")
    latest = pd.to_datetime(BOUGHT.groupby(["product_id", "customer_id"]).date.max())
    counts = (0.5 ** ((latest.max() - latest).dt.days / 7)).groupby("product_id").sum()
    lists = zoo.predict("week", top_k=3).astype({"source": int, "target": int})
    best = counts.drop(BOUGHT.product_id[BOUGHT.customer_id == 1]).nlargest(3)
    assert lists.target[lists.source == 1].tolist() == best.index.tolist()
    np.testing.assert_allclose(lists.score[lists.source == 1], best, rtol=1e-5)
    assert "no vectors" in cli("embed", "--ckpt_path", "week", "--output", "e.csv", expect=2).stderr


def test_reranker_beats_its_parts_and_offers_repeats(cli):
    for name, table in SHOP.items():
        table.to_csv(f"{name}.csv", index=False)
    data = ("--data", "TableGraph", "--data.edges", "purchases.csv", "--data.time_column", "date")
    data += ("--data.nodes", "customers.csv", "--data.destination_nodes", "products.csv")
    flags = ("--model", "Reranker", "--model.trees", 40, "--data.repeats", "true")
    assert "trees, on top of" in cli("fit", *flags, *data, "--run_dir", "run").stdout
    result = zoo.Run("run").result
    own = result["baselines"]["what the user had before"]["val/ndcg@10"]
    assert result["metrics"]["val/ndcg@10"] > own > result["metrics"]["val/popularity_ndcg@10"]

    Path("customers.csv").write_text(Path("customers.csv").read_text() + "999,north\n")
    cli("predict", "--ckpt_path", "run", "--output", "top.csv")
    cli("predict", "--ckpt_path", "run", "--pairs", "top.csv", "--output", "scored.csv")
    top = pd.read_csv("top.csv")
    assert top.groupby("source").size().tolist() == [10] * 201
    assert len(top.merge(BOUGHT, left_on=["source", "target"], right_on=[*BOUGHT][:2])) > 500
    pd.testing.assert_frame_equal(pd.read_csv("scored.csv"), top.drop(columns="rank"), atol=1e-5)


def test_reranker_gives_way_to_its_best_part(monkeypatch):
    monkeypatch.setattr(reranker, "_start", lambda table: 3.0 * np.log(table[:, 0] + 3))
    monkeypatch.setattr(reranker, "EASE_ITEMS", 50)
    model = reranker.Reranker(trees=1)
    rounds = model.attach(TableGraph(BOUGHT, bipartite=True)).rounds
    chosen = model.learn_from(rounds)
    scores = [
        measure(lambda moment: scorer(moment, own), rounds("val"), "val")["ndcg@10"]  # noqa: B023
        for scorer, own in [
            (model.scorer, chosen),
            *((reranker._SCORERS[name], own) for name, own in chosen["parts"].items()),
        ]
    ]
    assert not chosen["forest"] and scores[0] == max(scores)


@pytest.mark.parametrize("model", ["ItemKNN", "LightGCN"])
def test_newcomers_get_lists_without_retraining(model, cli):
    """Two groups of users keep to their own ten items, and the first group is larger."""
    rng = np.random.default_rng(0)
    rows = [(u, 10 * (u >= 40) + i) for u in range(60) for i in rng.permutation(10)[:6]]
    edges = pd.DataFrame(rows, columns=["user", "item"])
    edges.to_csv("edges.csv", index=False)
    data = ("--data", "TableGraph", "--data.edges", "edges.csv", "--data.bipartite", "true")
    cli("fit", "--model", model, *data, "--trainer.max_epochs", 6, "--run_dir", "run")
    Path("next.csv").write_text(edges.to_csv(index=False) + "-1,11\n-1,12\n")
    pd.DataFrame({"user": range(-2, 60)}).to_csv("users.csv", index=False)
    later = ("--ckpt_path", "run", "--top_k", 4, "--output", "top.csv", "--data.edges")
    cli("predict", *later, "next.csv", "--data.nodes", "users.csv")
    lists = pd.read_csv("top.csv").groupby("source").target.agg(set)
    assert lists[-1] <= set(range(10, 20)) - {11, 12} and lists[0] <= set(range(10))
    assert lists[-2] == set(edges.item.value_counts().sort_index().nlargest(4).index)
    if model == "LightGCN":
        edges.assign(item=19 - edges.item).to_csv("other.csv", index=False)
        assert "another graph" in cli("predict", *later, "other.csv", expect=2).stderr
    Path("alone.csv").write_text("user,item\n-1,11\n-1,12\n")
    assert "Give the earlier" in cli("predict", *later, "alone.csv", expect=2).stderr


@pytest.mark.filterwarnings("ignore:The edges hold")
@pytest.mark.parametrize("as_question", [False, True])
def test_one_table_of_invoice_lines_gives_named_lists(as_question):
    """Some rows lack a customer, some have a remark for a name, and two columns name no product."""
    names = SHOP["products"].set_index("product_id")["name"]
    lines = BOUGHT.assign(
        shop_name="High Street",
        customer_name="Mx " + BOUGHT.customer_id.astype(str),
        product_name=BOUGHT.product_id.map(names).mask(BOUGHT.index % 50 == 0, "was damaged"),
        customer_id=BOUGHT.customer_id.astype("Int64").mask(BOUGHT.index % 9 == 0),
    )
    if as_question:
        lines.to_csv("lines.csv", index=False)
        data = Database("lines.csv", "list(lines.product_id)", for_each="customer_id", within="30d")
    else:
        ends = {"source_column": "customer_id", "destination_column": "product_id"}
        with pytest.raises(UsageError, match="unknown_nodes to drop"):
            zoo.fit(Popular(), shop(lines, **ends))
        data = shop(lines, unknown_nodes="drop", **ends)
    run = zoo.fit(Popular(), data)
    assert data.graph.edges.shape[1] == lines.customer_id.count()
    lists = zoo.predict(run)
    items = lists["prediction" if as_question else "target"].astype(int)
    assert lists["name"].tolist() == names[items].tolist()


def test_coverage_is_of_the_items_on_offer():
    x, moment = drawn((5, 40))
    moment.wanted, moment.repeats, moment.offered = csr_array(x + 1), True, np.arange(40) < 20
    found = measure(lambda _: lambda some: np.ones((len(some), 40)), [moment], "val")
    assert found["coverage@10"] == 0.5


def test_what_cannot_be_done_is_refused(monkeypatch):
    with pytest.raises(UsageError, match="needs a split by time"):
        zoo.fit(Popular(), TableGraph(BOUGHT, bipartite=True, repeats=True))
    with pytest.raises(UsageError, match="half_life needs a split by time"):
        zoo.fit(EASE(half_life=3), TableGraph(BOUGHT, bipartite=True))
    monkeypatch.setattr(ease, "MAX_SIZE", 50)
    with pytest.raises(UsageError, match="EASE takes at most 50 items"):
        EASE().attach(shop())
