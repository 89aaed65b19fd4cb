"""Ranking, LightGCN, and links between two kinds of node or in time."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import ndcg_score
from torch_geometric.nn.models import LightGCN as PyGLightGCN
from torch_geometric.nn.models.lightgcn import BPRLoss

import zoo
from datamodules import Synthetic, TableGraph, UsageError
from datamodules.core.adjacency import Adjacency
from datamodules.examples.non_links import Unlinked
from tests.core.graphs import quiet_trainer
from zoo.models import GCN, GraphSAGE, LightGCN
from zoo.outputs import ranks
from zoo.tasks import list_metrics, list_rules

FILMS = Path(__file__).parents[2] / "examples" / "films"
VIEWS = pd.read_csv(FILMS / "views.csv")
DATA = ("--data", "TableGraph", "--data.edges", FILMS / "views.csv", "--data.bipartite", "true")
TABLES = ("--data.nodes", FILMS / "users.csv", "--data.destination_nodes", FILMS / "films.csv")


def films(edges=FILMS / "views.csv", **options):
    return TableGraph(edges, bipartite=True, **{"task": "ranking"} | options)


def links_of(data, stage):
    items = data.examples.evaluation(stage)
    return items.nodes[items.target > 0]


def named(data, links):
    ids = [name.rpartition(":")[2] for name in data.graph.node_ids.to_pylist()]
    return {(int(ids[u]), int(ids[v])) for u, v in links}


def reference(scores, data, stage):
    """The metrics from a full matrix of scores, by sorting each node's candidates."""
    first = data.graph.num_sources or 0
    known, wanted = np.eye(len(scores), dtype=bool), np.zeros(scores.shape, bool)
    for u, v in [*data.examples.links, *(links_of(data, "val") if stage == "test" else [])]:
        known[u, v] = known[v, u] = True
    for u, v in links_of(data, stage):
        wanted[u, v] = wanted[v, u] = True
    rows, places = [], []
    for node in np.flatnonzero(wanted.any(1)[: first or None]):
        candidates = [other for other in range(first, len(scores)) if not known[node, other]]
        hits = wanted[node, sorted(candidates, key=lambda other: -scores[node, other])]
        ndcg = ndcg_score([hits], [-np.arange(len(hits))], k=10)
        rows.append([hits[:10].sum() / hits.sum(), ndcg, 1 / (hits.argmax() + 1)])
        places += np.flatnonzero(hits).tolist()
    values = [*np.mean(rows, axis=0), np.mean(np.array(places) < 100)]
    return dict(zip(("recall@10", "ndcg@10", "mrr", "hits@100"), values, strict=True))


@pytest.mark.parametrize(
    "make",
    [
        lambda: films(val_size=0.3, test_size=0.4),
        lambda: films(task="link", time_column="date", fanout=[3]),
        lambda: Synthetic(150, task="ranking"),
    ],
    ids=["per source", "time", "one kind"],
)
def test_metrics_and_baseline_match_sorted_lists_and_pygs_lightgcn(make, monkeypatch):
    monkeypatch.setattr(ranks, "CHUNK_SCORES", 1000)
    monkeypatch.setattr(list_rules, "half_lives", lambda rounds: [np.inf])
    torch.manual_seed(0)
    model, given, trainer = LightGCN(hidden=8).double(), make(), quiet_trainer(precision="64-true")
    data = model.attach(given)
    peer = PyGLightGCN(data.graph.num_nodes, 8, 3).double()
    peer.embedding.weight.data = model.encoder.vectors.weight.data
    links = np.unique(np.sort(data.examples.links), axis=0)
    for stage, run in (("val", trainer.validate), ("test", trainer.test)):
        if stage == "test" and data.split == "time":
            links = np.vstack([links, links_of(data, "val")])
        edges = torch.from_numpy(np.vstack([links, links[:, ::-1]]).T).long()
        vectors = peer.get_embedding(edges).detach().numpy()
        popularity = np.tile(np.bincount(edges[0], minlength=len(vectors)), (len(vectors), 1))
        (found,) = run(model, datamodule=given, verbose=False)
        for prefix, scores in (("", vectors @ vectors.T), ("popularity_", popularity)):
            for name, value in reference(scores, data, stage).items():
                assert found[f"{stage}/{prefix}{name}"] == pytest.approx(value, abs=1e-6)


