"""Runs the manual: each page's `bash` and `python` blocks, in order, in one folder."""

import re
import shlex
from pathlib import Path

import pytest

from zoo import registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def name(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    return re.findall(r"^```(bash|python)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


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
        for line in text.replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                assert words[0] == "zoo"
                cli(*words[1:], expect=0)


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
    for method, row in zip(("GCN", "`best/[^|]*"), rows, strict=True):
        tables = (results.partition(f"#### {graph},")[2] for graph in graphs)
        measured = [re.search(rf"^\| {method} \| (.*?) \|", table, re.M)[1] for table in tables]
        assert row.split(" | ") == measured
