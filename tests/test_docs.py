"""Runs the manual: each page's `bash` and `python` blocks, in order, in one folder."""

import re
import shlex
import sys
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

import pytest

from scripts import manual
from zoo import registry

ROOT = Path(__file__).parents[1]
PAGES = manual.pages()


def name(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    return re.findall(r"^```(bash|python)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def run_commands(text, cli):
    for line in text.replace("\\\n", " ").splitlines():
        if words := shlex.split(line, comments=True):
            assert words[0] == "zoo"
            cli(*words[1:], expect=0)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name)
def test_the_pages_commands_run(page, cli, monkeypatch):
    for folder in ("examples", "configs"):
        Path(folder).symlink_to(ROOT / folder)
    for names in (registry.MODELS, registry.DATA, registry.AGGREGATORS, registry.TASKS):
        monkeypatch.setattr(names, "_registered", {})
    namespace = {"__name__": "manual"}
    for language, text in blocks(page):
        if language == "python":
            exec(compile(text, str(page), "exec"), namespace)
            continue
        run_commands(text, cli)


def test_the_examples_in_the_help_of_fit_run(cli):
    Path("examples").symlink_to(ROOT / "examples")
    examples = cli("fit", "--help").stdout.partition("\nexamples:\n")[2]
    commands = re.findall(r"^  zoo (?:.*\\\n)*.*", examples, re.M)
    assert len(commands) == 4
    for command in commands:
        run_commands(command if "epochs" in command else f"{command} --trainer.max_epochs 1", cli)


@pytest.mark.parametrize("section", manual.SECTIONS)
def test_generated_text_is_current(section):
    if section == "commands" and sys.version_info[:2] != (3, 11):
        pytest.skip("Each Python lays out argparse's help in its own way.")
    pinned = f"torch-geometric=={version('torch-geometric')}"
    if section == "aggregators" and pinned not in (ROOT / "constraints.txt").read_text().split():
        pytest.skip("The page has the arguments of the pinned PyG.")
    texts = (page.read_text("utf-8") for page in PAGES)
    (committed,) = [s[2] for t in texts for s in manual.SECTION.finditer(t) if s[1] == section]
    remedy = "The text is stale. Renew it with `python3 scripts/dev.py python scripts/manual.py`."
    assert committed.strip() == manual.generate(section), remedy


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_ci_calls_the_readmes_test_command():
    (command,) = re.findall(r"^python3 \S+ pytest[^#\n]*", PAGES[0].read_text("utf-8"), re.M)
    assert command.strip() in (ROOT / ".ci" / "run").read_text()


def test_the_readmes_scores_are_the_leaderboards():
    readme, results = (
        (ROOT / page).read_text("utf-8") for page in ("README.md", "docs/results.md")
    )
    rows = re.findall(r"^\| `--(?:model|recipe) .*?` \| (.*) \|$", readme, re.M)
    graphs = ["Cora", "CiteSeer", "PubMed", "Chameleon (filtered)", "Squirrel (filtered)"]
    tables = (results.partition(f"#### {graph},")[2] for graph in graphs)
    plain = [re.search(r"^\| GCN \| (.*?) \|", table, re.M)[1] for table in tables]
    recipes = (graph.lower().replace(" (filtered)", "-filtered") for graph in graphs)
    best = [
        re.search(rf"^\| `best/{name}` .*?([\d.]+ ± [\d.]+)", results, re.M)[1] for name in recipes
    ]
    assert [row.split(" | ") for row in rows] == [plain, best]


@pytest.mark.parametrize(
    ("models", "row", "headline"),
    [("GCN|GraphSAGE", "the eight", "GraphSAGE is"), ("GAT", "the four", "a step of GAT")],
)
def test_the_readmes_speeds_are_the_means_of_the_cases(models, row, headline):
    speed = (ROOT / "docs/speed.md").read_text("utf-8")
    cases = re.findall(rf"^\| (?:{models}), \w+, .*?([\d.]+)×", speed, re.M)
    mean = f"{geometric_mean(map(float, cases)):.1f}×"
    assert re.search(rf"^\| {row} .*?([\d.]+×)", speed, re.M)[1] == mean
    assert f"{headline} {mean}" in PAGES[0].read_text("utf-8")
