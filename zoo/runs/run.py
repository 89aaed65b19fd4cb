"""One training run, from its configuration to `result.json`."""

import re
import shlex
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from datamodules.errors import UsageError
from zoo import tracking
from zoo.module import NonFiniteLoss
from zoo.runs import display, signals
from zoo.runs import result as results
from zoo.runs.assembly import Parts, assemble, attached
from zoo.runs.checkpointing import Checkpointer
from zoo.runs.config import Config, Settings, as_run
from zoo.runs.errors import Interrupted, RunFailed, lost_process
from zoo.runs.folder import RunFolder
from zoo.runs.library_noise import without_noise
from zoo.runs.resuming import check_resumable
from zoo.storage import checkpoint as checkpoints

# Bad settings that Lightning and torch report with plain exceptions.
_MISTAKES = "`val_check_interval`|Early stopping conditioned|SyncBatchNorm"


def run(
    config: Config,
    *,
    test: bool = True,
    callbacks: Iterable[Callback] = (),
    quiet: bool = False,
    experiment: tracking.Experiment | None = None,
) -> dict[str, Any]:
    """Train, or resume from `ckpt_path`, then score the kept weights.

    Args:
        config: What `zoo.runs.config.resolve` returns.
        test: Whether to score the test split.
        callbacks: Further callbacks for the Trainer.
        quiet: Print nothing.
        experiment: The benchmark or search that the run belongs to, for W&B.

    Returns:
        The content of `result.json`.
    """
    started = time.monotonic()
    settings = Settings()
    settings.add_config(config)
    config, resumed = settings.config(), None
    if path := config.get("ckpt_path"):
        config["ckpt_path"] = str(checkpoints.locate(path, "last"))
        resumed = checkpoints.read(Path(config["ckpt_path"]))
        if not resumed.get("optimizer_states"):
            raise UsageError(f"{path} holds weights only, so training cannot resume from it.")
    checkpointer = Checkpointer(
        (resumed or {}).get("run", {}).get("id") or uuid.uuid4().hex, resumed
    )
    with_bar = not quiet and config["trainer"].get("enable_progress_bar") is not False
    callbacks = [*callbacks, *([display.Progress()] if with_bar else []), checkpointer]

    with without_noise(), signals.handling():
        parts = assemble(config | {"trainer": _without_loggers(config)}, resumed, callbacks)
        model, datamodule, trainer = parts = attached(parts, config)
        _settle_limits(config, parts)
        checkpointer.config = as_run(config, model, datamodule)
        if resumed is not None:
            check_resumable(checkpointer.config, model, datamodule, resumed)
        checkpointer.evaluation_digest = datamodule.evaluation_digest
        speaks = trainer.is_global_zero and not quiet
        with _folder(config, trainer, checkpointer) as run_dir:
            trainer.loggers = _loggers(config, checkpointer.config, run_dir, experiment)
            if speaks:
                _announce(parts, run_dir, resumed)
            _fit(parts, checkpointer, run_dir)
            result = _score(parts, checkpointer, test)
            result["resumed"] = resumed is not None
            result["seconds"] = round(time.monotonic() - started, 3)
            if trainer.is_global_zero:
                results.write(result, run_dir / "result.json")
                tracking.finish(
                    trainer, model, datamodule, checkpointer.config, result, run_dir, experiment
                )
    if speaks:
        print(
            f"Trained {result['epochs']} epochs in {result['seconds']:.1f} s, "
            f"and kept epoch {result['best_epoch']}.\n"
        )
        display.show_metrics(result["metrics"], model.task)
        print(f"\nSaved in {run_dir}")
    return result


def _without_loggers(config: Config) -> dict[str, Any]:
    """Loggers need the run's folder, which the Trainer's processes must first agree on."""
    return config["trainer"] | {"logger": False}


def _loggers(
    config: Config, resolved: Config, run_dir: Path, experiment: tracking.Experiment | None
) -> list[Any]:
    config = resolved | {"trainer": config["trainer"], "ckpt_path": config.get("ckpt_path")}
    loggers = tracking.loggers_for(config, run_dir, experiment)
    asked = config["trainer"].get("logger")
    if asked is True:
        asked = {"class_path": "CSVLogger", "init_args": {"save_dir": str(run_dir)}}
    if asked:
        settings = Settings(values={"trainer.logger": asked})
        made = settings.cli.instantiate(settings.parse(), "trainer").logger
        loggers += made if isinstance(made, list) else [made]
    return loggers


