"""One run in Weights & Biases: opened without prompts, and closed with all that it produced."""

import io
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

import PIL.Image
import wandb
from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError
from zoo.errors import Refused
from zoo.module import GraphModule
from zoo.storage.client_paths import WORKER_ROOT, as_on_client
from zoo.storage.records import Arguments, Result, with_rules
from zoo.tracking import figures
from zoo.tracking.diagnostics import diagnose
from zoo.tracking.experiment import Experiment
from zoo.tracking.labels import RunLabels
from zoo.training import internals

#: The pictures are logged under this prefix.
#: The metric that ranks a run on its own data, negated if lower is better.
SCORE = "score"
PICTURES = "diagnostics/"
#: How long the end of a run waits for its upload, unless WANDB_FINISH_TIMEOUT says otherwise.
FINISH_SECONDS = 60
_SETTING = ("model", "data", "variant", "task", "split", "split_index", "direction", "seed")
_FORBIDDEN = "/\\#?%:"


def check_project(name: str) -> tuple[str | None, str]:
    """The entity, if one is given, and the project of `--wandb [ENTITY/]PROJECT`."""
    entity, _, project = name.rpartition("/")
    if not 0 < len(project) <= 128 or set(entity + project) & set(_FORBIDDEN):
        raise UsageError(
            "--wandb takes PROJECT or ENTITY/PROJECT, of at most 128 characters and without "
            f"{' '.join(_FORBIDDEN)}, not {name!r}."
        )
    return entity or None, project


def obstacle() -> str | None:
    """Why W&B cannot be reached, or `None` if it can. This never prompts."""
    if wandb.setup().settings.mode not in ("online", "shared"):
        return "W&B is set to work offline"
    try:
        # The client gives up on the server after 10 seconds.
        return None if wandb.login(prompt=False, verify=True) else "there is no W&B API key"
    except wandb.Error as error:
        return f"W&B cannot be reached or refuses the key ({str(error).splitlines()[0]})"


def adjust(logger: Arguments, experiment: Experiment | None) -> None:
    """Ready the settings of a WandbLogger that `--trainer.logger` names, in place."""
    options = logger.setdefault("init_args", {})
    # `conclude` logs the checkpoint, and Lightning's own way raises when offline.
    options.pop("log_model", None)
    # The client's helper process keeps the working folder that it started in.
    options["save_dir"] = str(Path(options.get("save_dir") or ".").absolute())
    if experiment is not None:
        passed_on = logger["dict_kwargs"] = logger.get("dict_kwargs") or {}
        if not options.get("group") and not passed_on.get("group"):
            (options if "group" in options else passed_on)["group"] = experiment.group
    if not options.get("offline"):
        _go_offline_if_needed()


def logger_for(
    name: str, labels: RunLabels, run_dir: Path, experiment: Experiment | None, resumed: bool
) -> Logger:
    """The logger for `--wandb NAME`."""
    entity, project = check_project(name)
    _go_offline_if_needed()
    method = (experiment and experiment.method) or labels["model"]
    earlier = sorted(run_dir.glob("wandb/*run-*/run-*.wandb")) if resumed else []
    logger = WandbLogger(
        project=project,
        entity=entity,
        name=f"{method}-{labels['data']}-seed{labels['seed']}",
        id=earlier[-1].stem.removeprefix("run-") if earlier else None,
        resume="allow" if earlier else None,
        group=experiment.group if experiment else None,
        save_dir=run_dir.absolute(),
        # A run that never reaches `conclude` still says what it was.
        config=labels,
        settings=wandb.Settings(silent=True),
    )
    internals.drop_anonymous_option(logger)
    return logger


