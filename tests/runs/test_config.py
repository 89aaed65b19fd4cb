from pathlib import Path

import pytest
import yaml

from tests.runs.support import DATA, SMALL, epochs, result
from zoo.config import recipes
from zoo.config.resolved import resolve


def test_flags_come_in_any_order_and_names_in_any_case():
    usual = resolve(["--model", "GCN", "--model.hidden", "[8,4]", "--data", "KarateClub"])
    assert usual == resolve(["--model.init_args.hidden=[8, 4]", "--data=karateclub", "--model=gcn"])
    assert usual.model.arguments["hidden"] == [8, 4]
    assert (usual.seed_everything, usual.trainer["devices"]) == (0, 1)


def test_flags_beat_files_and_files_beat_recipes():
    Path("a.yaml").write_text("model: {lr: 1e-3, dropout: 0.1}\ntrainer: {max_epochs: 7}\n")
    config = resolve(
        ["--model.dropout", "0.3", "--config", "a.yaml", "--recipe", "textbook/gcn-cora"]
    ).stored()
    model = config["model"]["init_args"]
    assert (model["lr"], model["dropout"], config["trainer"]["max_epochs"]) == (1e-3, 0.3, 7)
    assert config["data"]["class_path"] == "Cora"


@pytest.mark.parametrize("model", ["VanillaGNN", "MLP"])
def test_another_class_keeps_the_settings_that_it_accepts(model):
    recipe = ["--recipe", "textbook/gcn-cora"]
    before, after = resolve(recipe), resolve([*recipe, "--model", model, "--data", "Synthetic"])
    assert (after.model.name, after.data.name) == (model, "Synthetic")
    for name in ("hidden", "lr", "dropout", "weight_decay"):
        assert after.model.arguments[name] == before.model.arguments[name]
    assert after.trainer == before.trainer


@pytest.mark.parametrize("name", recipes.names())
def test_every_recipe_resolves_and_has_a_summary(name):
    classes = SMALL if name.startswith("devices/") else []
    classes = ["--data.train=train.txt"] if name == "best/wn18rr" else classes
    assert resolve(["--recipe", name, *classes]).stored()["format_version"] == 2
    assert recipes.summary_of(name)


def test_lightnings_optimizer_flags_and_dictionary_entries():
    flags = (
        "--optimizer.momentum 0.9 --optimizer SGD --optimizer.lr 0.2 --lr_scheduler StepLR "
        "--lr_scheduler.init_args.step_size 3 --model.lr_scheduler_args.gamma 1e-1"
    )
    model = resolve([*SMALL, *flags.split()]).stored()["model"]["init_args"]
    assert (model["optimizer"], model["lr"]) == ("SGD", 0.2)
    assert model["optimizer_args"] == {"momentum": 0.9}
    assert model["lr_scheduler_args"] == {"step_size": 3, "gamma": 0.1}


@pytest.mark.parametrize("text", ["007", "2024", "no", "1e3", "a: b", "x.json"])
def test_text_stays_text(text):
    Path("x.json").write_text("{}")
    table = ["--model", "GCN", "--data", "TableGraph", "--data.edges", "x.json"]
    data = resolve([*table, "--data.target", text]).stored()["data"]["init_args"]
    assert (data["target"], data["edges"]) == (text, "x.json")


