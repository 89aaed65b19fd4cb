"""No command replaces an input or the zoo's own files, and a search survives what befalls it."""

import io
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml

import zoo
from zoo.cli import main
from zoo.experiments.auto import closing, schedule, search, turn
from zoo.experiments.auto.candidates import Candidate
from zoo.storage.folders import holding

TABLES = ["--data.edges=e.csv", "--data.nodes=n.csv", "--data.target=y"]
FIT = ["fit", "--model=Constant", "--data=TableGraph", *TABLES]
BENCH = ["bench", "--models=Constant", "--datasets=TableGraph", *TABLES, "--seeds=1"]
TUNE = ["tune", "--model=MLP", "--data=TableGraph", *TABLES, "--seeds=1", "--trials=1"]
TUNE += ["--trainer.max_epochs=1"]
AUTO = ["auto", "--data=TableGraph", *TABLES, "--trainer.max_epochs=2"]


@pytest.fixture(autouse=True)
def tables(monkeypatch):
    Path("e.csv").write_text("a,b\n" + "".join(f"{n},{n + 2}\n" for n in range(58)))
    rows = "".join(f"{n},{n % 2 + n / 50},{'ab'[n % 2]}\n" for n in range(60))
    Path("n.csv").write_text(f"id,x,y\n{rows}")
    few = [Candidate("Constant", "Constant", max_epochs=1, uses_graph=False)]
    few += [Candidate(name, name) for name in ("MLP", "GCN")]
    monkeypatch.setattr(search, "shortlist", lambda *_: few)
    monkeypatch.setattr(schedule, "SEEDS", 1)


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def refuses(cli, *commands, saying="would overwrite"):
    before = contents()
    for command in commands:
        words = command.split() if isinstance(command, str) else command
        assert saying in cli(*words, expect=2).stderr, command
    assert contents() == before


def test_no_name_of_a_present_or_stored_input_is_written(cli, monkeypatch):
    Path("t.json").write_text(json.dumps({str(n): [n % 3] for n in range(60)}))
    for name in ("then.json", "now.json"):
        Path(name).write_text('{"seed_everything": 1}')
    cli(*FIT, "--data.tokens=t.json", "--config=then.json", "--run_dir=r")
    shutil.copy("n.csv", "new.csv")
    shutil.copy("r/best.ckpt", "model.pt2")
    os.link("n.csv", "hard.csv")
    Path("soft.csv").symlink_to("n.csv")
    Path("here").symlink_to(".")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    names = ["n.csv", "hard.csv", "soft.csv", "here/n.csv", "r/../n.csv", "none/../n.csv"]
    refuses(
        cli,
        *(f"predict --ckpt_path r --output {name}" for name in names),
        "predict --ckpt_path r --data.nodes ~/new.csv --output new.csv",
        "predict --ckpt_path r --data.nodes new.csv --output n.csv",
        "predict --ckpt_path r --pairs ~/new.csv --output new.csv",
        "explain --ckpt_path r --data KarateClub --output e.csv",
        "embed --ckpt_path r --group_by y --output z.csv --similarities e.csv",
        "test --ckpt_path r --output t.json",
        "test --ckpt_path r --output then.json",
        "validate --ckpt_path r --config now.json --output now.json",
        "export --ckpt_path model.pt2 --output model.pt2",
    )
    with pytest.raises(zoo.UsageError, match="overwrite the input"):
        zoo.predict("r", output="~/n.csv")
    for _ in range(2):  # An earlier output is no input.
        cli("predict", "--ckpt_path=r", "--output=r/p.csv")


def test_no_table_of_a_schema_is_written(cli):
    Path("s.yaml").write_text("tables: {n: {file: n.csv, id: id}}")
    Path("other.yaml").write_text("tables: {n: {file: new.csv, id: id}}")
    shutil.copy("n.csv", "new.csv")
    data = ["--data=Database", "--data.schema=s.yaml", "--data.target=n.y"]
    cli("fit", "--model=Constant", *data, "--run_dir=r")
    earlier = torch.load("r/best.ckpt")
    del earlier["run"]["inputs"]  # As release 0.2.0 wrote it.
    torch.save(earlier, "earlier.ckpt")
    refuses(
        cli,
        "predict --ckpt_path r --output n.csv",
        "predict --ckpt_path r --data.schema other.yaml --output new.csv",
        "predict --ckpt_path earlier.ckpt --data.schema other.yaml --output n.csv",
    )
    shutil.copy("other.yaml", "s.yaml")
    refuses(cli, "predict --ckpt_path r --output n.csv")