def test_the_loss_and_its_gradient_are_pygs():
    torch.manual_seed(0)
    model = LightGCN(hidden=8, layers=2)
    data = model.attach(films(negatives=3))
    batch = next(iter(data.train_dataloader()))
    peer = PyGLightGCN(data.graph.num_nodes, 8, 2)
    peer.embedding.weight.data = model.encoder.vectors.weight.data.clone()
    vectors = peer.get_embedding(torch.from_numpy(data.examples.adjacency.edges()).long())
    scores = (vectors[batch.index[:, :1]] * vectors[batch.index[:, 1:]]).sum(2)
    expected = BPRLoss()(scores[:, :1].expand(-1, 3).flatten(), scores[:, 1:].flatten())
    loss = model.loss(batch)
    torch.testing.assert_close(loss, expected)
    (loss + expected).backward()
    torch.testing.assert_close(model.encoder.vectors.weight.grad, peer.embedding.weight.grad)


def test_the_defaults_follow_the_task_and_the_graphs_size():
    decays = []
    for edges in (VIEWS[:80], VIEWS[:800]):
        model = LightGCN()
        assert model.attach(films(edges, task=None)).negatives == 8
        decays.append(model.settings["weight_decay"])
    assert decays[0] == pytest.approx(10 * decays[1], rel=0.05)
    assert LightGCN().attach(films(task="link")).negatives == 1
    assert LightGCN().attach(films(task=None, negatives=1)).negatives == 1


def test_equal_and_undefined_scores_earn_no_top_rank():
    scores = np.array([[1.0, 1, 1, 1], [0, np.nan, 2, 1]])
    assert ranks.ranks_of(scores, np.array([0, 0, 1]), np.array([0, 3, 1])).tolist() == [1, 4, 4]


def test_a_large_graph_is_ranked_for_a_sample_and_says_so(monkeypatch):
    monkeypatch.setitem(list_metrics.MAX_SCORES, "val", 0)
    monkeypatch.setattr(list_metrics, "MIN_SAMPLE", 20)
    model = LightGCN()
    quiet_trainer().validate(model, datamodule=films(), verbose=False)
    assert "fixed sample: 20 of" in model.task.remarks()[1]


def test_unlinked_nodes_are_drawn_uniformly():
    edges = np.array([[0, 0, 0, 1, 1, 1, 1], [2, 4, 6, 2, 3, 5, 6]])
    unlinked = Unlinked(Adjacency.build(edges, 7, None, "undirected"), np.array([0, 2, 3, 5, 6]))
    for node, expected in ((0, [3, 5]), (1, [0]), (3, [0, 2, 5, 6])):
        drawn = unlinked.draw(np.full(4000, node), np.random.default_rng(0))
        values, counts = np.unique(drawn, return_counts=True)
        assert values.tolist() == expected and counts.min() > 0.85 * counts.max()


@pytest.mark.parametrize("task", ["link", "ranking"])
def test_non_links_join_a_source_to_a_destination_that_it_lacks(task):
    data = films(task=task, negatives=4)
    items, first = data.examples.training(0, 0, 0), data.graph.num_sources
    if task == "link":
        drawn = items.nodes[items.target == 0]
    else:
        drawn = np.concatenate([items.nodes[:, [0, place]] for place in range(2, 6)])
    assert len(drawn) == 4 * items.target.sum()
    assert not named(data, drawn) & named(data, data.examples.links)
    assert named(data, drawn) & named(data, links_of(data, "test")), "held-out links are spared"
    scored = data.examples.evaluation("test")
    absent = scored.nodes[scored.target == 0]
    assert not named(data, absent) & set(zip(VIEWS.user_id, VIEWS.film_id, strict=True))
    for pairs in (drawn, absent):
        assert pairs[:, 0].max() < first <= pairs[:, 1].min()


def test_each_source_is_split_eight_to_one_to_one():
    rows = [(user, (user + i) % 90) for user in range(30) for i in range(10 * (1 + user % 3))]
    data = films(pd.DataFrame(rows, columns=["user", "item"]))
    trained = np.bincount(data.examples.links[:, 0])
    for stage in ("val", "test"):
        assert (8 * np.bincount(links_of(data, stage)[:, 0])).tolist() == trained.tolist()


