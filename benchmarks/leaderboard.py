"""Keeps the leaderboard in docs/results.md true to the runs in benchmarks/results.csv.

python benchmarks/leaderboard.py add BENCH_DIR...   # merge `zoo bench` folders into the file
python benchmarks/leaderboard.py write              # regenerate the tables from the file
"""

import argparse
import math
import re
import shlex
import sys
from pathlib import Path

import pandas as pd

from datamodules.errors import UsageError
from zoo.experiments import render, results, summary
from zoo.storage.atomic import write_text
from zoo.storage.folders import BENCHMARK
from zoo.storage.json_files import read_record
from zoo.storage.records import BenchPlan
from zoo.tasks import Metric

ROOT = Path(__file__).resolve().parents[1]
RUNS, PAGE = ROOT / "benchmarks" / "results.csv", ROOT / "docs" / "results.md"
START, END = "<!-- leaderboard -->", "<!-- /leaderboard -->"
SUMMARY_START, SUMMARY_END = "<!-- summary -->", "<!-- /summary -->"

#: Runs share a table if they agree on these. `metric` is empty for the task's own.
TABLE = [*summary.SETTING, "metric"]
#: New runs replace all earlier ones that agree with them on these.
ROW = [*TABLE, "model", "recipe", "options"]
DATA_ORDER = ["Cora", "CiteSeer", "PubMed", "Chameleon", "Squirrel", "Minesweeper", "Tolokers"]
MODEL_ORDER = ["GCN", "GraphSAGE", "GAT", "VanillaGNN", "AdjacencyMLP", "MLP"]
SECTIONS = {
    "classification": "Node classification",
    "regression": "Node regression",
    "link": "Link prediction",
    "embedding": "Embeddings, by linear probe",
}
#: By data set, task, the split's source and metric, then by model or `best`. No others compare.
PUBLISHED = {
    ("Cora", "classification", "public", "acc"): {"GCN": "81.5†", "best": "85.5 (GCNII)"},
    ("CiteSeer", "classification", "public", "acc"): {"GCN": "70.3†", "best": "75.4† (GRAND)"},
    ("PubMed", "classification", "public", "acc"): {"GCN": "79.0†", "best": "82.7† (GRAND)"},
    ("Chameleon", "classification", "geom-gcn", "acc"): {"best": "79.7 (Dir-GNN)"},
    ("Squirrel", "classification", "geom-gcn", "acc"): {"best": "74.7 (Dir-GNN)"},
    ("Chameleon", "classification", "filtered", "acc"): {
        "GCN": "40.9†",
        "best": "46.3 (tuned GCN)",
    },
    ("Squirrel", "classification", "filtered", "acc"): {"GCN": "39.5†", "best": "45.0 (tuned GCN)"},
    ("Minesweeper", "classification", "", "auroc"): {"best": "97.9 (tuned GCN)"},
    ("Tolokers", "classification", "", "auroc"): {"GCN": "83.6†", "best": "85.9† (Polynormer)"},
    ("Chameleon", "regression", "random", "mse"): {"best": "0.700 (textbook GCN, one run)"},
    ("Cora", "embedding", "public", "probe_acc"): {
        "DeepWalk": "67.2†",
        "GraphSAGE": "78.2†",
        "best": "84.2 (GraphMAE)",
    },
    ("Cora", "link", "random", "auroc"): {"GCN": "91.0† (GAE)", "best": "91.4† (VGAE)"},
    ("Cora", "link", "random", "hits@100"): {"best": "89.7† (NCNC)"},
}
#: Labonne, Hands-On Graph Neural Networks Using Python, chapters 5 and 6.
TEXTBOOK = {
    ("Cora", "GCN"): "79.7",
    ("Cora", "VanillaGNN"): "76.6",
    ("Cora", "MLP"): "53.4",
    ("Chameleon", "GCN"): "0.700",
}


def add(folders: list[Path], path: Path = RUNS) -> None:
    runs = _read(path) if path.exists() else None
    for folder in folders:
        new = _finished_runs(folder)
        if runs is not None:
            replaced = _rows(runs).isin(_rows(new))
            new = pd.concat([runs[~replaced], new])
        runs = new
    assert runs is not None
    results.write_frame(runs.sort_values([*ROW, "seed"]), path)