def _settle_limits(config: Config, parts: Parts) -> None:
    model, _, trainer = parts
    if config["patience"] is None:
        config["patience"] = model.run_default("patience")
    if trainer.max_epochs is None:
        limit = model.run_default("max_epochs") if trainer.max_steps == -1 else -1
        config["trainer"]["max_epochs"] = trainer.fit_loop.max_epochs = limit


@contextmanager
def _folder(config: Config, trainer: Trainer, checkpointer: Checkpointer) -> Iterator[Path]:
    """The first process claims the folder and tells the others."""
    outcome: Path | UsageError | None = None
    if trainer.is_global_zero:
        try:
            checkpointer.folder = RunFolder.claim(config, checkpointer.run_id)
            outcome = checkpointer.folder.path
        except UsageError as error:
            outcome = error
    outcome = trainer.strategy.broadcast(outcome)
    if isinstance(outcome, UsageError):
        raise outcome
    assert outcome is not None
    try:
        trainer._default_root_dir = str(outcome)  # type: ignore[attr-defined]
        yield outcome
    except BaseException as error:
        tracking.abandon()
        mistake = isinstance(error, UsageError) and not checkpointer.has_trained
        if checkpointer.folder and (mistake or not (outcome / "last.ckpt").exists()):
            checkpointer.folder.discard()
        raise
    finally:
        if checkpointer.folder:
            checkpointer.folder.release()


def _announce(parts: Parts, run_dir: Path, resumed: dict[str, Any] | None) -> None:
    model, datamodule, _ = parts
    display.show_notes(datamodule)
    weights = sum(weight.numel() for weight in model.parameters())
    action = "Training" if resumed is None else f"Resuming after epoch {resumed['epoch']}:"
    print(
        f"{action} {type(model).__name__} ({weights:,} weights) on {type(datamodule).__name__} "
        f"({datamodule.graph.num_nodes:,} nodes, {datamodule.spec.task}) in {run_dir}",
        flush=True,
    )


def _fit(parts: Parts, checkpointer: Checkpointer, run_dir: Path) -> None:
    model, datamodule, trainer = parts
    stop, failure = checkpointer.stop, None
    with signals.handling(stop.note):
        try:
            # Lightning ignores Ctrl-C after one; the inner context puts our handler back.
            with signals.handling(stop.note):
                trainer.fit(model, datamodule=datamodule)
        except (Exception, KeyboardInterrupt) as error:
            failure = error
        stop.hold()
        try:
            checkpointer.write(finished=failure is None)
        except OSError as error:
            raise RunFailed(
                f"Cannot write to {run_dir}: {error.strerror or error}. "
                "The checkpoints that were there are intact."
            ) from error
    resume = f"Resume with: zoo fit --ckpt_path {shlex.quote(str(run_dir / 'last.ckpt'))}"
    resume = resume if checkpointer.latest else ""
    if isinstance(failure, KeyboardInterrupt) or (stop.signal and trainer.world_size == 1):
        number = stop.signal or getattr(failure, "signal", 2)
        raise Interrupted(number, f"Interrupted. {resume}".strip()) from None
    if isinstance(failure, NonFiniteLoss):
        raise RunFailed(f"{failure} The checkpoints hold earlier, finite weights.") from failure
    if isinstance(failure, MisconfigurationException) or re.search(_MISTAKES, str(failure)):
        raise UsageError(" ".join(str(failure).split())) from failure
    if failure is not None and lost_process(failure):
        if stop.signal:
            raise Interrupted(stop.signal, f"Interrupted. {resume}".strip()) from None
        raise RunFailed(f"Another process of this job has ended. {resume}".strip()) from failure
    if failure is not None:
        raise failure


def _score(parts: Parts, checkpointer: Checkpointer, test: bool) -> dict[str, Any]:
    model, datamodule, trainer = parts
    kept, seed = checkpointer.kept, checkpointer.config["seed_everything"]
    if kept is not None:
        # The other processes get the first one's weights when Lightning starts a stage.
        model.load_state_dict(kept["state_dict"])
    epochs = trainer.current_epoch
    best_epoch = trainer.strategy.broadcast(kept and kept["epoch"])
    row = next((row for row in checkpointer.record.history if row["epoch"] == best_epoch), {})
    metrics: dict[str, Any] = {name: row[name] for name in row if name.startswith("train/")}
    for stage in ("val", "test") if test else ("val",):
        metrics |= results.evaluate(trainer, model, datamodule, stage, seed)
    outcome = {"run_id": checkpointer.run_id, "epochs": epochs, "best_epoch": best_epoch}
    return results.describe(trainer, model, datamodule, seed) | outcome | {"metrics": metrics}
