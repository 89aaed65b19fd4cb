"""Keeps the leaderboard in docs/results.md true to the runs in benchmarks/results.csv.

python benchmarks/leaderboard.py add BENCH_DIR...   # merge `zoo bench` folders into the file
python benchmarks/leaderboard.py write              # regenerate the tables from the file
"""

import argparse
import re
import shlex
import sys
from pathlib import Path

import pandas as pd

from datamodules.errors import UsageError
from zoo.experiments import render, results, summary
from zoo.storage.atomic import write_text
from zoo.tasks import Metric

ROOT = Path(__file__).resolve().parents[1]
RUNS, PAGE = ROOT / "benchmarks" / "results.csv", ROOT / "docs" / "results.md"
START, END = "<!-- leaderboard -->", "<!-- /leaderboard -->"

#: New runs replace all earlier ones that agree with them on these.
ROW = [*summary.SETTING, "model", "recipe", "options"]
DATA_ORDER = ["Cora", "CiteSeer", "PubMed", "Chameleon", "Squirrel"]
MODEL_ORDER = ["GCN", "GraphSAGE", "VanillaGNN", "AdjacencyMLP", "MLP"]
SECTIONS = {
    "classification": "Node classification",
    "regression": "Node regression",
    "link": "Link prediction",
    "embedding": "Embeddings, by linear probe",
}
#: By data set, task and the split's source, then by model or `best`. Other splits cannot compare.
PUBLISHED = {
    ("Cora", "classification", "public"): {"GCN": "81.5†", "best": "85.5 (GCNII)"},
    ("CiteSeer", "classification", "public"): {"GCN": "70.3†", "best": "75.4† (GRAND)"},
    ("PubMed", "classification", "public"): {"GCN": "79.0†", "best": "82.7† (GRAND)"},
    ("Chameleon", "classification", "geom-gcn"): {"best": "79.7 (Dir-GNN)"},
    ("Squirrel", "classification", "geom-gcn"): {"best": "74.7 (Dir-GNN)"},
    ("Chameleon", "classification", "filtered"): {"GCN": "40.9†", "best": "46.3 (tuned GCN)"},
    ("Squirrel", "classification", "filtered"): {"GCN": "39.5†", "best": "45.0 (tuned GCN)"},
    ("Chameleon", "regression", "random"): {"best": "0.700 (textbook GCN, one run)"},
    ("Cora", "embedding", "public"): {
        "DeepWalk": "67.2†",
        "GraphSAGE": "78.2†",
        "best": "82.3† (DGI)",
    },
    ("Cora", "link", "random"): {"GCN": "91.0† (GAE)", "best": "91.4† (VGAE)"},
}
#: Labonne, Hands-On Graph Neural Networks Using Python, chapters 5 and 6.
TEXTBOOK = {
    ("Cora", "GCN"): "79.7",
    ("Cora", "VanillaGNN"): "76.6",
    ("Cora", "MLP"): "53.4",
    ("Chameleon", "GCN"): "0.700",
}
NOTES = (
    "Scores are on the test split: mean ± sample standard deviation over the runs. "
    "† marks a figure quoted from another project's results table."
)
LEAK = (
    "**Duplicate nodes leak between this graph's splits** (Platonov et al. 2023), which inflates "
    "every score here, the published one too."
)


def add(folders: list[Path], path: Path = RUNS) -> None:
    runs = _read(path) if path.exists() else None
    for folder in folders:
        new = _finished_runs(folder)
        if runs is not None:
            replaced = runs.set_index(ROW).index.isin(new.set_index(ROW).index)
            new = pd.concat([runs[~replaced], new])
        runs = new
    assert runs is not None
    results.write_frame(runs.sort_values([*ROW, "seed"]), path)


def write(path: Path = RUNS, page: Path = PAGE) -> None:
    write_text(page, regenerated(page.read_text(encoding="utf-8"), path))


def regenerated(page: str, path: Path = RUNS) -> str:
    """The page, with the tables of `path` between its markers."""
    before, _, rest = page.partition(START)
    _, end, after = rest.partition(END)
    if not end:
        raise UsageError(f"The page needs the lines {START} and {END}, in that order.")
    return f"{before}{START}\n\n{_leaderboard(_read(path))}\n{END}{after}"


def _read(path: Path) -> pd.DataFrame:
    runs = results.read_runs(path)
    return runs.assign(options=runs["options"].astype(object).fillna("").astype(str))