def _rows(runs: pd.DataFrame) -> pd.Index:
    """A recipe keeps its row when it moves to another model."""
    return runs.assign(model=runs["model"].where(runs["recipe"] == "", "")).set_index(ROW).index


def write(path: Path = RUNS, page: Path = PAGE) -> None:
    write_text(page, regenerated(page.read_text(encoding="utf-8"), path))


def regenerated(page: str, path: Path = RUNS) -> str:
    """The page, with the tables of `path` between its markers."""
    runs = _read(path)
    page = _between(page, SUMMARY_START, SUMMARY_END, _best_recipes(runs))
    return _between(page, START, END, _leaderboard(runs))


def _between(page: str, start: str, end: str, text: str) -> str:
    before, _, rest = page.partition(start)
    _, found, after = rest.partition(end)
    if not found:
        raise UsageError(f"The page needs the lines {start} and {end}, in that order.")
    return f"{before}{start}\n\n{text}\n\n{end}{after}"


def _read(path: Path) -> pd.DataFrame:
    runs = results.read_runs(path)
    texts = ("options", "metric")
    return runs.assign(**{name: runs[name].astype(object).fillna("").astype(str) for name in texts})


def _finished_runs(folder: Path) -> pd.DataFrame:
    plan = read_record(BenchPlan, folder / BENCHMARK.marker)
    runs = results.read_runs(folder / results.RESULTS)
    if plan["validation_only"]:
        raise UsageError(f"{folder} was run with --validation_only, so it has no test scores.")
    # Publishing only the seeds that survived would flatter a method.
    if (runs["status"] == "ok").sum() != plan["count"] * len(plan["entries"]):
        raise UsageError(f"{folder} has failed or missing runs. Repeat its command first.")
    if runs["recipe"].str.endswith((".yaml", ".yml", ".json")).any():
        raise UsageError(f"{folder} ran config files, which readers lack. Make them recipes.")
    repeats = [f"--{plan['repeats']}", str(plan["count"])]
    ranking = ["--metric", plan["metric"]] if plan.get("metric") else []
    metric = _metric(runs.assign(metric=plan.get("metric") or ""))
    own = metric == _metric(runs.assign(metric=""))

    def command(run: pd.Series) -> str:
        chosen = ["--models", run["model"], "--datasets", run["data"]]
        chosen = ["--recipes", run["recipe"]] if run["recipe"] else chosen
        return shlex.join(["zoo", "bench", *chosen, *repeats, *ranking, *plan["flags"]])

    runs = runs.assign(options=_options(plan["flags"]), command=runs.apply(command, axis="columns"))
    return runs.assign(torch=plan["versions"]["torch"], metric="" if own else metric.name)


def _options(flags: list[str]) -> str:
    """The flags that set a row apart from its model's defaults, beyond what its table says."""
    pairs = re.findall(r"--(\S+?)[= ](.*?)(?= --|$)", " ".join(flags))
    shown = ("data.task", "data.variant", "data.split", "wandb")
    return ", ".join(sorted(f"{k.rpartition('.')[2]} {v}" for k, v in pairs if k not in shown))


def _tables(runs: pd.DataFrame, task: str) -> list[tuple[dict[str, str], pd.DataFrame]]:
    """Each setting of the task with its runs, in the page's order."""
    groups = runs[runs["task"] == task].groupby(TABLE)
    ordered = sorted(groups, key=lambda item: (_place(item[0][0], DATA_ORDER), item[0]))
    return [(dict(zip(TABLE, key, strict=True)), group) for key, group in ordered]


def _published(setting: dict[str, str], metric: Metric) -> dict[str, str]:
    name = metric.name.partition("/")[2]
    return PUBLISHED.get((setting["data"], setting["task"], _source(setting), name), {})


def _in_summary(runs: pd.DataFrame) -> pd.Series:
    return runs["recipe"].str.startswith("best/") & (runs["options"] == "")


def _best_recipes(runs: pd.DataFrame) -> str:
    best = runs[_in_summary(runs)]
    rows = []
    for setting, group in (table for task in SECTIONS for table in _tables(best, task)):
        for (recipe, model), own in group.groupby(["recipe", "model"]):
            metric = _metric(own)
            name = f"`{recipe}`" + " ‡" * _leaks(setting)
            figure = _published(setting, metric).get("best", "")
            score = [render.with_unit(metric), _score(own, metric), _runs(own)]
            rows.append([name, model, *score, figure, _command(own)])
    return _table(["recipe", "model", "metric", "score", "runs", "best published", "command"], rows)