def open_run(logger: WandbLogger) -> None:
    settings = wandb.setup().settings
    before = settings.finish_timeout, settings.finish_timeout_raises
    # A run copies these as it opens. Without them it would wait for a lost server for ever.
    settings.finish_timeout = settings.finish_timeout or FINISH_SECONDS
    settings.finish_timeout_raises = True
    try:
        _ = logger.experiment
    except wandb.Error as error:
        cause = str(error).strip().partition("\n")[0]
        if "timed out" not in cause.lower():
            raise Refused(
                f"W&B refused the run: {cause}. Check the entity and the project, and that your "
                "key may write there, or set WANDB_MODE=offline."
            ) from error
        _go_offline(f"W&B did not open the run ({cause})")
        _ = logger.experiment
    finally:
        settings.finish_timeout, settings.finish_timeout_raises = before


def conclude(
    logger: WandbLogger,
    model: GraphModule,
    datamodule: GraphDataModule,
    labels: RunLabels,
    result: Result,
    run_dir: Path,
) -> None:
    run = logger.experiment
    setting = {name: result.get(name) for name in _SETTING}
    run.config.update({**labels, **setting}, allow_val_change=True)
    tested = any(name.startswith("test/") for name in result["metrics"])
    run.log(
        {
            PICTURES + name: wandb.Image(
                PIL.Image.open(io.BytesIO(figures.draw(picture, "png"))),
                caption=f"{figures.title_of(picture)}: {picture['scope']}",
            )
            for name, picture in diagnose(model, datamodule, tested).items()
        }
    )
    # Left alone, the summary would hold the last epoch's values and not the kept weights'.
    run.summary.update(with_rules(result))
    metric = model.task.metric(f"{'test' if tested else 'val'}/{result.get('headline')}")
    if (value := result["metrics"].get(metric.name)) is not None:
        score = value if metric.higher_is_better else -value
        run.summary.update({"ranked_by": metric.name, SCORE: score})
    run.summary.update({name: result.get(name) for name in ("epochs", "best_epoch", "seconds")})
    files = [run_dir / name for name in ("best.ckpt", "config.yaml")]
    _log_model(run, [file for file in files if file.exists()], result)
    _close(run, exit_code=0)


def _log_model(run: Any, files: list[Path], result: Result) -> None:
    # Until it is uploaded, an artifact waits outside the run's folder, and so on a worker.
    if not (run.offline and WORKER_ROOT in os.environ):
        artifact = wandb.Artifact(f"model-{run.id}", "model", metadata=as_on_client(dict(result)))
        try:
            for file in files:
                artifact.add_file(str(file))
            run.log_artifact(artifact, aliases=["best"])
            return
        except (wandb.Error, OSError) as error:
            # An artifact needs the server and a writable home. A run's own files need neither.
            said = f"The model goes to W&B under Files, not as an artifact: {error}"
            print(said, file=sys.stderr)
    folder = Path(run.dir, "model")
    folder.mkdir(exist_ok=True)
    for file in files:
        run.save(shutil.copy(file, folder), base_path=run.dir, policy="end")


def abandon() -> None:
    if wandb.run is not None:
        _close(wandb.run, exit_code=1)


def _close(run: Any, exit_code: int) -> None:
    folder = shlex.quote(run.settings.sync_dir)
    if run.offline:
        where = f"W&B run saved offline. To upload it: wandb login, then wandb sync {folder}"
    else:
        where = "" if run.disabled else f"W&B run: {run.url}"
    try:
        run.finish(exit_code=exit_code)
    except TimeoutError:
        where = (
            "W&B did not take the whole run in time (see WANDB_FINISH_TIMEOUT), and any later runs "
            f"log offline. To upload the rest: wandb sync --include-online {folder}"
        )
        wandb.setup().settings.mode = "offline"
    if where:
        print(where, file=sys.stderr)


@rank_zero_only
def _go_offline_if_needed() -> None:
    settings = wandb.setup().settings
    if settings.mode in ("online", "shared") and (reason := obstacle()):
        _go_offline(reason)


def _go_offline(reason: str) -> None:
    print(f"Logging offline, because {reason}.", file=sys.stderr)
    # For this process's later runs too, which then need not wait for the server again.
    wandb.setup().settings.mode = "offline"
