"""One training run, from its configuration to `result.json`."""

import copy
import re
import shlex
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from datamodules.base import GraphDataModule
from datamodules.batching.batch import leaving_devices
from datamodules.errors import UsageError
from zoo.base.steps import NonFiniteLoss
from zoo.config.resolved import Config
from zoo.config.settings import Settings
from zoo.errors import Interrupted, RunFailed, broken_job
from zoo.nn.mixture import Ensemble
from zoo.runs import (
    closing,
    devices,
    display,
    ensembling,
    fine_tuning,
    processes,
    refitting,
    score_warnings,
    signals,
)
from zoo.runs import result as results
from zoo.runs.assembly import Parts, assemble
from zoo.runs.checkpointing import Checkpointer
from zoo.runs.finished import Run
from zoo.runs.folder import RunFolder
from zoo.runs.inputs import present_inputs
from zoo.runs.library_noise import without_noise
from zoo.runs.resuming import check_resumable
from zoo.storage import checkpoint as checkpoints
from zoo.storage.json_files import write_record
from zoo.storage.records import Checkpoint, Metrics, Result
from zoo.tasks.calibration import Calibration
from zoo.tasks.rivals import rule_metrics
from zoo.tracking.experiment import Experiment
from zoo.tracking.tracker import Tracker, abandon
from zoo.training import internals
from zoo.training.distributed import refusing_together
from zoo.training.heap import keeping_freed_memory

# Bad settings that Lightning and torch report with plain exceptions.
_MISTAKES = "`val_check_interval`|Early stopping conditioned|SyncBatchNorm"


def train(
    config: Config,
    *,
    test: bool = True,
    callbacks: Iterable[Callback] = (),
    quiet: bool = False,
    experiment: Experiment | None = None,
    data: GraphDataModule | None = None,
    in_place: bool = False,
    managed: bool = False,
    compared: bool = False,
    logs: Path | None = None,
) -> Run:
    """Train, or resume from `ckpt_path`, then calibrate and score the kept weights.

    Args:
        config: What `zoo.config.resolved.resolve` returns.
        test: Whether to score the test split.
        callbacks: Further callbacks for the Trainer.
        quiet: Print nothing.
        experiment: The benchmark or search that the run belongs to, for W&B.
        data: What `config.build("data")` gave earlier, so that several runs read it once.
        in_place: Use the model and the callbacks that Python gave, and not copies of them.
        managed: Whether a benchmark, study or search has chosen the folder, inside its own.
        compared: Whether the model is one of several, some of which may leave inputs unused.
        logs: Where loggers write, if not in the run's folder.
    """
    started = time.monotonic()
    resumed = checkpoints.read(config.ckpt_path) if config.ckpt_path else None
    if resumed is not None and not (resumed.get("optimizer_states") or "members" in resumed):
        raise UsageError(f"{config.ckpt_path} holds weights only, so training cannot resume.")
    run_id = resumed["run"]["id"] if resumed and "run" in resumed else uuid.uuid4().hex
    checkpointer = Checkpointer(run_id, resumed and dict(resumed), managed)
    with_bar = not quiet and config.trainer.get("enable_progress_bar") is not False
    own, bar = list(callbacks), [display.Progress()] * with_bar

    with without_noise(), signals.handling(), leaving_devices():
        data = data or config.build("data")
        other = config.model.cls.stand_ins.get(data.task or data.usual_task)
        if other and not managed and not any(key.startswith("model.") for key in config.given):
            config = config.derive({"model": other})
        # Loggers need the run's folder, which the Trainer's processes must first agree on.
        unlogged = config.derive({"trainer.logger": False} if "logger" in config.trainer else {})
        data = data.for_refit() if config.refit else data
        in_place &= config.ensemble == 1  # Each member starts from the instance as it is now.
        callbacks = [*own, *bar, checkpointer] if config.ensemble == 1 else [checkpointer]
        earlier = None if resumed else fine_tuning.earlier_model(config)
        model, datamodule, trainer = parts = assemble(
            unlogged, resumed, callbacks, data, in_place, learns=True, earlier=earlier
        )
        ensembling.check(config, model, resumed)
        settled = checkpointer.config = config.as_run(model, datamodule)
        if resumed is not None:
            check_resumable(settled, model, datamodule, resumed)
        carried = refitting.carried_calibration(config, datamodule.spec) if config.refit else None
        model.calibrates = config.calibrate and carried is None
        model.is_compared |= compared
        checkpointer.evaluation_digest = datamodule.evaluation_digest
        checkpointer.inputs = present_inputs(config)
        speaks = trainer.is_global_zero and not quiet
        claim = partial(
            RunFolder.claim, run_id, config.ckpt_path, config.run_dir, config.folder_stem, managed
        )
        with _folder(claim, trainer, checkpointer) as run_dir:
            internals.settle(trainer, logs or run_dir, settled["trainer"]["max_epochs"])
            tracker = Tracker(settled, config.model.name, run_dir, experiment, logs)
            asked = copy.deepcopy(settled["trainer"].get("logger"))
            loggers = tracker.loggers(asked, resumed is not None)
            if "logger" in config.objects("trainer"):
                more = config.build("trainer", in_place).logger
            else:
                more = _make_loggers(asked, logs or run_dir)
            trainer.loggers = [*loggers, *(more if isinstance(more, list | tuple) else [more])]
            with refusing_together(trainer.world_size):
                if trainer.is_global_zero:
                    tracker.begin(trainer)
            if speaks:
                _announce(parts, run_dir, resumed)
            faults = datamodule.warnings
            if trainer.is_global_zero:
                score_warnings.show(faults)
            if earlier and trainer.is_global_zero and not managed:
                with _writing(run_dir):
                    fine_tuning.keep_copy(config, earlier, run_dir)
            if config.refit:
                refitting.refit_members(parts, config, partial(train, data=data))
            if config.ensemble == 1:
                _fit(parts, checkpointer, run_dir)
            else:
                one = partial(train, data=data, test=False, quiet=True, managed=True)
                members = (
                    # A study prunes by one curve.
                    one(each, callbacks=bar + own * (index == 0), compared=compared)
                    for index, each in enumerate(ensembling.configs(config, run_dir, resumed))
                )
                _join(parts, checkpointer, run_dir, members, speaks)
            result = _score(parts, checkpointer, test, carried)
            model.calibrates = model.learns = False
            with _writing(run_dir):
                checkpointer.write_calibration()
            result["seconds"] = round(time.monotonic() - started, 3)
            if config.refit:
                result["refit"] = config.refit
            doubts = score_warnings.about_scores(datamodule, result["metrics"])
            result["warnings"] = faults + doubts
            if trainer.is_global_zero:
                write_record(result, run_dir / "result.json")
                tracker.finish(trainer, model, datamodule, result)
    if speaks:
        display.show_kept(
            result, config.keep == "best" and checkpointer.record.best_epoch is not None
        )
        display.show_metrics(result, model.task)
        print(f"\nSaved in {run_dir}")
    if trainer.is_global_zero and test:
        score_warnings.show(doubts)
    finished = Run(run_dir)
    finished.result, finished.model = result, model.eval()
    finished._epochs = checkpointer.record.history
    return finished