def _leaderboard(runs: pd.DataFrame) -> str:
    textbook = runs["recipe"].str.startswith("textbook/")
    blocks = []
    for task, title in SECTIONS.items():
        tables = _tables(runs[~textbook & ~_in_summary(runs)], task)
        blocks += [f"### {title}"] if tables else []
        for setting, group in tables:
            blocks += _setting(setting, group)
    if textbook.any():
        blocks += ["### Textbook recipes", _textbook(runs[textbook])]
    return "\n\n".join(blocks)


def _setting(setting: dict[str, str], runs: pd.DataFrame) -> list[str]:
    metric = _metric(runs)
    published = _published(setting, metric)
    rows = []
    for (recipe, model, options), own in sorted(
        runs.groupby(["recipe", "model", "options"]),
        key=lambda item: (item[0][0], _place(item[0][1], MODEL_ORDER), item[0]),
    ):
        name = (f"`{recipe}` ({model})" if recipe else model) + (options and f", {options}")
        figure = published.get("best" if recipe.startswith("best/") else model, "")
        rows.append([name, _score(own, metric), _runs(own), figure, _command(own)])
    by = setting["metric"] and f", by {metric.name.partition('/')[2]}"
    title = f"#### {render.describe(setting | {'task': ''})}{by}{' ‡' * _leaks(setting)}"
    header = ["method", render.with_unit(metric), "runs", "published", "command"]
    return [title, _table(header, rows)]


def _textbook(runs: pd.DataFrame) -> str:
    rows = []
    for _, own in runs.groupby(["recipe", "options"]):
        first, metric = own.iloc[0], _metric(own)
        name = f"`{first['recipe']}`" + (first["options"] and f", {first['options']}")
        setting = render.describe({**first, "task": ""})
        setting += " ‡" * _leaks(first)
        figure = TEXTBOOK.get((first["data"], first["model"]), "")
        score = [render.with_unit(metric), _score(own, metric), _range(own, metric), _runs(own)]
        rows.append([name, setting, *score, figure, _command(own)])
    header = ["recipe", "data", "metric", "score", "range", "runs", "published, one run"]
    return _table([*header, "command"], rows)


def _source(setting: dict[str, str]) -> str:
    if setting["variant"] == "musae" and setting["task"] == "classification":
        return "musae"  # Its features are not the published benchmark's.
    if setting["split"] == "numbered":
        return setting["variant"]
    return setting["split"]


def _leaks(setting: dict[str, str] | pd.Series) -> bool:
    kept_apart = setting["variant"] == "filtered" or setting["split"] == "grouped"
    return setting["data"] in ("Chameleon", "Squirrel") and not kept_apart


def _metric(runs: pd.DataFrame) -> Metric:
    first, measured = runs.iloc[0], runs.dropna(axis="columns", how="all").columns
    metric = summary.headline(first["task"], measured, first["metric"] or None)
    assert metric is not None
    return metric


def _score(runs: pd.DataFrame, metric: Metric) -> str:
    return render.mean_and_sd(runs[metric.name].mean(), runs[metric.name].std(), metric)


def _range(runs: pd.DataFrame, metric: Metric) -> str:
    ends = runs[metric.name].agg(["min", "max"])
    return " to ".join(render.mean_and_sd(end, math.nan, metric) for end in ends)


def _runs(runs: pd.DataFrame) -> str:
    kind = "split" if runs["split_index"].nunique() > 1 else "seed"
    return f"{len(runs)} {kind}{'s' if len(runs) > 1 else ''}"


def _command(runs: pd.DataFrame) -> str:
    return f"`{runs['command'].iloc[0]} --output DIR`"


def _place(name: str, order: list[str]) -> int:
    return order.index(name) if name in order else len(order)


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("add").add_argument("folders", nargs="+", type=Path, metavar="BENCH_DIR")
    commands.add_parser("write")
    options = parser.parse_args()
    try:
        add(options.folders) if options.command == "add" else write()
    except (UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