def test_one_kind_of_node_is_ranked_only_on_request(cli):
    flags = ("fit", "--model", "GCN", "--data", "Synthetic", "--data.task", "link")
    flags += ("--data.num_nodes", 80, "--trainer.max_epochs", 2)
    assert "mrr" not in cli(*flags).stdout
    assert "popularity_mrr" in cli(*flags, "--monitor", "val/mrr").stdout


@pytest.mark.parametrize("bipartite", [True, False])
def test_the_latest_links_are_held_out_and_ties_stay_together(bipartite):
    views = VIEWS.assign(date=VIEWS.date.str[:9] + "0").replace("-00$", "-01", regex=True)
    data = TableGraph(views, bipartite=bipartite, task="link", time_column="date", val_size=0.1)
    key = (lambda pair: pair) if bipartite else (lambda pair: tuple(sorted(pair)))
    first = {key((u, v)): day for u, v, day in views.values[::-1] if bipartite or u != v}
    parts = data.examples.links, links_of(data, "val"), links_of(data, "test")
    train, val, test = ([first[key(pair)] for pair in named(data, part)] for part in parts)
    assert max(train) < min(val) <= max(val) < min(test)
    assert len(train) + len(val) + len(test) == len(first)
    assert len(test) >= 0.1 * len(first) > sum(day > min(test) for day in test)


def test_later_edges_change_nothing_that_training_sees():
    late = VIEWS.date >= "2025-06-01"
    views = VIEWS.assign(minutes=np.arange(len(VIEWS)) % 7 + 1.0)
    repeats = views[:50].assign(date="2025-06-20", minutes=99.0)
    changed = pd.concat([views.assign(film_id=views.film_id + 1000 * late), repeats])
    seen = []
    for edges in (views, changed):
        options = {"time_column": "date", "weight_column": "minutes", "test_size": 0}
        tables = {"nodes": FILMS / "users.csv", "val_size": int(late.sum())}
        torch.manual_seed(0)
        model = GCN()
        data = model.attach(films(edges, **options, **tables))
        ids = np.array(data.graph.node_ids.to_pylist())
        present = np.unique(data.examples.adjacency.cols)
        drawn = ids[data.examples.training(0, 0, 0).nodes]
        seen.append((drawn, ids[present], model._scored_vectors(data)[present].numpy()))
    for before, after in zip(*seen, strict=True):
        np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (LightGCN, {"edges": VIEWS.assign(date=2024), "time_column": "date"}, "1 different time"),
        (LightGCN, {"edges": VIEWS.drop_duplicates("user_id")}, "keeps one link"),
        (LightGCN, {"edges": VIEWS[:2].merge(VIEWS[:2], "cross").iloc[:, [0, 4]]}, "no non-link"),
        (LightGCN, {"direction": "forward"}, "both ways"),
        (GraphSAGE, {"pairs": "walk"}, "learns from the links themselves"),
    ],
)
def test_what_cannot_be_learnt_is_refused(model, options, message):
    with pytest.raises(UsageError, match=message):
        model().attach(films(**options)).train_dataloader()


def test_lightgcn_recommends_new_films_by_their_own_ids(cli):
    shown = cli("fit", "--model", "LightGCN", *DATA, "--trainer.max_epochs", 8, "--run_dir", "run")
    metrics = json.loads(Path("run/result.json").read_text())["metrics"]
    assert metrics["test/recall@10"] > 2 * metrics["test/popularity_recall@10"] > 0
    assert "popularity_ndcg@10" in shown.stdout and not shown.stderr
    cli("predict", "--ckpt_path", "run", "--top_k", 3, "--output", "top.csv")
    cli("predict", "--ckpt_path", "run", "--pairs", "top.csv", "--output", "scored.csv")
    cli("embed", "--ckpt_path", "run", "--output", "vectors.csv")
    top, vectors = pd.read_csv("top.csv"), pd.read_csv("vectors.csv", index_col=["kind", "node_id"])
    scores = vectors.loc["source"] @ vectors.loc["destination"].T
    for user, own in VIEWS.groupby("user_id"):
        best = scores.loc[user].drop(own.film_id).nlargest(3)
        assert top.target[top.source == user].tolist() == best.index.tolist()
    pd.testing.assert_frame_equal(pd.read_csv("scored.csv"), top.drop(columns="rank"), atol=1e-5)

    Path("pairs.csv").write_text("user_id,film_id\n100,1\n")
    wrong = cli(
        "predict", "--ckpt_path", "run", "--pairs", "pairs.csv", "--output", "x.csv", expect=2
    )
    assert "'100' is not a source" in wrong.stderr
    cli("report", "run")
    assert "popularity baseline" in Path("run/report.html").read_text()