def _make_loggers(asked: Any, run_dir: Path) -> Any:
    """The logger or loggers that the value of `--trainer.logger` describes."""
    if asked is True:
        asked = {"class_path": "CSVLogger", "init_args": {"save_dir": str(run_dir)}}
    if not asked:
        return []
    settings = Settings(values={"trainer.logger": asked})
    return settings.cli.instantiate(settings.parse(), "trainer").logger


@contextmanager
def _folder(
    claim: Callable[[], RunFolder], trainer: Trainer, checkpointer: Checkpointer
) -> Iterator[Path]:
    """The first process claims the folder and tells the others."""
    with refusing_together(trainer.world_size):
        if trainer.is_global_zero:
            checkpointer.folder = claim()
    outcome: Any = trainer.strategy.broadcast(checkpointer.folder and checkpointer.folder.path)
    try:
        yield outcome
    except BaseException as error:
        abandon()
        mistake = isinstance(error, UsageError) and not checkpointer.has_trained
        if checkpointer.folder and (mistake or not (outcome / "last.ckpt").exists()):
            checkpointer.folder.discard()
        raise
    finally:
        if checkpointer.folder:
            checkpointer.folder.release()


def _announce(parts: Parts, run_dir: Path, resumed: Checkpoint | None) -> None:
    model, datamodule, trainer = parts
    display.show_notes(datamodule)
    display.show_choices(model)
    weights = sum(weight.numel() for weight in model.parameters())
    if model.start is not None and resumed is None:
        display.show_start(model.start, model)
    name = model.method_name(type(model).__name__, model.settings)
    data = datamodule.dataset
    action = "Training" if resumed is None else f"Resuming after epoch {resumed['epoch']}:"
    action = "Resuming" if resumed and "members" in resumed else action
    print(
        f"{action} {name} ({weights:,} weights) on {type(datamodule).__name__} "
        f"({len(data.rows):,} {data.structure.unit}s, {datamodule.spec.task}) "
        f"in {run_dir}, using {devices.described(trainer)}",
        flush=True,
    )


