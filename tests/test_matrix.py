"""Every shape of data against every command. A cell works, or one of two tables lists it."""

import json
import shutil
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import zoo
from tests.forked import in_two_processes

ROOT = Path(__file__).parents[1]
TABLES = ROOT / "tests/fixtures/release-0.2/first"
WIDTH = 8
# Without dropout and batch norm, any number of processes gives the same weights.
MODEL = ["--model=GraphSAGE", f"--model.hidden={WIDTH}", "--model.layers=2", "--model.norm=layer"]
MODEL += ["--model.dropout=0", "--model.lr=0.02", "--trainer.accelerator=cpu"]


@dataclass
class Shape:
    """`table` has a row for each thing to predict, with `target` and a feature named `column`."""

    data: str
    files: dict[str, str]
    options: dict[str, str]
    table: str
    target: str
    column: str

    @property
    def flags(self):
        given = {name: TABLES / file for name, file in self.files.items()} | self.options
        return [f"--data={self.data}", *(f"--data.{name}={value}" for name, value in given.items())]

    @property
    def rows(self):
        read = pd.read_parquet if self.table.endswith(".parquet") else pd.read_csv
        return read(TABLES / self.table)

    @property
    def ids(self):
        return list(self.rows.index if self.data == "Molecules" else self.rows.iloc[:, 0])


SHAPES = {
    "one graph": Shape(
        "TableGraph",
        {"edges": "edges.csv", "nodes": "nodes.parquet"},
        {"target": "churned", "ignore": "note"},
        *("nodes.parquet", "churned", "plan"),
    ),
    "two kinds": Shape(
        "TableGraph",
        {"edges": "views.csv", "nodes": "customers.csv", "destination_nodes": "products.csv"},
        {"target": "member"},
        *("customers.csv", "member", "age"),
    ),
    "linked tables": Shape(
        "Database",
        {"schema": "shop.yaml"},
        {"target": "orders.returned"},
        *("orders.csv", "returned", "quantity"),
    ),
    "many graphs": Shape(
        "Molecules",
        {"file": "molecules.csv"},
        {"target": "solubility"},
        *("molecules.csv", "solubility", "temperature"),
    ),
}

#: Refused with status 2 for a reason of principle: words of the message, and the reason.
REFUSED = {
    ("linked tables", "export"): (
        "Use `zoo serve`",
        "A file takes one feature matrix and its edges, and this model reads tables and times.",
    ),
    ("linked tables", "inductive"): (
        "inductive does not apply to .* linked tables",
        "Training never sees later rows, so there is nothing more to hide.",
    ),
    ("many graphs", "inductive"): (
        "inductive does not apply",
        "No edge joins a training graph to a held-out one, so there is nothing more to hide.",
    ),
}
#: Refused though nothing in the shape stands in the way. Whoever mends one deletes its line.
NOT_YET = {
    ("linked tables", "without_labels"),
    ("many graphs", "without_labels"),
}


class Refusal(Exception):
    """A command ended with status 2."""


class Cell:
    """Runs commands for one shape. `run` is trained once, and no cell may change it."""

    def __init__(self, name, cli, shared):
        self.name, self.shape, self._cli, self._shared = name, SHAPES[name], cli, shared

    def zoo(self, *args):
        done = self._cli(*args, expect=None)
        if done.returncode == 2:
            raise Refusal(done.stderr)
        assert done.returncode == 0, done.stderr

    def fit(self, folder, *flags, epochs=4):
        flags = [*MODEL, *self.shape.flags, *flags, f"--trainer.max_epochs={epochs}"]
        self.zoo("fit", *flags, "--run_dir", folder)
        return Path(folder)

    @property
    def run(self):
        folder = self._shared / self.name
        return folder if folder.exists() else self.fit(folder)

    def table(self, command, *flags, run=None):
        """What the command writes. With two kinds of node, only the kind that has the target."""
        self.zoo(command, "--ckpt_path", run or self.run, *flags, "--output=out.csv")
        table = pd.read_csv("out.csv")
        return table[table["kind"] == "source"] if "source" in set(table.get("kind", ())) else table

    def assert_scores_are_of_the_predictions(self, metrics, run=None):
        predicted = self.table("predict", run=run)
        tested = (predicted["split"] == "test").to_numpy()
        ours = predicted["prediction"].to_numpy()[tested]
        truth = self.shape.rows[self.shape.target].to_numpy()[tested]
        if "test/acc" in metrics:
            assert metrics["test/acc"] == pytest.approx((ours == truth).mean())
        else:
            assert metrics["test/mae"] == pytest.approx(np.abs(ours - truth).mean(), rel=1e-4)


def scores(file):
    return json.loads(Path(file).read_text())["metrics"]


def curves(run):
    return pd.read_csv(Path(run, "metrics.csv"))


def assert_learnt(run):
    loss = curves(run)["train/loss"]
    assert len(loss) == 4 and loss.iloc[-1] < loss.iloc[0]


def fit(cell):
    assert_learnt(cell.run)
    cell.assert_scores_are_of_the_predictions(scores(cell.run / "result.json"))


def resume(cell):
    cell.zoo("fit", "--ckpt_path", cell.fit("parts", epochs=2), "--trainer.max_epochs=4")
    pd.testing.assert_frame_equal(curves("parts"), curves(cell.run), check_exact=True)
    assert scores("parts/result.json") == scores(cell.run / "result.json")


def score(cell):
    cell.zoo("test", "--ckpt_path", cell.run, "--output=scores.json")
    now, then = scores("scores.json"), scores(cell.run / "result.json")
    tested = {name: value for name, value in then.items() if name.startswith("test/")}
    assert tested and {name: now[name] for name in tested} == pytest.approx(tested)


