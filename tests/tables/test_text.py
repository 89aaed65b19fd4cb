"""Free text as features."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from datamodules import TableGraph, UsageError
from tests.tables.files import dense, plans, said, with_column

FILLER = [f"word{number}" for number in range(150)]
EDGES = pd.DataFrame({"from": ["n000"], "to": ["n001"]})


def reviews(count=200):
    rng = np.random.default_rng(0)
    y = rng.choice(["good", "bad"], count)
    text = [" ".join([*rng.choice(FILLER, 4), f"Very {label}!"]) for label in y]
    return pd.DataFrame({"id": [f"n{n:03}" for n in range(count)], "review": text, "y": y})


def test_text_is_tf_idf_of_the_training_nodes():
    nodes = reviews().assign(part=["train"] * 150 + ["test"] * 50)
    nodes.loc[150:, "review"] += " later"
    nodes.loc[3, "review"] = None
    data = TableGraph(EDGES, nodes, "y", split_column="part", text="review")
    text = nodes.review.fillna("")
    reference = TfidfVectorizer(min_df=2, sublinear_tf=True).fit(text[:150])
    np.testing.assert_allclose(dense(data.graph), reference.transform(text).toarray(), atol=1e-6)
    assert data.spec.sparse_features and "later" not in plans(data.graph)["review"]["words"]
    assert data.feature_sources() == ["review"] * len(reference.idf_)
    assert json.loads(json.dumps(data.spec.preprocessing)) == data.spec.preprocessing


def test_a_model_learns_from_text_and_reads_new_text_alike(cli):
    nodes = reviews()
    EDGES.to_csv("edges.csv", index=False)
    nodes.to_csv("nodes.csv", index=False)
    nodes[:20].assign(review=nodes.review.str.upper()).to_csv("few.csv", index=False)
    data = ["--data", "TableGraph", "--data.edges", "edges.csv", "--data.nodes", "nodes.csv"]
    data += ["--data.target", "y", "--data.text", "review"]
    cli("fit", "--model", "MLP", *data, "--run_dir", "run")
    assert json.loads(Path("run/result.json").read_text())["metrics"]["test/acc"] > 0.9
    cli("predict", "--ckpt_path", "run", "--output", "all.csv")
    cli("predict", "--ckpt_path", "run", "--data.nodes", "few.csv", "--output", "out.csv")
    few, whole = (pd.read_csv(name).prob_good for name in ("out.csv", "all.csv"))
    np.testing.assert_allclose(few, whole[:20], atol=1e-5)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["Café", "cafe\u0301"], ["café"]),
        (["很好吃", "不好吃"], ["吃", "好"]),
        (["हिन्दी भाषा", "हिन्दी"], ["हिन्दी"]),
    ],
)
def test_words_of_other_scripts(cells, words):
    assert plans(with_column(cells, text="x").graph)["x"]["words"] == words


def test_text_that_is_left_out_names_the_flag():
    assert "free text, which --data.text would use" in said(TableGraph(EDGES, reviews(), "y").graph)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": "y"}, "is the target.*--data.text"),
        ({"text": "z"}, "no column 'z' for --data.text"),
        ({"text": "x", "categorical": "x"}, "Remove it from one"),
        ({"text": "x"}, "no word that two training nodes share"),
    ],
)
def test_unusable_text_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        with_column(["one", "two"], **options).setup()