def test_printed_and_saved_configs_repeat_the_run_in_new_folders(cli):
    Path("printed.yaml").write_text(cli("fit", "--print_config", *SMALL, *epochs(4)).stdout)
    assert not Path("runs").exists()
    cli("fit", "--config", "printed.yaml", "--run_dir", "first")
    saved = yaml.safe_load(Path("first/config.yaml").read_text())
    assert saved["data"]["init_args"]["task"] == "classification"
    assert saved["model"]["init_args"]["lr"] > 0 and saved["patience"] > 0
    for _ in range(2):
        cli("fit", "--config", "first/config.yaml")
    again = [result(folder)["metrics"] for folder in Path("runs").iterdir()]
    assert again == [result("first")["metrics"]] * 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model GNC", "Did you mean GCN?"),
        ("--data Corra", "Did you mean Cora?"),
        ("--model.hiden 4", "Did you mean --model.hidden?"),
        ("--max_epochs 4", "Did you mean --trainer.max_epochs?"),
        ("--trainer.max_epoch 4", "Did you mean --trainer.max_epochs?"),
        ("--patiense 4", "Did you mean --patience?"),
        ("--recipe textbook/gcn-kora", "Did you mean textbook/gcn-cora?"),
        ("--model.hidden 0", "--model.hidden must be at least 1"),
        ("--model.hidden wide", "--model.hidden cannot be"),
        ("--model.hidden 8 8", "write a list"),
        ("--model.lr", "--model.lr"),
        ("--model.lr nan", "--model.lr"),
        ("--keep worst", "--keep cannot be"),
        ("--patience -1", "at least 0"),
        ("--seed_everything -1", "at least 0"),
        ("--run_dir", "needs a value"),
        ("--trainer.max_epochs 0", "at least 1"),
        ("--trainer.max_epochs many", "--trainer.max_epochs cannot be"),
        ("--trainer.precision 12", "--trainer.precision cannot be"),
        ("--trainer.accelerator abacus", "abacus"),
        ("--trainer.devices 0", "devices"),
        ("--trainer.strategy ddp_spawn", "auto or ddp"),
        ("--trainer.logger Nothing", "Nothing"),
        ("--trainer.val_check_interval 9", "val_check_interval"),
        ("--optimizer Adamm", "Did you mean Adam?"),
        ("--lr_scheduler StepLR", "step_size"),
        ("--data.fanout [2,2,2,2]", "hops"),
        ("--data.fanout 15,10", "Write a list"),
        ("--data.fanout [99999999999999999999]", "--data.fanout takes"),
        ("--data.val_size 1.5", "or a count"),
        ("--model.hidden 65536 --model.layers 3", "the limit is"),
        ("--trainer.num_nodes 2", "needs a launcher"),
        ("--trainer.callbacks WeightAveraging", "Weight averaging"),
        ("--config absent.yaml", "absent.yaml"),
        ("--ckpt_path absent", "no checkpoint"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(cli, flags, message):
    error = cli("fit", *SMALL, "--run_dir", "run", *flags.split(), expect=2).stderr
    assert message in error and error.count("\n") == 1 and len(error) < 450
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"model: [", "not valid YAML"),
        (b"\xff\xfe\x00", "not valid YAML"),
        (b"- 1", "mapping"),
        (b"trainer: 3", "mapping"),
        (b"format_version: 3", "version 3"),
        (b"modle: GCN", "Did you mean --model?"),
        (b"model: {init_args: {hiden: 3}}", "Did you mean --model.hidden?"),
        (b"model: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_bad_config_files(cli, content, message):
    Path("bad.yaml").write_bytes(content)
    assert message in cli("fit", *SMALL, "--config", "bad.yaml", expect=2).stderr


def test_commands_and_classes_must_be_named(cli):
    assert "Did you mean fit?" in cli("fitt", expect=2).stderr
    assert "--model" in cli("fit", *DATA, expect=2).stderr
    assert "Did you mean models?" in cli("list", "model", expect=2).stderr


def test_help_for_each_class(cli):
    assert "--patience" in cli("fit", "--help").stdout
    text = cli("fit", "--model.help", "graphsage").stdout
    assert "--model.aggregator" in text and "Learning rate" in text
    assert "--data.num_nodes" in cli("fit", "--data", "Synthetic", "--help").stdout
    assert "--trainer.max_time" in cli("fit", "--trainer.help").stdout


@pytest.mark.parametrize("text", ["# calls", "#DIV/0!", "~", "NULL", "no", "007", "a: b"])
def test_text_stays_text_in_flags_and_saved_configs(text):
    flags = ["--model=GCN", "--data=TableGraph", "--data.edges=e.csv"]
    config = resolve([*flags, "--data.target", text, "--data.missing", text])
    Path("saved.yaml").write_text(yaml.safe_dump(config.stored()))
    arguments = resolve(["--config", "saved.yaml"]).stored()["data"]["init_args"]
    assert (arguments["target"], arguments["missing"], arguments["nodes"]) == (text, text, None)


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({}, []),
        ({"patience": "3", "model": {"hidden": "[8, 4]", "lr": 1, "l2": False}}, []),
        ({"model": {"optimizer_args": {"eps": 0.1}, "consistency": 0}}, ["--trainer.devices=[0]"]),
        ({"data": {"fanout": [3, 2], "split_seed": False}}, ["--trainer.max_epochs=2"]),
        ({"trainer": {"logger": {"class_path": "CSVLogger", "init_args": {"save_dir": "a"}}}}, []),
        ({}, ["--trainer.callbacks+=EarlyStopping", "--trainer.callbacks.monitor=val/loss"]),
        ({}, ["--trainer.callbacks=LearningRateMonitor"]),
    ],
)
def test_skipping_the_defaults_gives_what_a_full_parse_does(settings, flags):
    import copy

    from jsonargparse import ArgumentError

    from datamodules import Synthetic, UsageError
    from zoo.config.lightning_cli import cli_for
    from zoo.models import GCN

    cli = cli_for(GCN, Synthetic)
    try:
        full = cli.parser.parse_object(copy.deepcopy(settings))
        full = cli.parser.parse_args(flags, full, defaults=False)
    except ArgumentError:
        with pytest.raises(UsageError):
            cli.parse(settings, flags)
        return
    parsed, dumped = cli.parse(settings, flags), cli.parser.dump(full, skip_unset=False)
    assert parsed == full
    assert repr(cli.plain(parsed)) == repr(yaml.safe_load(dumped))
