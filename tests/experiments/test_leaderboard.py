import json
import shlex
from pathlib import Path

import pytest

from benchmarks import leaderboard
from datamodules.errors import UsageError
from tests.compatibility.test_format_1 import FIXTURES
from tests.experiments.support import TINY, read_csv, runs_of
from zoo.experiments import results

SUMMARY = f"{leaderboard.SUMMARY_START}\nstale\n{leaderboard.SUMMARY_END}"
PAGE = f"Before\n{SUMMARY}\n{leaderboard.START}\nstale\n{leaderboard.END}\nAfter\n"
RUNS = Path("runs.csv")


def bench_folder(name, scores, flags=(), validation_only=False, ranking=None, **columns):
    folder = Path(name)
    results.write_results(runs_of(scores, **columns), folder)
    plan = json.loads((FIXTURES / "format-1-benchmark/bench.json").read_text())
    plan["entries"] = dict.fromkeys(scores, plan["entries"]["gcn-synthetic"])
    plan |= {"flags": flags, "validation_only": validation_only, "versions": {"torch": "2.13.0"}}
    (folder / "bench.json").write_text(json.dumps(plan | {"metric": ranking}))
    return folder


def test_the_published_page_matches_the_committed_runs():
    page = leaderboard.PAGE.read_text(encoding="utf-8")
    assert page == leaderboard.regenerated(page), "Run: python benchmarks/leaderboard.py write"


def test_new_runs_replace_only_their_own_row():
    pool = ["--model.aggregator", "pool"]
    first = bench_folder("a", {"GCN": [0.1, 0.2], "GraphSAGE": [0.7, 0.7]})
    leaderboard.add([first, bench_folder("b", {"GraphSAGE": [0.6, 0.6]}, pool)], RUNS)
    leaderboard.add([bench_folder("c", {"GCN": [0.80, 0.82]})], RUNS)
    page = leaderboard.regenerated(PAGE, RUNS)
    assert "| GCN | 81.0 ± 1.4 | 2 seeds | 81.5† | `zoo bench --models GCN --datasets Cora" in page
    assert "| GraphSAGE | 70.0 ± 0.0 |" in page
    assert "| GraphSAGE, aggregator pool | 60.0 ± 0.0 |" in page
    assert page.startswith("Before\n") and page.endswith("\nAfter\n") and "stale" not in page
    assert leaderboard.regenerated(page, RUNS) == page


def test_a_recipe_with_another_model_replaces_its_old_row():
    for model in ("APPNP", "GRAND"):
        leaderboard.add([bench_folder(model, {model: [0.7, 0.8]}, recipe="best/x")], RUNS)
    assert read_csv(RUNS)["model"].tolist() == ["GRAND", "GRAND"]


@pytest.mark.parametrize(
    ("variant", "split", "published", "leaks"),
    [
        ("geom-gcn", "geom-gcn", "79.7 (Dir-GNN)", True),
        ("geom-gcn", "random", "", True),
        ("geom-gcn", "grouped", "", False),
        ("filtered", "numbered", "46.3 (tuned GCN)", False),
    ],
)
def test_published_figures_and_the_leak_follow_the_setting(variant, split, published, leaks):
    setting = {"data": "Chameleon", "variant": variant, "split": split, "recipe": "best/x"}
    leaderboard.add([bench_folder("a", {"GCN": [0.5, 0.5]}, **setting)], RUNS)
    page = leaderboard.regenerated(PAGE, RUNS)
    assert f"| 2 seeds | {published} |" in page
    assert ("‡" in page) == leaks


def test_textbook_recipes_and_links_have_their_own_tables():
    folders = [
        bench_folder("a", {"GCN": [0.7, 0.9]}, recipe="textbook/gcn-cora"),
        bench_folder("b", {"GCN": [0.9, 0.9]}, metric="test/auroc", task="link", split="random"),
    ]
    leaderboard.add(folders, RUNS)
    _, links, textbook = leaderboard.regenerated(PAGE, RUNS).split("\n### ")
    assert "| 90.0 ± 0.0 | 2 seeds | 91.0† (GAE) |" in links
    assert "| 80.0 ± 14.1 | 70.0 to 90.0 | 2 seeds | 79.7 |" in textbook


def test_the_summary_alone_has_the_best_recipes_each_by_its_benchmarks_metric():
    link = {"task": "link", "split": "random"}
    best = bench_folder(
        "a", {"GCN": [0.5, 0.7]}, ranking="test/hits@100", metric="test/hits@100", **link
    )
    runs = read_csv(best / "results.csv").assign(recipe="best/x", **{"test/auroc": 0.99})
    runs.to_csv(best / "results.csv", index=False)
    plain = bench_folder("b", {"GCN": [0.9, 0.9]}, metric="test/auroc", **link)
    leaderboard.add([best, plain], RUNS)
    opening, by_auroc = leaderboard.regenerated(PAGE, RUNS).split("\n#### ")
    assert (
        "| `best/x` | GCN | test/hits@100 (%) | 60.0 ± 14.1 | 2 seeds | 89.7† (NCNC) |" in opening
    )
    assert "90.0" not in opening and "best/x" not in by_auroc
    assert "--seeds 2 --metric test/hits@100" in opening and opening.count("60.0") == 1


def test_partial_benchmarks_are_not_published():
    with pytest.raises(UsageError, match="failed or missing"):
        leaderboard.add([bench_folder("a", {"GCN": [0.8, None]})], RUNS)
    with pytest.raises(UsageError, match="validation_only"):
        leaderboard.add([bench_folder("b", {"GCN": [0.8, 0.8]}, validation_only=True)], RUNS)
    assert not RUNS.exists()


def test_a_rows_command_repeats_its_runs(cli):
    cli(
        "bench", "--models", "MLP", "--datasets", "Synthetic", "--splits", 2, "--output", "a", *TINY
    )
    leaderboard.add([Path("a")], RUNS)
    cli(*shlex.split(leaderboard.regenerated(PAGE, RUNS).split("`")[1])[1:])
    assert read_csv("DIR/results.csv")["test/loss"].tolist() == read_csv(RUNS)["test/loss"].tolist()
