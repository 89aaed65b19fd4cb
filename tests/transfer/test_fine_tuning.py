"""A fine-tuned model keeps the encoder and its inputs, and is never scored on what it had seen."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import zoo
from tests.transfer.shapes import SHAPES, SHORT, molecules, network, question
from zoo.api.keywords import checkpoint_flags
from zoo.models import Blend
from zoo.runs.restored import restore


def vectors(run):
    return restore(checkpoint_flags(run, None)).vectors().numpy()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_frozen_encoder_serves_a_new_target_and_task(shape):
    norm = "layer" if shape is question else "batch"
    first = zoo.fit({"class_path": "GraphSAGE", "norm": norm}, shape("y"), **SHORT)
    second = zoo.fit(data=shape("kind"), init_from=first, freeze=True, **SHORT)
    before, start = vectors(first), second.result["init_from"]
    shutil.rmtree(first.dir)
    assert second.result["task"] == "classification"
    assert start["new"] == ["encoder.head.bias", "encoder.head.weight"]
    assert start["moved"] == 0
    assert second.metrics["train/auroc"] > 0.65  # Two steps alone would not get a head there.
    assert np.allclose(vectors(second), before, atol=1e-5)


@pytest.mark.parametrize("shape", [network, question])
def test_later_data_keeps_the_head_and_tests_nothing_that_was_learnt(shape):
    first = zoo.fit("GraphSAGE", shape(), **SHORT)
    second = zoo.fit(zoo.load(first), shape(count=160), **SHORT)
    assert second.result["init_from"]["new"] == []
    assert second.model.spec.scaling == first.model.spec.scaling
    assert second.model.spec.target_mean == first.model.spec.target_mean
    assert zoo.test(second)["test/rmse"] == pytest.approx(second.metrics["test/rmse"])
    if shape is question:
        return  # Its parts are times, which `test_leaks_are_refused` covers.
    then, now = (zoo.predict(run)["split"] for run in (first, second))
    assert set(now[:100][then == "train"]) == {"train"}
    assert "test" not in set(now[:100][then == "val"])
    assert set(now[100:]) == {"train", "val", "test"}


def test_a_target_that_returns_is_not_tested_on_what_it_first_learnt():
    first = zoo.fit("MLP", network(), **SHORT)
    between = zoo.fit(data=network("kind"), init_from=first, **SHORT)
    again = zoo.fit(data=network() | {"split_seed": 5}, init_from=between, **SHORT)
    then, now = (zoo.predict(run)["split"] for run in (first, again))
    assert set(then[now == "test"]) == {"test"}
    assert again.result["init_from"]["new"] == ["encoder.head.bias", "encoder.head.weight"]
    assert [lesson.target for lesson in again.model.spec.lessons] == [["kind"]]


def test_a_target_between_two_link_runs_has_its_own_split_and_hides_no_leak():
    links = network(None, 200) | {"task": "link"}
    first = zoo.fit("GCN", links, **SHORT)
    tables = {name: links[name] for name in ("edges", "nodes")}
    between = zoo.fit(data=tables | {"target": "kind"}, init_from=first, **SHORT)
    assert sum(zoo.predict(between)["split"] == "test") == 40
    again = zoo.fit(data=links | {"split_seed": 5, "test_size": 0.5}, init_from=between, **SHORT)
    assert again.result["init_from"]["moved"] > 50


def test_a_run_without_labels_gets_a_head_and_then_stands_alone(cli):
    short = ["--trainer.max_epochs=2", "--data=Synthetic"]
    model = ["--model=GCN", "--model.hidden=8", "--model.embedding_loss=dgi"]
    cli("fit", *model, *short, "--data.task=embedding", "--run_dir=first")
    said = cli("fit", "--init_from=first", "--freeze=true", *short, "--run_dir=second").stdout
    assert "The head is new: encoder.added_head. Only the head is trained." in said
    before = vectors("first")
    shutil.rmtree("first")
    assert "start.ckpt" in cli("fit", "--config=second/config.yaml", "--print_config").stdout
    cli("fit", "--ckpt_path=second", "--trainer.max_epochs=3")
    cli("fit", "--refit=second", "--run_dir=whole")
    assert np.allclose(vectors("second"), before, atol=1e-5)
    assert np.allclose(vectors("whole"), before, atol=1e-5)


def test_the_first_steps_do_not_wreck_an_embedding():
    first = zoo.fit("GraphSAGE", network(None) | {"task": "embedding"}, **SHORT)
    frozen = zoo.fit(data=network(), init_from=first, freeze=True, **SHORT)
    free = zoo.fit(data=network(), init_from=first, **SHORT)
    assert free.metrics["val/rmse"] < 1.2 * frozen.metrics["val/rmse"]


def test_a_count_after_a_list_is_refused_for_its_real_cause(cli):
    shop = Path(__file__).parents[2] / "examples/shop/shop.yaml"
    asked = ["--data.for_each=customers", "--data.target=list(orders.product_id)"]
    data = ["--data=Database", f"--data.schema={shop}", *asked, "--data.within=30d"]
    cli("fit", "--model=GraphSAGE", *data, "--trainer.max_epochs=1", "--run_dir=lists")
    said = cli("fit", "--init_from=lists", "--data.target=count(orders)", expect=2).stderr
    assert "a model of linked tables" in said


def test_each_member_starts_from_its_own_and_a_blend_gives_its_network():
    first = zoo.fit("GCN", network(), ensemble=2, **SHORT)
    second = zoo.fit(data=network("kind"), init_from=first, freeze=True, **SHORT)
    assert np.allclose(vectors(second), vectors(first), atol=1e-5)

    runs = {"Trees": zoo.fit("Trees", network(), **SHORT), "GCN": zoo.Run(first.dir / "members/1")}
    members = [
        {"model": name, "settings": run.model.constructor_arguments, "weight": weight}
        | {"run": str(run.dir)}
        for (name, run), weight in zip(runs.items(), (0.7, 0.3), strict=True)
    ]
    blend = zoo.fit(Blend(members), network(), quiet=True)
    third = zoo.fit(data=network("kind"), init_from=blend, freeze=True, **SHORT)
    assert np.allclose(vectors(third), np.hsplit(vectors(first), 2)[1], atol=1e-5)


def test_trees_go_on_with_their_target_and_take_no_other():
    first = zoo.fit("Trees", network(), keep="last", **SHORT)
    second = zoo.fit(data=network(count=160), init_from=first, keep="last", **SHORT)
    assert list(second.model.encoder.groves)[:2] == list(first.model.encoder.groves)
    assert len(second.model.encoder.groves) == 4
    with pytest.raises(zoo.UsageError, match="no encoder to keep"):
        zoo.fit(data=network("kind"), init_from=first, **SHORT)


def test_inputs_that_do_not_fit_are_refused():
    data = network()
    first, nodes = zoo.fit("GCN", data, **SHORT), data["nodes"]
    cases = {
        "needs the feature column 'other'": {"nodes": nodes.drop(columns="other")},
        "reads 'x' as a feature": {"target": "x", "ignore": ["y", "kind"]},
        "unlike that of training": {"nodes": nodes.assign(x=1000 * nodes["x"] + 9000)},
        "keeps its inputs": {"features": ["x"]},
    }
    for why, change in cases.items():
        with pytest.raises(zoo.UsageError, match=why):
            zoo.fit(data=data | {"features": None} | change, init_from=first, **SHORT)
    with pytest.raises(zoo.UsageError, match="Start from such a run"):
        zoo.fit(data=molecules(), init_from=first, **SHORT)
    atoms = zoo.fit("GIN", molecules(count=30), **SHORT)
    with pytest.raises(zoo.UsageError, match="keeps its inputs"):
        zoo.fit(data=molecules() | {"detailed_atoms": False}, init_from=atoms, **SHORT)
    with pytest.raises(zoo.UsageError, match="change its shape"):
        zoo.fit({"hidden": 5}, data, init_from=first, **SHORT)
    with pytest.raises(zoo.UsageError, match="Name it with"):
        zoo.fit("GCN", data, freeze=True, **SHORT)


def test_leaks_are_refused():
    later = zoo.fit("MLP", question(count=160), **SHORT)
    with pytest.raises(zoo.UsageError, match="times that would be held out"):
        zoo.fit(data=question("kind"), init_from=later, **SHORT)
    embedder = zoo.fit("GCN", {"class_path": "KarateClub", "task": "embedding"}, **SHORT)
    with pytest.raises(zoo.UsageError, match="all links of its graph"):
        zoo.fit(data={"task": "link"}, init_from=embedder, **SHORT)
    whole = zoo.fit(refit=zoo.fit("MLP", network(), **SHORT), quiet=True)
    with pytest.raises(zoo.UsageError, match="all_new"):
        zoo.fit(data=network(), init_from=whole, **SHORT)
