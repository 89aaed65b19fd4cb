"""Each private part of Lightning and jsonargparse that the zoo leans on still does its job."""

import inspect
import re
import signal
import subprocess
from pathlib import Path

import pytest
import torch
from jsonargparse import ArgumentParser
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger, WandbLogger
from lightning.pytorch.trainer.states import RunningStage

import zoo
from zoo.training import internals

BATCHES = torch.utils.data.DataLoader(range(3))


class Line(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, internals.steps_done(self.trainer)))
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def plain(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(accelerator="cpu", **quiet | options)


def test_no_other_module_reaches_into_the_libraries():
    private = re.compile(
        r"fit_loop|\._(trainer|hparams\w*|log_hyperparams|wandb_init|typehint|instantiate\w*)\b"
        r"|\b(trainer|strategy|launcher|logger|profiler|parser|action)\._[a-z]"
        r"|from (lightning|jsonargparse)\S*(\._| import (.*, )?_)"
    )
    root = Path(zoo.__file__).parents[1]
    files = [*root.glob("zoo/**/*.py"), *root.glob("datamodules/**/*.py")]
    assert [file.name for file in files if private.search(file.read_text("utf-8"))] == [
        "internals.py"
    ]


def test_the_loops_count_steps_and_go_on_from_a_boundary(tmp_path):
    model, trainer = Line(), plain()
    assert internals.trainer_of(model) is None
    internals.settle(trainer, tmp_path / "here", max_epochs=1)
    trainer.fit(model, BATCHES)
    assert internals.trainer_of(model) is trainer
    assert trainer.default_root_dir == str(tmp_path / "here")
    epoch, loops = internals.loop_state(trainer)
    assert (epoch, model.seen) == (0, [(0, 0), (0, 1), (0, 2)])

    class Restore(Callback):
        def on_fit_start(self, trainer, module):
            internals.restore_loops(trainer, loops)

    model, trainer = Line(), plain(max_epochs=2, callbacks=[Restore()])
    trainer.fit(model, BATCHES)
    assert (trainer.global_step, model.seen) == (6, [(1, 0), (1, 1), (1, 2)])


def test_settings_and_metrics_reach_a_logger():
    model, trainer = Line(), plain(max_epochs=1, logger=CSVLogger("logs", "", ""))
    model.hparams["width"] = 7
    internals.keep_hyperparameters(model)
    trainer.fit(model, BATCHES)
    internals.send_to_loggers(trainer, {"score": torch.tensor(0.25)})
    assert "width: 7" in Path("logs/hparams.yaml").read_text()
    assert "0.25" in Path("logs/metrics.csv").read_text()


def test_the_wandb_logger_still_passes_the_retired_option():
    logger = WandbLogger(offline=True)
    assert "anonymous" in logger._wandb_init
    internals.drop_anonymous_option(logger)
    assert "anonymous" not in logger._wandb_init


@pytest.mark.parametrize("alone", [True, False])
def test_lightning_takes_sigterm_unless_told_not_to(alone):
    before, during = signal.getsignal(signal.SIGTERM), []

    class Look(Callback):
        def on_train_start(self, *_):
            during.append(signal.getsignal(signal.SIGTERM))

    trainer = plain(max_steps=1, callbacks=[Look()])
    if alone:
        internals.leave_signals_alone(trainer)
    trainer.fit(Line(), BATCHES)
    assert (during == [before]) == alone


def test_only_ddp_starts_scripts(monkeypatch):
    monkeypatch.setattr("os.environ", {"MASTER_PORT": "29500"})
    monkeypatch.setattr(subprocess, "Popen", lambda command, env, **_: env["LOCAL_RANK"])
    launcher = plain(devices=3, strategy="ddp").strategy.launcher
    assert internals.launches_scripts(launcher)
    assert internals.start_children(launcher) == ["1", "2"]
    assert not internals.launches_scripts(plain(devices=2, strategy="ddp_spawn").strategy.launcher)


def test_the_parser_tells_its_flags_and_their_types():
    parser = ArgumentParser()
    parser.add_argument("--model.hidden", type=list[int] | None, default=[3])
    action = internals.parser_actions(parser)["model.hidden"]
    assert (internals.type_hint(action), action.default) == (list[int] | None, [3])


@pytest.mark.parametrize("profiler", [None, "simple"])
def test_lighter_hooks_are_the_same_hooks_without_the_inspection(profiler, monkeypatch):
    class Validated(Line):
        def validation_step(self, batch, batch_idx):
            self.seen.append(batch_idx)

    def fit(lighten, epochs):
        hooks, inspected, callback, model = [], [], Callback(), Validated()
        for name in filter(re.compile("on_").match, dir(Callback)):
            setattr(callback, name, lambda *_, name=name: hooks.append(name))
        trainer = plain(max_epochs=epochs, callbacks=[callback], profiler=profiler)
        lighten(trainer)
        with monkeypatch.context() as patch:
            for name in ("getfullargspec", "signature"):
                real = getattr(inspect, name)
                patch.setattr(inspect, name, lambda f, real=real: inspected.append(f) or real(f))
            trainer.fit(model, BATCHES, BATCHES)
        return (hooks, model.seen), len(inspected), trainer.profiler

    usual, short = fit(id, 3)[0], fit(internals.lighten_hooks, 1)[1]
    light, inspections, used = fit(internals.lighten_hooks, 3)
    assert light == usual and 0 < inspections <= short
    assert RunningStage.TRAINING == "TRAIN" and RunningStage.TRAINING in {"train"}
    if profiler:
        assert len(used.recorded_durations["run_training_batch"]) == 9


def test_a_model_that_notes_its_hooks_quickly_can_still_log():
    class Logging(internals.QuickHooks, Line):
        def on_train_epoch_end(self):
            self.log("weight", self.weight.sum())

    trainer = plain(max_epochs=1)
    trainer.fit(Logging(), BATCHES)
    assert trainer.callback_metrics["weight"] == pytest.approx(0.7)