def refit(cell):
    cell.zoo("fit", "--refit", cell.run, "--run_dir=all")
    before, after = zoo.Run(cell.run), zoo.Run("all")
    assert len(after.history) == before.result["best_epoch"] + 1
    (counts,) = before.result["scored"].values()
    assert list(after.result["scored"].values()) == [{"train": sum(counts.values())}]
    assert after.model.task.calibration == before.model.task.calibration != {}
    assert set(cell.table("predict", run="all")["split"]) == {"train"}
    for command in ("test", "validate"):
        with pytest.raises(Refusal, match="refitted on every labelled"):
            cell.zoo(command, "--ckpt_path=all")


def predict(cell):
    here = cell.table("predict")
    assert here.iloc[:, 0].tolist() == cell.shape.ids
    assert set(here["split"]) == {"train", "val", "test"}
    shutil.copytree(TABLES, "moved")
    moved = [f"--data.{name}=moved/{file}" for name, file in cell.shape.files.items()]
    pd.testing.assert_frame_equal(cell.table("predict", *moved), here)


def embed(cell):
    table = cell.table("embed")
    vectors = table.filter(regex=r"^z\d+$")
    assert table.iloc[:, 0].tolist() == cell.shape.ids
    assert vectors.shape[1] == WIDTH and np.linalg.matrix_rank(vectors) > 1


def group_by(cell):
    groups = cell.table("embed", "--group_by", cell.shape.column).set_index("group").sort_index()
    vectors = cell.table("embed").filter(regex=r"^z\d+$")
    means = vectors.groupby(cell.shape.rows[cell.shape.column].to_numpy()).mean()
    np.testing.assert_allclose(groups[means.columns], means, atol=1e-5)


def explain(cell):
    overall = cell.table("explain")
    assert set(overall["kind"]) - {"history"} == {"column"} and overall["importance"].max() > 0
    last = cell.shape.ids[-1]
    one = cell.table("explain", "--nodes", last)
    assert set(one.iloc[:, 0]) == {last} and one["importance"].min() >= 0
    assert one.query("kind in ('neighbour', 'node')")["importance"].max() > 0
    assert set(one.query("kind == 'column'")["name"]) <= set(overall["name"])


def export(cell):
    cell.zoo("export", "--ckpt_path", cell.run, "--output=model.pt2")
    model, random = zoo.load(cell.run), torch.Generator().manual_seed(0)
    x = torch.rand(7, model.spec.num_features, generator=random)
    edges = torch.randint(7, (2, 12), generator=random)
    expected = model.predict(Data(x=x, edge_index=edges), probabilities=True)
    torch.testing.assert_close(torch.export.load("model.pt2").module()(x, edges), expected)


def auto(cell):
    # The epochs end the search, and not the clock.
    cell.zoo("auto", *cell.shape.flags, "--trainer.max_epochs=1", "--minutes=10", "--run_dir=auto")
    board = pd.read_csv("auto/leaderboard.csv", index_col="model")
    assert board["error"].isna().all() and {"Constant", "Trees"} < set(board.index)
    assert board["share"].sum() == pytest.approx(1)
    cell.assert_scores_are_of_the_predictions(scores("auto/result.json"), run="auto")


def without_labels(cell):
    run = cell.fit("run", "--data.task=embedding", epochs=1)
    table = cell.table("embed", run=run)
    assert table.iloc[:, 0].tolist() == cell.shape.ids
    assert np.linalg.matrix_rank(table.filter(regex=r"^z\d+$")) > 1


def jump(cell):
    assert_learnt(cell.fit("run", "--model.jump=cat"))
    assert not curves("run").equals(curves(cell.run))


def inductive(cell):
    assert_learnt(cell.fit("run", "--data.inductive=true"))
    assert not curves("run").equals(curves(cell.run))


CHECKS = [fit, resume, score, predict, embed, group_by, explain, export, auto]
CHECKS += [without_labels, jump, inductive, refit]


def cells():
    not_yet = pytest.mark.xfail(strict=True, raises=Refusal, reason="refused by accident")
    for shape in SHAPES:
        for check in CHECKS:
            marks = [not_yet] * ((shape, check.__name__) in NOT_YET)
            yield pytest.param(shape, check, id=f"{shape}-{check.__name__}", marks=marks)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("matrix")


@pytest.mark.parametrize(("shape", "check"), list(cells()))
def test_a_cell_works_or_is_refused_on_principle(shape, check, cli, shared):
    cell = Cell(shape, cli, shared)
    if refusal := REFUSED.get((shape, check.__name__)):
        with pytest.raises(Refusal, match=refusal[0]):
            check(cell)
    else:
        check(cell)


@pytest.fixture(scope="module")
def by_two_processes(tmp_path_factory):
    """One job trains and predicts for every shape."""
    folder, commands = tmp_path_factory.mktemp("two"), []
    for name, shape in SHAPES.items():
        commands += [
            ["fit", *MODEL, *shape.flags, "--trainer.max_epochs=4", f"--run_dir={name}"],
            ["predict", f"--ckpt_path={name}", f"--output={name}.csv", "--trainer.accelerator=cpu"],
        ]
    with chdir(folder):
        in_two_processes(*commands)
    return folder


@pytest.mark.parametrize("shape", SHAPES)
def test_two_processes_train_and_predict_as_one_does(shape, by_two_processes, cli, shared):
    one, two = Cell(shape, cli, shared).run, by_two_processes / shape
    assert json.loads((two / "result.json").read_text())["processes"] == 2
    pd.testing.assert_frame_equal(curves(two), curves(one), atol=1e-3)
    cli("predict", "--ckpt_path", two, "--output=one.csv")
    pd.testing.assert_frame_equal(pd.read_csv(f"{two}.csv"), pd.read_csv("one.csv"), atol=1e-5)