def _finished_runs(folder: Path) -> pd.DataFrame:
    plan = results.read_versioned(folder / results.PLAN)
    runs = results.read_runs(folder / results.RESULTS)
    if plan["validation_only"]:
        raise UsageError(f"{folder} was run with --validation_only, so it has no test scores.")
    # Publishing only the seeds that survived would flatter a method.
    if (runs["status"] == "ok").sum() != plan["count"] * len(plan["entries"]):
        raise UsageError(f"{folder} has failed or missing runs. Repeat its command first.")
    if runs["recipe"].str.endswith((".yaml", ".yml", ".json")).any():
        raise UsageError(f"{folder} ran config files, which readers lack. Make them recipes.")
    repeats = [f"--{plan['repeats']}", str(plan["count"])]

    def command(run: pd.Series) -> str:
        chosen = ["--models", run["model"], "--datasets", run["data"]]
        chosen = ["--recipes", run["recipe"]] if run["recipe"] else chosen
        return shlex.join(["zoo", "bench", *chosen, *repeats, *plan["flags"]])

    runs = runs.assign(options=_options(plan["flags"]), command=runs.apply(command, axis="columns"))
    return runs.assign(torch=plan["versions"]["torch"])


def _options(flags: list[str]) -> str:
    """The flags that set a row apart from its model's defaults, beyond what its table says."""
    pairs = re.findall(r"--(\S+?)[= ](.*?)(?= --|$)", " ".join(flags))
    shown = ("data.task", "data.variant", "data.split", "wandb")
    return ", ".join(sorted(f"{k.rpartition('.')[2]} {v}" for k, v in pairs if k not in shown))


def _leaderboard(runs: pd.DataFrame) -> str:
    textbook = runs["recipe"].str.startswith("textbook/")
    blocks = [NOTES]
    for task, title in SECTIONS.items():
        own = runs[~textbook & (runs["task"] == task)]
        settings = own.groupby(summary.SETTING)
        blocks += [f"### {title}"] if len(own) else []
        for key, group in sorted(
            settings, key=lambda item: (_place(item[0][0], DATA_ORDER), item[0])
        ):
            blocks += _setting(dict(zip(summary.SETTING, key, strict=True)), group)
    if textbook.any():
        blocks += ["### Textbook recipes", _textbook(runs[textbook])]
    return "\n\n".join(blocks) + "\n"


def _setting(setting: dict[str, str], runs: pd.DataFrame) -> list[str]:
    published = PUBLISHED.get((setting["data"], setting["task"], _source(setting)), {})
    metric = _metric(runs)
    rows = []
    for (recipe, model, options), own in sorted(
        runs.groupby(["recipe", "model", "options"]),
        key=lambda item: (item[0][0], _place(item[0][1], MODEL_ORDER), item[0]),
    ):
        name = (f"`{recipe}` ({model})" if recipe else model) + (options and f", {options}")
        figure = published.get("best" if recipe.startswith("best/") else model, "")
        rows.append([name, _score(own, metric), _runs(own), figure, _command(own)])
    blocks = [f"#### {render.describe(setting | {'task': ''})}"]
    if _leaks(setting):
        blocks.append(LEAK)
    blocks.append(
        _table(["method", render.with_unit(metric), "runs", "published", "command"], rows)
    )
    if "best" in published and not runs["recipe"].str.startswith("best/").any():
        blocks.append(f"Best published figure found: {published['best']}.")
    return blocks


def _textbook(runs: pd.DataFrame) -> str:
    rows = []
    for _, own in runs.groupby(["recipe", "options"]):
        first, metric = own.iloc[0], _metric(own)
        name = f"`{first['recipe']}`" + (first["options"] and f", {first['options']}")
        setting = render.describe({**first, "task": ""})
        setting += ", duplicate nodes leak" if _leaks(first) else ""
        figure = TEXTBOOK.get((first["data"], first["model"]), "")
        score = [render.with_unit(metric), _score(own, metric), _runs(own)]
        rows.append([name, setting, *score, figure, _command(own)])
    header = ["recipe", "data", "metric", "score", "runs", "published, one run", "command"]
    return _table(header, rows)


def _source(setting: dict[str, str]) -> str:
    if setting["variant"] == "musae" and setting["task"] == "classification":
        return "musae"  # Its features are not the published benchmark's.
    if setting["split"] == "numbered":
        return setting["variant"]
    return setting["split"]


def _leaks(setting: dict[str, str] | pd.Series) -> bool:
    return setting["data"] in ("Chameleon", "Squirrel") and setting["variant"] != "filtered"


def _metric(runs: pd.DataFrame) -> Metric:
    metric = summary.headline(runs["task"].iloc[0], runs.dropna(axis="columns", how="all").columns)
    assert metric is not None
    return metric


def _score(runs: pd.DataFrame, metric: Metric) -> str:
    return render.mean_and_sd(runs[metric.name].mean(), runs[metric.name].std(), metric)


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
