"""Every command on many graphs, through the real CLI."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import zoo
from datamodules import TableGraph
from tests.forked import in_two_processes
from tests.graphs.support import TABLES, graphs, write_tables
from tests.graphs.test_reading import SMILES
from tests.runs.support import assert_same_run, epochs, read, result

CLASSES = [*TABLES, "--data.target=y", "--data.features=mark,a,b"]
SMALL = ["--model=GIN", "--model.hidden=16", "--model.layers=2", "--data.batch_size=16"]


def test_a_planted_node_is_learnt_predicted_explained_and_exported(cli):
    items = graphs(200)
    write_tables(items)
    fit = ["fit", *SMALL, *CLASSES, "--model.readout=max", "--model.lr=0.01", "--monitor=val/loss"]
    assert "200 graphs" in cli(*fit, *epochs(8), "--run_dir=run").stdout
    assert result("run")["metrics"]["test/acc"] > 0.95
    cli("predict", "--ckpt_path=run", "--output=p.csv")
    table = pd.read_csv("p.csv")
    assert table.graph_id.tolist() == [f"g{n:03}" for n in range(200)] and "node_id" not in table
    assert (table.prediction == ["no", "yes"] * 100).mean() > 0.95

    cli("explain", "--ckpt_path=run", "--nodes", "g001", "--output=why.csv")
    first = pd.read_csv("why.csv").groupby("kind").name.first()
    assert first.to_dict() == {"column": "mark", "node": "n001_0"}
    cli("explain", "--ckpt_path=run", "--output=all.csv")
    assert pd.read_csv("all.csv").name[0] == "mark"
    cli("explain", "--ckpt_path=run", "--graphs", "g001", "--output=why.html")
    assert "Graph g001" in Path("why.html").read_text()
    cli("embed", "--ckpt_path=run", "--group_by=y", "--output=z.csv")
    assert pd.read_csv("z.csv").num_nodes.tolist() == [100, 100]
    cli("report", "run")
    assert "Error by graph size" in Path("run/report.html").read_text()
    assert "Graphs: 200" in cli("info", *CLASSES).stdout

    cli("export", "--ckpt_path=run", "--output=m.pt2")
    data = zoo.load("run").attach(TableGraph("e.csv", "n.csv", graph_column="graph"))
    one = data.dataset.structure.graphs.taking(np.array([3]))
    exported = torch.export.load("m.pt2").module()
    chances = exported(torch.from_numpy(one.features), torch.from_numpy(one.edges).long())
    np.testing.assert_allclose(chances[0], table.iloc[3, 2:4].astype(float), atol=1e-4)


def test_the_graphs_own_columns_are_features_and_new_files_are_checked(cli):
    write_tables(graphs(100))
    flags = [*TABLES, "--data.target=amount", "--data.features=dose,mark,a,b"]
    cli(
        "fit",
        "--model=Trees",
        "--model.lr=0.3",
        "--model.column_share=1",
        *flags,
        *epochs(6),
        "--run_dir=run",
    )
    assert result("run")["metrics"]["test/r2"] > 0.95
    Path("new").mkdir()
    write_tables(graphs(100, seed=1), folder="new")
    new = ["--data.edges=new/e.csv", "--data.nodes=new/n.csv"]
    done = cli("predict", "--ckpt_path=run", *new, "--output=p.csv", expect=2)
    assert "--data.graphs is still the table of training" in done.stderr
    done = cli("predict", "--ckpt_path=run", "--data.graphs=null", "--output=p.csv", expect=2)
    assert "reads columns of the graphs" in done.stderr


def test_molecules_with_several_targets_keep_the_rows_that_do_not_parse(cli):
    smiles = ["C1CC", *SMILES * 3]
    table = pd.DataFrame({"SMILES": smiles, "oxygen": ["O" in s for s in smiles]})
    table["long"] = [None if n % 4 == 0 else int(len(s) > 11) for n, s in enumerate(smiles)]
    table.to_csv("m.csv", index=False)
    flags = ["--data=Molecules", "--data.file=m.csv", "--data.target=oxygen,long"]
    done = cli("fit", *SMALL, "--model.lr=0.01", *flags, *epochs(10), "--run_dir=run")
    assert "'C1CC' in row 2" in done.stderr and result("run")["metrics"]["test/auroc"] > 0.9
    Path("new.csv").write_text("smiles\nCCO\nnonsense\n[Na+].[Cl-]\nC\n")
    for command in ("predict", "embed"):
        cli(command, "--ckpt_path=run", "--data.file=new.csv", "--output=p.csv")
        found = pd.read_csv("p.csv").drop(columns="split", errors="ignore")
        assert found.graph_id.tolist() == [0, 1, 2, 3] and found.smiles[1] == "nonsense"
        assert found.iloc[:, 2:].isna().mean(axis=1).tolist() == [0, 1, 0, 0]
    cli("explain", "--ckpt_path=run", "--nodes", "1", "--output=why.csv")
    assert {"O 1", "element", "bond order"} <= set(pd.read_csv("why.csv").name)
    cli("export", "--ckpt_path=run", "--output=m.onnx")


def test_a_resumed_run_is_the_uninterrupted_one(cli):
    write_tables(graphs(60))
    fit = ["fit", *SMALL, *CLASSES, "--model.virtual_node=true", "--model.walk_encoding=3"]
    cli(*fit, *epochs(3), "--run_dir=whole")
    cli(*fit, *epochs(1), "--run_dir=parts")
    cli("fit", "--ckpt_path=parts/last.ckpt", *epochs(3))
    assert_same_run("whole", "parts")


def test_two_processes_train_the_model_of_one(cli):
    write_tables(graphs(sizes=[0, 1, 5, 30, 4] * 8))
    fit = ["fit", *SMALL, *CLASSES, "--model.norm=layer", "--model.dropout=0", *epochs(2)]
    fit += ["--model.optimizer=SGD", "--data.batch_size=23", "--trainer.accelerator=cpu"]
    cli(*fit, "--run_dir=one")
    in_two_processes([*fit, "--run_dir=two"])
    assert result("two")["processes"] == 2
    one, two = (read(f"{run}/last.ckpt")["state_dict"] for run in ("one", "two"))
    torch.testing.assert_close(one, two, rtol=1e-4, atol=1e-5)
    assert result("one")["metrics"] == pytest.approx(result("two")["metrics"], abs=1e-3)


def test_bench_tune_and_auto_take_a_list_of_graphs(monkeypatch):
    monkeypatch.setattr("zoo.experiments.auto.schedule.SEEDS", 1)
    items, trainer = graphs(100), {"max_epochs": 2}
    data = {"class_path": items, "split": "kfold"}
    table = zoo.bench(["GIN", "Trees"], [data], splits=2, output="b", trainer=trainer)
    assert len(pd.read_csv("b/results.csv")) == 4 and len(table)
    zoo.tune("GIN", items, trials=2, output="t", trainer=trainer)
    run = zoo.auto(items, run_dir="auto", trainer=trainer)
    assert run.metrics["test/auroc"] > 0.95
    assert "graphs" in json.loads(Path("auto/result.json").read_text())["graph_gain"]["sentence"]
    new = graphs(10, seed=5)
    assert zoo.predict(run, new).prediction.astype(int).tolist() == [0, 1] * 5