def test_no_file_of_a_run_benchmark_study_or_search_is_written(cli):
    cli(*BENCH, "--output=b")
    cli(*TUNE, "--output=t")
    cli(*AUTO, "--run_dir=a")
    os.link("a/metrics.csv", "hard.csv")
    Path("soft.csv").symlink_to("b/results.csv")
    tables = ["b/results.csv", "b/Summary.csv", "b/comparisons.csv", "t/trials.csv", "soft.csv"]
    tables += ["t/trials/0/seed-0/metrics.csv", "a/leaderboard.csv", "hard.csv"]
    records = ["b/bench.json", "a/auto.json", "a/candidates/mlp/result.json", "a/diagnostics.json"]
    refuses(
        cli,
        *(f"predict --ckpt_path a --output {name}" for name in tables),
        *(f"test --ckpt_path a --output {name}" for name in records),
        "explain --ckpt_path a --output b/report.html",
        "dashboard --wandb p --output a/result.json",
    )
    inside = ["a", "b", "t", "a/candidates/gat", "b/runs/constant-tablegraph/seed-1"]
    refuses(cli, *([*FIT, "--run_dir", name] for name in inside), saying="belongs to the")
    refuses(cli, [*BENCH, "--output=a/candidates/gat"], saying="belongs to the search")


def test_one_lock_keeps_every_command_out(cli):
    with holding(Path("busy"), "--run_dir"):
        commands = [[*each, "--run_dir=busy"] for each in (FIT, AUTO)] + [[*BENCH, "--output=busy"]]
        refuses(cli, *commands, saying="Another command is using")
        assert "Another command is using" in cli(*TUNE, "--output=busy", expect=2).stderr
        refuses(cli, "test --ckpt_path any --output busy/result.json")
    cli(*FIT, "--run_dir=busy")


def test_a_checkpoint_copied_among_the_users_files_resumes_elsewhere(cli):
    cli(*FIT, "--model=MLP", "--trainer.max_epochs=1", "--run_dir=r")
    shutil.copy("r/last.ckpt", ".")
    Path("config.yaml").write_text("trainer: {max_epochs: 2}")
    before = contents()
    cli("fit", "--ckpt_path=last.ckpt", "--config=config.yaml")
    assert before.items() < contents().items()


@pytest.mark.parametrize("step", ["train", "gain", "write_frame"])
def test_a_search_that_dies_as_it_closes_still_predicts(cli, monkeypatch, step):
    cli(*AUTO, "--run_dir=a", "--minutes=0.0001")
    earlier = {name: Path("a", name).read_bytes() for name in ("best.ckpt", "leaderboard.csv")}
    with monkeypatch.context() as patch:
        patch.setattr(
            search if step == "write_frame" else closing, step, lambda *_, **__: sys.exit(9)
        )
        cli(*AUTO, "--run_dir=a", "--minutes=60", expect=9)
    assert Path("a/leaderboard.csv").read_bytes() == earlier["leaderboard.csv"]
    assert (Path("a/best.ckpt").read_bytes() == earlier["best.ckpt"]) == (step != "write_frame")
    assert len(zoo.predict("a")) == 60 and "graph_gain" in zoo.Run("a").result
    cli(*AUTO, "--run_dir=a", "--minutes=60")
    assert "not tried" not in Path("a/leaderboard.csv").read_text()


def test_resuming_a_searchs_blend_leaves_the_search_alone(cli):
    shown = cli(*AUTO, "--run_dir=a").stdout
    before = contents("a")
    cli("fit", "--ckpt_path=a", "--trainer.max_epochs=2")
    assert cli(*AUTO, "--run_dir=a").stdout == shown and contents("a") == before
    # Release 0.2.0 resumed in place, which dropped the verdict.
    shutil.copy(next(Path("runs").glob("*/result.json")), "a")
    assert cli(*AUTO, "--run_dir=a").stdout == shown


def test_lost_candidates_train_again(cli, monkeypatch):
    cli(*AUTO, "--run_dir=a")
    before, trained, train = zoo.predict("a"), [], turn.train

    def counted(config, **options):
        trained.append(Path(config.run_dir).name)
        return train(config, **options)

    monkeypatch.setattr(turn, "train", counted)
    os.truncate("a/candidates/mlp/last.ckpt", 100)
    cli(*AUTO, "--run_dir=a", "--minutes=0.0001")
    assert trained == ["mlp"]
    shutil.rmtree("a/candidates")
    cli(*AUTO, "--run_dir=a", "--minutes=60")
    assert sorted(trained[1:]) == ["constant", "gcn", "mlp"]
    assert zoo.predict("a").equals(before) and Path("a/leaderboard.csv").exists()


def test_a_pipe_in_a_legacy_encoding_takes_any_name(monkeypatch):
    Path("n.csv").write_text(Path("n.csv").read_text().replace(",x,", ",é客户,"), encoding="utf-8")

    def piped(function, *args):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
        assert function(*args) not in (1, 2)
        assert (sys.stdout.encoding, sys.stdout.errors) == ("cp1252", "strict")
        return sys.stdout.buffer.getvalue()

    assert "é\\u5ba2" in piped(main, FIT).decode("cp1252")
    data = {"edges": "e.csv", "nodes": "n.csv", "target": "y"}
    assert b"\\u5ba2" in piped(zoo.fit, "Constant", data)
    config = piped(main, [*FIT, "--data.features=[é客户]", "--print_config"]).decode("utf-8")
    assert yaml.safe_load(config)["data"]["init_args"]["features"] == ["é客户"]
