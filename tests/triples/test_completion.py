"""The decoders, the ranks and the commands, against dense formulas and PyKEEN."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import zoo
from datamodules import Synthetic, TableGraph, Triples, UsageError
from datamodules.batching.batch import Batch
from zoo.outputs import triples as ranking
from zoo.registry import DECODERS

FAMILY = Path(__file__).parents[2] / "examples/family"
FACTS = pd.read_csv(FAMILY / "facts.csv")
COLUMNS = ["head", "relation", "tail"]
METRICS = ("mrr", "hits@1", "hits@3", "hits@10")


def as_complex(vectors):
    return vectors[..., ::2] + 1j * vectors[..., 1::2]


FORMULAS = {
    "distmult": lambda h, r, t: (h * r * t).sum(-1),
    "complex": lambda h, r, t: (as_complex(h) * as_complex(r) * as_complex(t).conj()).sum(-1).real,
    "rotate": lambda h, r, t: (
        -np.linalg.norm(as_complex(h) * as_complex(r) - as_complex(t), axis=-1)
    ),
    "transe": lambda h, r, t: -np.linalg.norm(h + r - t, axis=-1),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run on three files, whose test has one unseen triple, and the files' rows."""
    folder, rows = tmp_path_factory.mktemp("family"), FACTS.sample(frac=1, random_state=0)
    parts = {"train": rows[80:], "val": rows[:40], "test": rows[40:80]}
    parts["test"] = pd.concat(
        [parts["test"], pd.DataFrame([["Zed", "lives_in", "Ashby"]], None, COLUMNS)]
    )
    for name, part in parts.items():
        part.to_csv(folder / f"{name}.txt", sep="\t", header=False, index=False)
    data = Triples(*(folder / f"{name}.txt" for name in parts))
    model = {"class_path": "ComplEx", "hidden": 32}
    run = zoo.fit(model, data, trainer={"max_epochs": 8}, run_dir=folder / "run", quiet=True)
    return run, parts


@pytest.mark.parametrize("name", FORMULAS)
def test_a_decoder_computes_its_formula_for_pairs_and_for_all(name):
    model = zoo.models.DistMult(hidden=6, link_decoder=name)
    model.attach(Triples(FACTS))
    decoder, vectors, relations = model.task.decoder, torch.randn(7, 6), torch.arange(7)
    assert isinstance(decoder, DECODERS.load(name))
    with torch.no_grad():
        own, queries = decoder.relation_vectors()[:7].numpy(), decoder.ask(vectors, relations)
        expected = FORMULAS[name](vectors.numpy()[:, None], own[:, None], vectors.numpy()[None])
        np.testing.assert_allclose(decoder.score_all(queries, vectors), expected, atol=1e-4)
        np.testing.assert_allclose(
            decoder.score_pairs(queries, vectors), expected.diagonal(), atol=1e-4
        )
    assert name != "rotate" or np.allclose(abs(as_complex(own)), 1)


@pytest.mark.parametrize("levels", [1, 4, 10**6], ids=["all tied", "many ties", "no ties"])
def test_the_metrics_are_those_of_pykeens_evaluator_on_the_same_scores(levels, monkeypatch):
    monkeypatch.setenv("PYSTOW_HOME", str(Path.cwd()))
    from pykeen.evaluation import RankBasedEvaluator

    model = zoo.models.DistMult(hidden=2)
    data = model.attach(Triples(FACTS, test_size=0.3))
    count, relations = data.spec.num_nodes, len(data.spec.relation_names)
    seeded = torch.Generator().manual_seed(levels)
    scores = torch.randint(levels, (count, 2 * relations, count), generator=seeded).float()

    class Table(torch.nn.Module):
        num_entities, device = count, torch.device("cpu")

        def predict(self, hrt_batch, target, **_):
            heads, kinds, tails = hrt_batch.T
            return scores[heads, kinds] if target == "tail" else scores[tails, kinds + relations]

    train, val, test = (torch.tensor(part[:, [0, 2, 1]]) for part in data.examples.parts)
    expected = RankBasedEvaluator().evaluate(
        Table(), test, batch_size=64, additional_filter_triples=[train, val], use_tqdm=False
    )
    monkeypatch.setattr(ranking, "CHUNK_SCORES", 7 * count)
    heights = []

    def score(queries):
        heights.append(len(queries))
        return scores[queries[:, 0], queries[:, 2]]

    found = model.task.ranked(score, data.examples, "test")
    for name in METRICS:
        assert found[name] == pytest.approx(expected.get_metric(f"both.realistic.{name}"), abs=1e-6)
    assert max(heights) == 7


