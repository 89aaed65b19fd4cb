"""Links in time: what a model sees of the past, and that it sees nothing else."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import zoo
from datamodules import TableGraph
from datamodules.core.events import HALF_LIVES, Events
from tests.runs.support import epochs, result
from zoo.models import GraphSAGE

DATA = ["--data", "TableGraph", "--data.edges", "events.csv", "--data.time_column", "time"]
LINKS = ["fit", "--model", "GraphSAGE", *DATA, "--data.task", "link"]


@pytest.fixture(autouse=True)
def events():
    """Half of the nodes fall silent and the others take over, so a count of all time misleads."""
    rng, time = np.random.default_rng(0), np.arange(2400)
    ends = 100 * (time >= 1300) + rng.integers(100, size=(2, len(time)))
    frame = pd.DataFrame({"source": ends[0], "target": ends[1], "time": time})
    frame.to_csv("events.csv", index=False)
    return frame


def test_counts_agree_with_a_loop_over_the_events():
    rng = np.random.default_rng(0)
    edges, times = rng.integers(6, size=(2, 40)), rng.permutation(40) ** 2.0
    ages, expected, met = times.max() - times, np.zeros((7, len(HALF_LIVES), 4)), set()
    for event in np.argsort(times):
        weight = 0.5 ** (ages[event] / np.median(ages[ages > 0]) / np.array(HALF_LIVES))
        for side, node in enumerate(ends := edges[:, event]):
            expected[node, :, side] += weight
            expected[node, :, 2] += weight * (frozenset(ends) not in met)
            expected[node, :, 3] = weight
        met.add(frozenset(ends))
    for unit in (1, 86_400):
        np.testing.assert_allclose(Events(edges, unit * times, 7).counts, expected, 1e-5, 1e-9)


@pytest.mark.parametrize("options", [{}, {"bipartite": True}, {"repeats": True}])
def test_a_step_sees_exactly_what_came_before_its_links(events, options):
    data = GraphSAGE().attach(TableGraph("events.csv", time_column="time", task="link", **options))
    examples, graph = data.examples, data.graph
    pairs = list(map(frozenset, graph.edges.T.tolist()))
    for step in range(examples.num_steps()):
        seen = examples.seen_in(step, data.training_sampler()).adjacency
        past = graph.edge_time <= seen.events.times.max()
        assert len(seen.events.times) == past.sum()
        earlier = {pair for pair, is_past in zip(pairs, past, strict=True) if is_past}
        assert set(map(frozenset, seen.edges().T.tolist())) == earlier
        coming = ~past & (graph.edge_time < examples.borders[0])
        later = {pair for pair, is_next in zip(pairs, coming, strict=True) if is_next}
        items = examples.training(0, 0, step)
        links = set(map(frozenset, items.nodes[items.target > 0].tolist()))
        assert links and links <= later and bool(links & earlier) == ("repeats" in options)


def test_held_out_events_change_no_weight_and_the_pairs_are_those_without_activity(cli, events):
    cli(*LINKS, *epochs(2), "--keep", "last", "--run_dir", "true")
    cli(*LINKS, *epochs(1), "--model.activity", "false", "--run_dir", "plain")
    assert result("plain")["evaluation_digest"] == result("true")["evaluation_digest"]
    assert result("plain")["baselines"] == result("true")["baselines"]
    # Repeats of old links move no border.
    pd.concat([events, events[:300].assign(time=2399)]).to_csv("events.csv", index=False)
    cli(*LINKS, *epochs(2), "--keep", "last", "--run_dir", "more")
    assert result("more")["metrics"] == result("true")["metrics"]
    torch.testing.assert_close(*(zoo.load(run).state_dict() for run in ("true", "more")))


def test_it_follows_the_active_ones_and_predicts_from_the_very_end(cli, events):
    assert "recent activity" in cli(*LINKS, *epochs(8), "--run_dir", "run").stdout
    data = TableGraph("events.csv", time_column="time", task="link")
    held, counts = data.examples.evaluation("test"), data.examples.adjacency.events.counts
    products = (counts[:, :, :2].sum(2) + 0.01)[held.nodes].prod(1)
    rule = result("run")["baselines"]["recent activity"]["test/auroc"]
    assert min(abs(roc_auc_score(held.target, each) - rule) for each in products.T) < 1e-3
    assert min(rule, result("run")["metrics"]["test/auroc"]) > 0.75

    # Two quiet nodes wake up in the last moment, with nothing but repeats of old links.
    Path("pairs.csv").write_text("source,target\n30,50\n")
    before = zoo.predict("run", pairs="pairs.csv").score[0]
    woken = events[:1600].query("source in (30, 50) or target in (30, 50)").assign(time=2399)
    pd.concat([events, woken]).to_csv("events.csv", index=False)
    assert zoo.predict("run", pairs="pairs.csv").score[0] != pytest.approx(before, abs=0.1)
    assert len(zoo.predict("run", top_k=2)) == 400

    # An explanation takes away all events with one partner, as a file without them would.
    why = zoo.explain("run", nodes=[150]).query("kind == 'item'").iloc[0]
    Path("pairs.csv").write_text(f"source,target\n150,{why.suggestion}\n")
    now, whole = zoo.predict("run", pairs="pairs.csv").score[0], pd.read_csv("events.csv")
    between = whole[["source", "target"]].apply(set, axis=1) == {150, int(why["name"])}
    whole[~between].to_csv("events.csv", index=False)
    then = zoo.predict("run", pairs="pairs.csv").score[0]
    assert abs(now - then) == pytest.approx(why.importance, abs=1e-3)

    events.drop(columns="time").to_csv("untimed.csv", index=False)
    predict = ["predict", "--ckpt_path", "run", "--output", "out.csv"]
    assert "edges' times" in cli(*predict, "--data.edges", "untimed.csv", expect=2).stderr
    test = ["test", "--ckpt_path", "run", "--data.split", "random"]
    assert "--data.split time" in cli(*test, expect=2).stderr


def test_activity_is_refused_without_times(cli):
    flags = ["fit", "--model", "GCN", "--data", "KarateClub", "--model.activity", "true"]
    assert "--data.time_column" in cli(*flags, expect=2).stderr
