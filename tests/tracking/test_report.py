import base64
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

import datamodules
from tests.experiments.support import runs_of
from zoo.experiments import results

LABELS = ["<script>x</script>", r"$\oops{$", '_"a" & 日本']


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.text, self.links, self.guides = set(), "", [], 0
        self.feed(Path(folder, "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.guides += tag == "figcaption"
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    @property
    def pictures(self):
        """The text of each image. A link to anything but an embedded SVG fails here."""
        prefix = "data:image/svg+xml;base64,"
        assert all(link.startswith(prefix) for link in self.links)
        files = [base64.b64decode(link.removeprefix(prefix)) for link in self.links]
        return ["".join(ElementTree.fromstring(file).itertext()) for file in files]


@pytest.fixture
def run(cli):
    labels = ['"{}"'.format(label.replace('"', '""')) for label in LABELS]
    nodes = [f"n{n},{n % 3 + n / 100},{labels[n % 3]}" for n in range(30)]
    Path("nodes.csv").write_text("\n".join(["id,x,label", *nodes]), encoding="utf-8")
    Path("edges.csv").write_text("source,target\n" + "".join(f"n{n},n{n + 3}\n" for n in range(27)))
    files = ["--data.nodes=nodes.csv", "--data.edges=edges.csv", "--data.target=label"]
    cli(
        "fit", "--model=GCN", "--data=TableGraph", *files, "--trainer.max_epochs=3", "--run_dir=run"
    )
    return Path("run")


def test_a_runs_page_is_self_contained_and_labels_stay_text(cli, run):
    cli("report", run)
    page = Page(run)
    accuracy = json.loads((run / "result.json").read_text())["metrics"]["test/acc"]
    assert f"{100 * accuracy:.1f}%" in page.text
    assert "script" not in page.tags
    graph, confusion, _, projection, precision, _, *curves = page.pictures
    named = (graph, confusion, projection, precision)
    assert all(label in each for label in LABELS for each in named)
    assert page.guides == len(page.pictures) and "30 nodes, 27 linked pairs" in page.text
    assert "average precision" in page.text and "how many were scored186" in page.text
    assert "train/loss" in "".join(curves)

    Path("nodes.csv").unlink()
    cli("report", run)
    assert Page(run).pictures == page.pictures


def test_pictures_that_an_earlier_release_saved_gain_the_graph_while_the_data_is_there(cli, run):
    cli("report", run)
    saved = json.loads((run / "diagnostics.json").read_text())
    del saved["sketch"], saved["pictures"]["embedding"]["legend"]
    for has_data in (True, False):
        (run / "diagnostics.json").write_text(json.dumps(saved))
        cli("report", run)
        assert ("The graph" in Page(run).text) == has_data and "Embeddings" in Page(run).text
        Path("nodes.csv").unlink(missing_ok=True)


def test_coras_topics_are_named_for_readers_and_numbered_in_tables(cli, mirror):
    # The original data set names its topics. No two are of one size, so sizes identify them.
    listed = re.findall(r"(\d+) +\S+% +\d (.+)", cli("info", "--data=Cora").stdout)
    assert {topic: int(size) for size, topic in listed} == {
        "Case Based": 298,
        "Genetic Algorithms": 418,
        "Neural Networks": 818,
        "Probabilistic Methods": 426,
        "Reinforcement Learning": 217,
        "Rule Learning": 180,
        "Theory": 351,
    }
    assert datamodules.Cora(positive=3).spec.positive == 3
    assert datamodules.Cora(positive="neural networks").spec.positive == 3
    assert datamodules.CiteSeer().class_titles() == list("012345")
    cli("fit", "--model=GCN", "--data=Cora", "--trainer.max_epochs=1", "--run_dir=run")
    cli("report", "run")
    assert all("1 Reinforcement Learning" in each for each in Page("run").pictures[:2])
    cli("predict", "--ckpt_path=run", "--output=p.csv")
    header, first = (line.split(",") for line in Path("p.csv").read_text().splitlines()[:2])
    assert [name.strip('"') for name in header[2:9]] == [f"prob_{n}" for n in range(7)]
    assert first[1].strip('"').isdigit()


def test_without_data_or_result_the_page_keeps_its_curves(cli, run):
    Path("nodes.csv").unlink()
    cli("report", run)
    page = Page(run)
    assert "nodes.csv" in page.text and "test/acc" in page.text
    assert "train/loss" in "".join(page.pictures)
    (run / "result.json").unlink()
    (run / "best.ckpt").unlink()
    cli("report", run)
    assert "has not finished" in Page(run).text


def test_another_graph_is_not_drawn_beside_the_runs_scores(cli, run):
    Path("edges.csv").write_text("source,target\nn0,n1\n")
    cli("report", run)
    assert "graph has changed" in Page(run).text


@pytest.mark.parametrize("model", ["Constant", "LabelPropagation", "Trees"])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_baseline_has_its_pictures_and_no_curve_of_one_epoch(cli, model, task):
    flags = ["--data=Synthetic", "--data.num_nodes=60", "--data.task", task, "--run_dir=run"]
    cli("fit", "--model", model, *flags, *["--trainer.max_epochs=2"] * (model == "Trees"))
    assert "left out" not in cli("report", "run").stderr
    text = Page("run").text
    assert "Error by node degree" in text and ("Learning curves" in text) == (model == "Trees")


def test_an_automatic_choice_shows_its_verdict_leaderboard_and_warnings(cli, run):
    result = json.loads((run / "result.json").read_text())
    gain = {"metric": "test/acc", "with_it": 0.9, "without": 0.87, "low": 0.01, "high": 0.05}
    gain["sentence"] = "The graph adds <b>3 points."
    result |= {"graph_gain": gain, "warnings": ["<i>Leak"]}
    (run / "result.json").write_text(json.dumps(result))
    (run / "leaderboard.csv").write_text(
        "model,val/auroc,share,epochs,seconds,status,val/acc,test/auroc,run,error\n"
        "Blend,0.91,1,1,0.52,ok,0.8,0.9,.,\n"
        "Trees,0.875,0.25,40,3,ok,0.7,,candidates/a,\n"
        "GAT,,,,,failed,,,candidates/b,<script>\n"
    )
    cli("report", run)
    page = Page(run)
    rows = ["Blend91.090.0100%10.5ok", "Trees87.5–25%403.0ok", "GAT–––––failed<script>"]
    places = [page.text.index(each) for each in ("<i>Leak", "<b>3 points", *rows, "Confusion")]
    assert places == sorted(places) and not {"i", "script"} & page.tags
    (run / "leaderboard.csv").write_text("model\nBlend\n")
    assert "Cannot read" in cli("report", run, expect=2).stderr


def test_a_benchmarks_page_ranks_its_methods(cli):
    runs = runs_of({LABELS[0]: [0.8, 0.82], LABELS[1]: [0.5, 0.6, None]}, error="<script>")
    results.write_results(runs, Path("bench"))
    cli("report", "bench")
    page = Page("bench")
    assert "script" not in page.tags
    assert "81.0 ± 1.4" in page.text and f"{LABELS[0]} vs {LABELS[1]}" in page.text
    assert LABELS[1] in page.pictures[0] and page.guides == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", "", "neither"),
        ("results.csv", "a,b\n1,2\n", "Cannot read"),
        ("result.json", "{", "Cannot read"),
        ("result.json", '{"format_version": 3}', "Upgrade"),
    ],
)
def test_other_folders_are_refused(cli, name, content, message):
    Path(name).write_text(content)
    assert message in cli("report", ".", expect=2).stderr