def test_a_score_of_nan_ranks_last():
    queries = np.array([[0, 1, 0]])
    scores = torch.tensor([[0.0, torch.nan, 1.0, 2.0]])
    assert ranking.filtered_ranks(lambda _: scores, queries, ranking.Answers(queries, 4))[0] == [4]


def by_hand(score, parts):
    """The test's MRR, from the scores of each triple with any `end`."""
    known = {row for part in parts.values() for row in part.itertuples(index=False, name=None)}
    entities, total = {*parts["train"]["head"], *parts["train"]["tail"]}, 0
    for triple in parts["test"].itertuples(index=False, name=None):
        for end in (0, 2) if {*triple[::2]} <= entities else ():
            rivals = {(*triple[:end], each, *triple[end + 1 :]) for each in entities} - known
            gaps = np.array([score(rival, end) for rival in rivals]) - score(triple, end)
            total += 1 / (1 + (gaps > 0).sum() + (gaps == 0).sum() / 2)
    return total / (2 * len(parts["test"]))


def test_the_written_vectors_give_the_runs_mrr_and_counts_give_the_baselines(trained, cli):
    run, parts = trained
    cli("embed", "--ckpt_path", run.dir, "--output", "z.parquet")
    z = pd.read_parquet("z.parquet").set_index(["kind", "node_id"])
    z = dict(zip(z.index, z.to_numpy(), strict=True))

    def learnt(triple, end):
        relation = z["relation" if end else "inverse relation", triple[1]]
        return FORMULAS["complex"](z["entity", triple[2 - end]], relation, z["entity", triple[end]])

    assert run.metrics["test/mrr"] == pytest.approx(by_hand(learnt, parts), abs=1e-5)
    counts = {end: dict(parts["train"].value_counts(["relation", COLUMNS[end]])) for end in (0, 2)}
    usual = by_hand(lambda triple, end: counts[end].get((triple[1], triple[end]), 0), parts)
    (baseline,) = run.result["baselines"].values()
    assert baseline["test/mrr"] == pytest.approx(usual) and run.metrics["test/mrr"] > 3 * usual
    assert run.result["scored"]["unseen triples"] == {"val": 0, "test": 1}
    assert run.result["scored"]["triples"] == {"val": 40, "test": 41}


def test_predict_completes_either_end_and_scores_whole_triples(trained, cli):
    run, parts = trained
    head, relation, tail = parts["test"].iloc[0]
    rows = [[head, relation, None], [None, relation, tail], [head, relation, tail]]
    pd.DataFrame(rows, columns=COLUMNS).to_csv("q.csv", index=False)
    cli("predict", "--ckpt_path", run.dir, "--pairs=q.csv", "--top_k=999", "--output=a.csv")
    found = pd.read_csv("a.csv")
    entities = {*parts["train"]["head"], *parts["train"]["tail"]}
    for end, other, given in (("tail", "head", head), ("head", "tail", tail)):
        listed = found[found.predicted == end]
        known = parts["train"].query(f"{other} == @given and relation == @relation")[end]
        assert {*listed[end]} == entities - {*known} and (listed[other] == given).all()
        assert listed.score.is_monotonic_decreasing and listed["rank"].iloc[-1] == len(listed)
    among_tails, _, whole = found.query("head == @head and tail == @tail").itertuples()
    assert whole.score == pytest.approx(among_tails.score, abs=1e-5) and whole.split == "test"

    best = found[found["rank"] <= 2].groupby("predicted")
    for end, text in (("tail", f"{head},{relation},\n"), ("head", f",{relation},{tail}\n")):
        Path("bare.csv").write_text(text)
        bare = zoo.predict(run, pairs="bare.csv", top_k=2)
        assert list(bare[end]) == list(best.get_group(end)[end])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("Zed,lives_in,", "'Zed' is no entity"),
        ("Ashby,hates,", "'hates' is no relation"),
        (",lives_in,", "neither end"),
    ],
)
def test_a_query_that_has_no_answer_is_refused(row, message, trained):
    Path("q.csv").write_text(f"head,relation,tail\n,lives_in,Ashby\n{row}\n")
    with pytest.raises(UsageError, match=f"row 3.*{message}"):
        zoo.predict(trained[0], pairs="q.csv")


def test_a_relation_that_training_ignored_answers_no_query():
    model = zoo.models.DistMult(hidden=2)
    data = model.attach(TableGraph(FACTS, task="completion", ignore_relations="lives_in"))
    query = pd.DataFrame([[None, "lives_in", "Ashby"]], columns=COLUMNS)
    with pytest.raises(UsageError, match="'lives_in' is no relation"):
        model.task.table(data, model.embed(data), pairs=query)