@contextmanager
def _writing(run_dir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunFailed(
            f"Cannot write to {run_dir}: {error.strerror or error}. "
            "The checkpoints that were there are intact."
        ) from error


def _fit(parts: Parts, checkpointer: Checkpointer, run_dir: Path) -> None:
    model, datamodule, trainer = parts
    stop, failure, task = checkpointer.stop, None, model.task
    # An epoch that is chosen by its intervals must measure them as the kept weights will.
    watched = task.wants.values and task.metric(task.monitor).calibrated
    model.region = closing.training_region(model, datamodule) if watched else None
    with signals.handling(stop.note), keeping_freed_memory():
        try:
            # Lightning ignores Ctrl-C after one; the inner context puts our handler back.
            with signals.handling(stop.note), processes.saving_if_blocked(checkpointer.write):
                trainer.fit(model, datamodule=datamodule)
        except (Exception, KeyboardInterrupt) as error:
            failure = error
        stop.hold()
        with _writing(run_dir):
            checkpointer.write(finished=failure is None)
    resume = _resume(run_dir) if checkpointer.latest else ""
    broken, alone = broken_job(failure), trainer.world_size == 1
    if isinstance(failure, KeyboardInterrupt) or (stop.signal and (broken or alone)):
        number = stop.signal or getattr(failure, "signal", 2)
        raise Interrupted(number, f"Interrupted. {resume}".strip()) from None
    if isinstance(failure, NonFiniteLoss):
        has_weights = (run_dir / "best.ckpt").exists()
        saved = " The checkpoints hold earlier, finite weights." if has_weights else ""
        raise RunFailed(f"{failure}{saved}") from failure
    if isinstance(failure, MisconfigurationException) or re.search(_MISTAKES, str(failure)):
        raise UsageError(" ".join(str(failure).split())) from failure
    if broken:
        raise RunFailed(f"{broken}\n{resume}".strip()) from failure
    if failure is not None:
        raise failure


def _join(
    parts: Parts, checkpointer: Checkpointer, run_dir: Path, members: Iterable[Run], speaks: bool
) -> None:
    """Make the model the mean of the members. The first one's curves stand for all."""
    model, done = parts.model, list[Run]()
    if not (checkpointer.folder and checkpointer.folder.resumed):
        with _writing(run_dir):
            checkpointer.adopt(model, [], -1)
            checkpointer.write()  # So that the folder can be resumed from now on.
    try:
        for member in members:
            done.append(member)
            if speaks:
                display.show_member(len(done), member.result)
    except KeyboardInterrupt as stop:
        raise Interrupted(getattr(stop, "signal", 2), f"Interrupted. {_resume(run_dir)}") from None
    model.spec, model.encoder = done[0].model.spec, Ensemble([each.model.encoder for each in done])
    model.member_epochs = [each.result["best_epoch"] or 0 for each in done]
    model.task.calibration, model.region = model.task.uncalibrated(parts.datamodule), None
    with _writing(run_dir):
        checkpointer.adopt(model, done[0]._epochs, model.member_epochs[0])
        checkpointer.write(finished=True)


def _resume(run_dir: Path) -> str:
    return f"Resume with: zoo fit --ckpt_path {shlex.quote(str(run_dir / 'last.ckpt'))}"


def _score(
    parts: Parts, checkpointer: Checkpointer, test: bool, carried: Calibration | None
) -> Result:
    """A refit has its calibration `carried` over, and only training scores."""
    model, datamodule, trainer = parts
    profiled: Any = trainer
    if not profiled.profiler.filename:
        profiled.profiler = PassThroughProfiler()  # Or each stage would print a table.
    kept, seed = checkpointer.kept, checkpointer.config["seed_everything"]
    if kept is not None:
        # The other processes get the first one's weights when Lightning starts a stage.
        model.load_state_dict(kept["state_dict"])
    members = model.member_epochs
    epochs = len(checkpointer.record.history) if members else trainer.current_epoch
    best_epoch = trainer.strategy.broadcast(kept["epoch"] if kept else None)
    row = next((row for row in checkpointer.record.history if row["epoch"] == best_epoch), {})
    metrics: Metrics = {name: row[name] for name in row if name.startswith("train/")}
    if model.calibrates and model.task.wants.values:
        sample = partial(closing.training_sample, trainer, model, datamodule)
        amounts = torch.tensor(datamodule.examples.evaluation("train").target)
        model.task.begin_calibration(sample, amounts)
    if model.task.wants.values and (model.calibrates or carried):
        model.region = closing.training_region(model, datamodule)
    stages = ["val", "test"] if test else ["val"]
    if carried is not None:
        model.task.calibration, stages = carried, []
    for stage in stages:
        metrics |= results.evaluate(trainer, model, datamodule, stage, seed)
    if test:
        for name, value in closing.training_scores(trainer, model, datamodule).items():
            metrics.setdefault(name, value)  # A user's callback may have logged its own.
    result: Result = {
        **results.describe(trainer, model, datamodule, seed),
        "run_id": checkpointer.run_id,
        "epochs": epochs,
        "best_epoch": best_epoch,
        "scored": closing.counts(model.task, datamodule, metrics),
        "metrics": metrics,
        "baselines": rule_metrics(model.task, datamodule, stages),
        "resumed": checkpointer.is_resumed,
        "trained_on": (model.spec or datamodule.spec).origin.key,
        "warnings": [],
    }
    if members:
        result["members"] = members
    if model.start is not None:
        result["init_from"] = model.start
    return result
