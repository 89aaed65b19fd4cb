import pandas as pd
import pytest
from lightning.pytorch.callbacks import Callback

import datamodules
import zoo
from tests.api.test_fit import Counter, Net, frames
from zoo.experiments.results import read_runs

SHORT = {"trainer": {"max_epochs": 2}}


def tables(shift=0):
    data = frames() | {"target": "club"}
    data["nodes"].loc[0, "friends"] += shift
    return data


def test_a_benchmark_gives_the_commands_rows_and_either_resumes_it(cli):
    flags = "--models GCN MLP --datasets KarateClub --seeds 2 --model.lr 0.1 --trainer.max_epochs 2"
    cli("bench", *flags.split(), "--output", "command")
    keywords = {"seeds": 2, "model": {"lr": 0.1}, **SHORT}
    runs = zoo.bench(["GCN", "MLP"], ["KarateClub"], output="function", **keywords)
    expected = read_runs("command/results.csv")
    pd.testing.assert_frame_equal(runs.drop(columns="seconds"), expected.drop(columns="seconds"))
    assert "4 of 4 runs are done" in cli("bench", *flags.split(), "--output", "function").stderr


def test_named_instances_are_copied_for_each_run():
    models = {"narrow": zoo.models.GCN(hidden=4), "wide": zoo.models.GCN(hidden=32)}
    counter, data = Counter(), datamodules.KarateClub(split="random")
    trainer = {"max_epochs": 2, "callbacks": [counter]}
    runs = zoo.bench(models, {"club": data}, splits=2, trainer=trainer)
    assert list(runs["model"]) == ["narrow"] * 2 + ["wide"] * 2 and set(runs["data"]) == {"club"}
    assert models["wide"].spec is None and counter.epochs == 0
    wide = {"class_path": "GCN", "hidden": 32}
    alone = zoo.fit(wide, {"class_path": data, "split_index": 1}, seed=1, quiet=True, **SHORT)
    assert runs["test/loss"][3] == pytest.approx(alone.metrics["test/loss"])
    with pytest.raises(zoo.UsageError, match="name them in a mapping"):
        zoo.bench(list(models.values()), data)


def test_seeds_share_an_instances_weights_only_when_asked():
    with pytest.raises(zoo.UsageError, match="same_weights=True"):
        zoo.bench([Net()], "KarateClub", seeds=2, **SHORT)
    with pytest.raises(zoo.UsageError, match="same_weights=True"):
        zoo.tune(Net(), "KarateClub", seeds=2, **SHORT)
    assert len(zoo.bench([Net()], "KarateClub", seeds=2, same_weights=True, **SHORT)) == 2


@pytest.mark.parametrize(("function", "more"), [("bench", {}), ("tune", {"trials": 1})])
def test_another_frame_does_not_get_the_old_results(function, more):
    def go(shift):
        return getattr(zoo, function)("MLP", tables(shift), seeds=1, output="out", **more, **SHORT)

    pd.testing.assert_frame_equal(go(0), go(0))
    with pytest.raises(zoo.UsageError, match=r"data has changed since.*another `output`"):
        go(1)


def test_a_study_keeps_what_an_instance_chose_and_its_best_trial_trains(capsys):
    space = {"hidden": (4, [4, 4]), "layers": None}
    trials = zoo.tune(
        zoo.models.GCN(lr=0.03), "KarateClub", trials=2, seeds=1, space=space, **SHORT
    )
    assert "zoo.fit(config=" in capsys.readouterr().out
    assert "model.lr" not in trials and trials["model.weight_decay"].dtype == float
    run = zoo.fit(config=trials.attrs["best"], quiet=True)
    assert run.model.settings["lr"] == 0.03
    assert run.metrics["val/acc"] == pytest.approx(trials["val/acc"].max())


def test_objects_that_cannot_reach_a_worker_are_refused():
    class Local(Callback):
        pass

    with pytest.raises(zoo.UsageError, match="leave out `workers`"):
        zoo.bench("MLP", "KarateClub", workers=2, trainer={"callbacks": [Local()]})
