import pytest

import zoo
from zoo.config import unknown_flags
from zoo.models import GraphSAGE

FIT = "fit --model GCN --data KarateClub"


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        (f"{FIT} --epochs 10", "--trainer.max_epochs?"),
        (f"{FIT} --num-epochs 10", "--trainer.max_epochs?"),
        (f"{FIT} --trainer.epohcs 10", "--trainer.max_epochs?"),
        (f"{FIT} --min_epochs 10", "--trainer.min_epochs?"),
        (f"{FIT} --learning_rate 0.1", "--model.lr?"),
        (f"{FIT} --batch-size 8", "--data.batch_size?"),
        (f"{FIT} --gpu", "--trainer.accelerator? It takes cpu, gpu"),
        (f"{FIT} --device cuda", "--trainer.accelerator?"),
        (f"{FIT} --out here", "--run_dir?"),
        (f"{FIT} --target y", "--data TableGraph"),
        (f"{FIT} --aggr max", "See --help"),
        (f"{FIT} -lr 0.1", "two dashes"),
        ("fit --model GraphSAGE --data KarateClub --aggr max", "--model.aggregator?"),
        ("tune --model GCN --data KarateClub --output o --n_trials 2", "--trials?"),
        ("tune --model GCN --data KarateClub --output o --device cpu", "--devices?"),
        ("auto --data KarateClub --time 2", "--minutes?"),
        ("train", "fit?"),
    ],
)
def test_a_guessed_flag_leads_to_the_real_one(cli, command, hint):
    assert hint in cli(*command.split(), expect=2).stderr


@pytest.mark.parametrize(
    ("keywords", "hint"),
    [
        ({"epochs": 10}, '`trainer={"max_epochs": ...}`'),
        ({"lr": 0.1}, '`model={"class_path": ..., "lr": ...}`'),
        ({"out": "here"}, "`run_dir`"),
    ],
)
def test_python_gets_a_hint_that_it_can_type(keywords, hint):
    with pytest.raises(zoo.UsageError) as caught:
        zoo.fit("GCN", "KarateClub", **keywords)
    assert f"Did you mean {hint}?" in str(caught.value)


def test_a_function_offers_its_own_keywords():
    with pytest.raises(zoo.UsageError, match="Did you mean `output`"):
        zoo.bench(["GCN"], ["KarateClub"], out="here")


def test_every_other_name_stands_for_a_flag_that_exists():
    from datamodules import TableGraph
    from zoo.config.lightning_cli import cli_for

    own = {"model", "data", "ckpt_path", "seeds"}
    assert {flags[-1] for flags in unknown_flags._MEANT.values()} - own <= set(
        cli_for(GraphSAGE, TableGraph).actions
    )
