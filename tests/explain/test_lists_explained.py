"""Which items led to a suggestion, against a dense formula and against predicting without them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import zoo
from datamodules import TableGraph, UsageError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TAKEN = np.random.default_rng(0).random((40, 25)) < 0.25
EDGES = pd.DataFrame(np.argwhere(TAKEN), columns=["user", "item"])
USERS = pd.DataFrame({"user": range(41)})
ITEMS = pd.DataFrame({"item": range(25), "name": [f"<i>{n}</i>" for n in range(25)]})


def data(edges=EDGES):
    return TableGraph(edges, USERS, destination_nodes=ITEMS, bipartite=True)


def fit(model, **settings):
    return zoo.fit(model, data(), trainer={"max_epochs": 1}, quiet=True, **settings)


def changes(why):
    signed = why.importance * why.effect.map({"raises": 1, "lowers": -1})
    return signed.set_axis(pd.MultiIndex.from_frame(why[["name", "suggestion"]].astype(int)))


def test_the_changes_of_ease_are_its_weights():
    run = fit(zoo.models.EASE(l2=5.0))
    why = zoo.explain(run, data(), nodes=[3])
    inverse = np.linalg.inv(TAKEN.T @ TAKEN.astype(float) + 5 * np.eye(25))
    found = changes(why).unstack()
    assert found.index.tolist() == np.flatnonzero(TAKEN[3]).tolist()
    weights = (-inverse / inverse.diagonal())[np.ix_(found.index, found.columns)]
    np.testing.assert_allclose(found, weights, atol=1e-5)
    listed = zoo.predict(run, data()).query("source == '3'")
    assert why.drop_duplicates("rank").suggestion.tolist() == listed.target.tolist()

    (reason, *_) = zoo.explain(run, data(), nodes=[40], output="why.html").reason
    assert "none of the user's items" in reason
    assert "&lt;i&gt;" in (page := Path("why.html").read_text("utf-8")) and "<i>" not in page
    for nodes, message in (([], "for each user"), (["nobody"], "no node 'nobody'")):
        with pytest.raises(UsageError, match=message):
            zoo.explain(run, data(), nodes=nodes)


@pytest.mark.parametrize("model", ["LightGCN", "GraphSAGE"])
def test_a_change_is_that_of_predicting_without_the_item(model):
    run = fit(model)
    found = changes(zoo.explain(run, data(), nodes=[3]))
    item = found.abs().idxmax()[0]
    pairs = pd.DataFrame({"user": 3, "item": found[item].index})
    edges = EDGES, EDGES.query("not (user == 3 and item == @item)")
    scores = [zoo.predict(run, data(each), pairs=pairs).score for each in edges]
    assert found[item].abs().max() > 1e-4
    np.testing.assert_allclose(found[item], scores[0] - scores[1], atol=1e-5)
