"""What `zoo list` and `--model.help` say, against the classes themselves."""

import inspect
import re
import sys

import pytest

import datamodules
import zoo
from zoo import registry
from zoo.cli.list import summary_of
from zoo.registry import Entry


@pytest.mark.parametrize(("kind", "names"), [("models", registry.MODELS), ("data", registry.DATA)])
def test_list_describes_each_name_as_its_class_does(cli, kind, names):
    listed = dict(line.split(maxsplit=1) for line in cli("list", kind).stdout.splitlines()[1:])
    for entry in names.built_in:
        assert listed[entry.name] == inspect.getdoc(names.load(entry.name)).splitlines()[0]


def test_list_describes_each_task(cli):
    assert re.search(r"^  link +Link prediction", cli("list", "tasks").stdout, re.M)


@pytest.mark.parametrize(
    ("target", "summary"),
    [
        ("shelf.nets:Net", "A small net."),
        ("shelf:Net", "A small net."),
        ("shelf:Absent", ""),
        ("shelf.absent:Net", ""),
        ("shelf.broken:Net", ""),
        ("no_such_package.nets:Net", ""),
    ],
)
def test_a_plug_in_is_described_without_being_imported(tmp_path, monkeypatch, target, summary):
    (package := tmp_path / "shelf").mkdir()
    (package / "__init__.py").write_text("from .nets import Net")
    (package / "nets.py").write_text('class Net:\n    """A small net.\n\n    More."""')
    (package / "broken.py").write_text("def (")
    monkeypatch.syspath_prepend(tmp_path)
    assert summary_of(Entry("Net", target, "shelf")) == summary
    assert "shelf" not in sys.modules


def shown_defaults(text, task):
    shown = {}
    for name, defaults in re.findall(r"^  --(?:\w+\.)?(\w+)  \(.*default (.*)\)$", text, re.M):
        for value, _, tasks in (part.partition(" for ") for part in defaults.split("; ")):
            if not tasks or task in tasks.split(", "):
                shown[name] = value
    return shown


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("GCN", "classification"),
        ("GCN", "embedding"),
        ("GCN", "ranking"),
        ("GraphSAGE", "regression"),
        ("GAT", "classification"),
        ("GAT", "link"),
        ("GCNII", "classification"),
        ("GRAND", "classification"),
        ("LightGCN", "link"),
        ("Node2Vec", "embedding"),
    ],
)
def test_help_gives_the_defaults_that_a_built_model_takes(cli, name, task):
    shown = shown_defaults(cli("fit", "--model.help", name).stdout, task)
    model = getattr(zoo.models, name)()
    model.attach(datamodules.Synthetic(60, task=task))
    taken = dict(model.hparams) | {n: model.run_default(n) for n in ("max_epochs", "patience")}
    assert {"hidden", "lr", "weight_decay", "max_epochs", "patience"} <= shown.keys()
    assert shown == {option: str(taken[option]) for option in shown}
    # These two follow the data, as their descriptions say.
    hidden = {option for option, value in taken.items() if value is not None} - shown.keys()
    assert hidden <= {"input_dropout", "optimizer"}