def test_numbered_queries_without_a_header_are_refused_if_either_end_could_be_meant():
    model = zoo.models.TransE(hidden=2)
    rows = np.indices((4, 3, 4)).reshape(3, -1).T
    data = model.attach(Triples(pd.DataFrame(rows, columns=COLUMNS)))
    Path("q.csv").write_text("1,2,\n")
    with pytest.raises(UsageError, match="needs the header"):
        model.task.table(data, model.embed(data), pairs=Path("q.csv"))


def test_another_test_file_is_scored_without_what_was_validated_on(trained, cli):
    run, parts = trained
    pd.concat([parts["val"][:20], parts["test"][:10]]).to_csv("new.csv", index=False)
    parts["val"][20:].to_csv("val.csv", index=False)
    flags = ["--data.val=val.csv", "--data.test=new.csv", "--output=r.json"]
    assert "filtered" in cli("test", "--ckpt_path", run.dir, *flags).stdout
    assert json.loads(Path("r.json").read_text())["scored"]["triples"] == {"test": 10}


def test_the_recipe_runs_and_a_refit_learns_every_triple(trained, cli):
    small = ["--model.hidden=4", "--trainer.max_epochs=3", f"--data.train={FAMILY / 'facts.csv'}"]
    assert "mrr" in cli("fit", "--recipe=best/wn18rr", *small).stdout
    cli("fit", "--refit", trained[0].dir, "--run_dir=all")
    found = zoo.predict("all", pairs=trained[1]["test"])
    assert len(found) == 41 and (found.split == "train").all()


def test_a_resumed_run_with_sampled_entities_ends_as_an_unbroken_one():
    model, data = {"class_path": "RotatE", "hidden": 8}, Triples(FAMILY / "facts.csv", negatives=20)
    whole, half = (
        zoo.fit(model, data, trainer={"max_epochs": epochs}, run_dir=f"run{epochs}", quiet=True)
        for epochs in (2, 1)
    )
    resumed = zoo.fit(ckpt_path=half.dir / "last.ckpt", trainer={"max_epochs": 2}, quiet=True)
    assert resumed.metrics == whole.metrics


def test_the_sampled_loss_nears_the_cross_entropy_over_all_entities():
    torch.manual_seed(0)
    model = zoo.models.ComplEx(hidden=8)
    count = model.attach(Triples(FACTS)).spec.num_nodes
    vectors, index = 1.5 * torch.randn(count, 8), torch.randint(count, (50, 202))
    relations, task = torch.randint(10, (50, 2)) * torch.tensor([1, 0]), model.task
    logits = task.decoder.score_all(
        task.decoder.ask(vectors[index[:, 0]], relations[:, 0]), vectors
    )
    exact = -torch.nn.functional.cross_entropy(logits, index[:, 1], reduction="none")
    torch.testing.assert_close(task.scores(vectors, Batch(None, index[:, :2], relations)), exact)
    sampled = task.scores(vectors, Batch(None, index, relations))
    torch.testing.assert_close(sampled, exact, atol=0.1, rtol=0)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        ({"class_path": "DistMult"}, {"negatives": 20}),
        ({"class_path": "RotatE"}, {}),
        ({"class_path": "TransE"}, {"negatives": 20}),
        ({"class_path": "RGCN", "link_decoder": "complex"}, {}),
    ],
)
def test_every_model_beats_the_baseline(model, data):
    data, epochs = Triples(FACTS, **data), {"max_epochs": 8}
    run = zoo.fit(model | {"hidden": 32}, data, trainer=epochs, run_dir="run", quiet=True)
    (baseline,) = run.result["baselines"].values()
    assert run.metrics["test/mrr"] > 2 * baseline["test/mrr"]


def test_held_out_triples_pass_no_message_and_a_mirrored_edge_is_held_out_both_ways():
    from torch_geometric.data import Data

    from datamodules import PyGDataset

    edges = torch.randint(30, (2, 100), generator=torch.Generator().manual_seed(0))
    graph = Data(edge_index=torch.cat([edges, edges.flip(0)], 1), num_nodes=30)
    data = zoo.models.GCN().attach(PyGDataset(graph, task="completion"))
    train, _, test = ({(h, t) for h, t, _ in part} for part in data.examples.parts)
    assert test and test == {pair[::-1] for pair in test} and not test & train
    assert {*map(tuple, data.training_sampler().adjacency.edges().T)} == train


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (zoo.models.ComplEx(hidden=7), Triples(FACTS), "even --model.hidden"),
        (zoo.models.GCN(link_decoder="ncn"), Triples(FACTS), "reads no relation"),
        (zoo.models.GCN(link_decoder="rotate"), Synthetic(50, task="link"), "--data Triples"),
    ],
)
def test_a_decoder_that_does_not_fit_is_refused(model, data, message):
    with pytest.raises(UsageError, match=message):
        model.attach(data)