def test_a_model_that_popularity_beats_is_called_out(cli):
    rng = np.random.default_rng(0)
    rows = {"user": rng.integers(100, size=900), "item": rng.zipf(1.3, 900) % 200}
    pd.DataFrame(rows).to_csv("noise.csv", index=False)
    flags = ("--data.edges", "noise.csv", "--model.layers", 0, "--trainer.max_epochs", 1)
    assert "most popular" in cli("fit", "--model", "LightGCN", *DATA, *flags).stderr


def test_graphsage_recommends_to_next_months_users(cli):
    flags = ("--data.time_column", "date", "--data.fanout", "[5,5]", "--trainer.max_epochs", 15)
    cli("fit", "--model", "GraphSAGE", *DATA, *TABLES, *flags, "--run_dir", "run")
    assert json.loads(Path("run/result.json").read_text())["split"] == "time"
    genres = pd.read_csv(FILMS / "films.csv", index_col="film_id").genre
    watched = genres.index[genres == "horror"][:8]
    new = pd.DataFrame({"user_id": "new", "film_id": watched})
    pd.concat([VIEWS.drop(columns="date"), new]).to_csv("next.csv", index=False)
    Path("users.csv").write_text((FILMS / "users.csv").read_text() + "new,40,no\n")
    files = ("--ckpt_path", "run", "--data.edges", "next.csv", "--data.nodes", "users.csv")
    cli("predict", *files, "--top_k", 3, "--output", "top.csv")
    suggested = pd.read_csv("top.csv").query("source == 'new'").target
    assert genres[suggested].tolist() == ["horror"] * 3 and not suggested.isin(watched).any()
    assert "needs the edges' times" in cli("test", *files, expect=2).stderr


def test_predictions_are_for_the_kind_that_has_the_target(cli):
    flags = ("--data.target", "genre", "--trainer.max_epochs", 2, "--run_dir", "run")
    cli("fit", "--model", "GraphSAGE", *DATA, *TABLES, *flags)
    table = zoo.predict("run")
    assert table.node_id.tolist() == [str(film) for film in range(1, 121)]
    assert set(table.kind) == {"destination"}
    cli("explain", "--ckpt_path", "run", "--nodes", 1, "--output", "why.csv")
    why = pd.read_csv("why.csv", index_col="name")
    viewers = {f"source:{user}" for user in VIEWS.user_id[VIEWS.film_id == 1]}
    assert set(why.node_id) == {1} and set(why.index[why.kind == "neighbour"]) == viewers
    # Were values taken from the other kind of node, this would change too.
    assert why.importance["kind of node"] == 0 < why.importance["minutes"]


def test_bench_and_tune_rank_by_a_ranking_metric(cli):
    short = (*DATA[2:], "--trainer.max_epochs", 2, "--data.time_column", "date")
    models = ("--models", "LightGCN", "GCN", "--datasets", "TableGraph", "--seeds", 1)
    cli("bench", *models, *short, "--metric", "test/ndcg@10", "--output", "bench")
    summary = pd.read_csv("bench/summary.csv")
    assert (
        summary[["task", "split", "metric"]].values.tolist()
        == [["ranking", "time", "test/ndcg@10"]] * 3
    )
    assert "what is popular now" in summary.method.tolist()
    tuned = cli(
        "tune", "--model", "LightGCN", *DATA[:2], *short, "--trials", 2, "--output", "study"
    )
    assert "val/recall@10" in tuned.stdout
