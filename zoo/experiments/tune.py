"""A search with Optuna, scored on the validation mean over seeds. It never scores test nodes."""

import json
import math
import shlex
import sqlite3
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import filelock
import optuna
import pandas as pd
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import DatabaseError

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError, check_range
from zoo.config.flags import Flag, flag_names
from zoo.config.python_messages import worded
from zoo.config.resolved import Config, dump
from zoo.config.settings import read_yaml
from zoo.errors import RunFailed
from zoo.experiments import space as spaces
from zoo.experiments.pools.jobs import Failure, Job, halting
from zoo.experiments.pools.pool import Pool, say
from zoo.experiments.results import Row, write_frame
from zoo.experiments.resuming import (
    as_begun,
    as_settled,
    data_has_changed,
    differences,
    objects_digest,
)
from zoo.experiments.runner import configure, refuse_shared_weights
from zoo.experiments.trials import Pruning, Scored, score
from zoo.module import GraphModule
from zoo.runs.fine_tuning import attached
from zoo.runs.resuming import TRAINING_ONLY
from zoo.storage.atomic import write_text
from zoo.storage.comparison import identity
from zoo.storage.folders import STUDY, check_free, claiming
from zoo.storage.json_files import read_record
from zoo.storage.records import FORMAT_VERSION, FlagValues, Identity, Result, Study
from zoo.storage.upgrade import upgrade
from zoo.tracking.experiment import Experiment

_NAME = "zoo"
_SEARCH = ("space", "metric", "seeds")
# Pruning waits for this many complete trials, and in each for this many epochs.
_STARTUP_TRIALS, _WARMUP_EPOCHS = 5, 30


@dataclass
class _Underway:
    """A trial that this command has begun, with each finished seed's value."""

    trial: optuna.Trial
    #: The system frees this lock when the process dies, which is how orphans are known.
    alive: filelock.BaseFileLock
    values: dict[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Search:
    """`trials` counts the whole study's, so that repeating a command finishes it."""

    config: Config
    space: spaces.Space
    metric: str
    minimise: bool
    seeds: int
    trials: int
    prune: bool
    output: Path

    @classmethod
    def plan(
        cls,
        flags: Sequence[str | Flag],
        space: Any,
        metric: str | None,
        same_weights: bool = False,
        **options: Any,
    ) -> "Search":
        """Check the space and the data before any trial is spent."""
        for name in ("trials", "seeds"):
            check_range(f"--{name}", options[name], at_least=1)
        overrides, config = spaces.read_overrides(space), configure(flags)
        if options["seeds"] > 1 and not same_weights:
            refuse_shared_weights(config)
        model: Any = config.model.cls
        fixed, arguments = flag_names(flags), config.model.arguments
        if "model" in config.instances:
            chosen = [
                name for name in arguments if arguments[name] != config.default(f"model.{name}")
            ]
            fixed += [f"--model.{name}" for name in chosen]
        # A list with a value for each layer fixes the depth too.
        per_layer = [
            name for name in ("hidden", "dropout") if isinstance(arguments.get(name), list)
        ]
        if any(
            f"--model.{name}" in fixed or overrides.get(f"model.{name}", 0) is None
            for name in per_layer
        ):
            overrides = {"model.layers": None} | overrides
        if config.init_from:  # Its weights would fit no other shape.
            fixed += [f"--model.{name}" for name in arguments if not TRAINING_ONLY.fullmatch(name)]
        space = spaces.merge(model.search_space, overrides, fixed)
        for point in spaces.extremes(space):
            config.derive(point)
        objective = _objective(*attached(config), metric)
        return cls(config, space, *objective, **options)

    @halting()
    def run(self, pool: Pool) -> None:
        """Finish the study, and say which trial was best."""
        check_free(self.output, STUDY)
        with pool.opened([self.config.derive(point) for point in spaces.extremes(self.space)]):
            self._begun()._run_trials(pool)
        if (best := self._write_outputs()) is None:
            raise self._without_result()
        file = shlex.quote(str(self.output / "best.yaml"))
        print(
            f"Best: trial {best.number}, {self.metric} {best.value:.4f} ({describe(best.params)})"
        )
        print(worded(f"Train and test it: zoo fit --config {file}"))

    def table(self) -> pd.DataFrame:
        """A row for each trial that has ended."""
        trials = self._study().trials
        rows = [self._row(trial) for trial in trials if trial.state.is_finished()]
        # As objects, so that a choice such as `null` or 16 stays what it was.
        return pd.DataFrame(rows, dtype=object)

    def _begun(self) -> "Search":
        """With the settings that its study began with."""
        _storage.cache_clear()
        try:
            (self.output / ".locks").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot make the folder {self.output}: {error.strerror}.") from error
        # Several commands may share a study. Once it exists, it keeps all others out by itself.
        with self._lock("study"), claiming(self.output, STUDY):
            search = replace(self, config=self._open_study())
            self._release_orphans()
        return search

    def _run_trials(self, pool: Pool) -> None:
        """A job is one seed. The first decides whether the trial's others are run."""
        underway: dict[int, _Underway] = {}
        later: deque[Job] = deque()

        def first_seeds() -> Iterator[Job]:
            while begun := self._next_trial():
                underway[begun.trial.number] = begun
                yield self._job(begun.trial, 0)

        def next_job() -> Job | None:
            while later and later[0].subject[0] not in underway:
                later.popleft()
            return later.popleft() if later else next(new, None)

        new = first_seeds()
        try:
            for job, outcome in pool.spread(next_job):
                number, seed = job.subject
                if (begun := underway.get(number)) is None:
                    continue  # Another of its seeds has failed.
                if verdict := self._note(begun, seed, outcome):
                    underway.pop(number).alive.release()
                    say(f"Trial {number} ({describe(begun.trial.params)}): {verdict}")
                    self._write_outputs()
                elif seed == 0:
                    later.extend(self._job(begun.trial, each) for each in range(1, self.seeds))
        finally:
            for begun in underway.values():
                begun.alive.release()  # It is an orphan now, which the next command runs again.

    def _next_trial(self) -> _Underway | None:
        with self._lock("study"):
            # A seed for each trial makes a resumed search go on as if it had never stopped.
            study = self._study(seed=_spent(self._study()))
            if _spent(study) >= self.trials:
                return None
            trial = study.ask(spaces.distributions(self.space))
            (alive := self._lock(trial.number)).acquire()
        return _Underway(trial, alive)

    def _job(self, trial: optuna.Trial, seed: int) -> Job:
        experiment = Experiment("tune", self.output.resolve().name, f"trial{trial.number}")
        pruning = Pruning(trial.study) if self.prune and seed == 0 else None
        work = partial(score, self.metric, seed, pruning, experiment)
        name, changes = f"Trial {trial.number}, seed {seed}", spaces.decode(trial.params)
        folder = self._folder(trial.number, seed)
        return Job(name, (trial.number, seed), work, self.config, changes, folder)

    def _note(self, begun: _Underway, seed: int, outcome: Scored | Failure) -> str | None:
        """Record a seed's outcome. If that ends the trial, say how."""
        trial, study = begun.trial, begun.trial.study
        if isinstance(outcome, Failure):
            trial.set_user_attr("error", outcome.message)
            trial.set_user_attr("mistake", outcome.mistake)
            study.tell(trial, state=TrialState.FAIL)
            return f"failed: {outcome.message}"
        for epochs, value in outcome.curve.items():
            trial.report(value, epochs)
        if seed == 0:
            trial.set_user_attr("trained_on", outcome.trained_on)
        if outcome.value is None:
            study.tell(trial, state=TrialState.PRUNED)
            return "pruned"
        begun.values[seed] = outcome.value
        if len(begun.values) < self.seeds:
            return None
        trial.set_user_attr("values", values := [begun.values[n] for n in range(self.seeds)])
        study.tell(trial, fmean(values))
        return f"{self.metric} {fmean(values):.4f}"

    def _open_study(self) -> Config:
        """Begin or check the study, and return the config that its trials derive from."""
        own = json.loads(json.dumps({name: getattr(self, name) for name in _SEARCH}))
        direction: Any = "minimize" if self.minimise else "maximize"
        try:
            study = optuna.create_study(
                storage=_storage(self.output),
                study_name=_NAME,
                direction=direction,
                load_if_exists=True,
            )
        except (DatabaseError, RuntimeError) as error:
            reason = str(error).partition("\n")[0]
            raise UsageError(f"Cannot open {self.output / STUDY.marker}: {reason}") from error
        if "settings" not in study.user_attrs:
            study.set_user_attr("objects", objects_digest(self.config, {}))
            study.set_user_attr("format_version", FORMAT_VERSION)
            study.set_user_attr("given", list(self.config.given))
            study.set_user_attr("settings", identity(self.config.stored()) | own)
        begun = upgrade(Study, study.user_attrs, self.output / STUDY.marker)
        stored = dict(begun["settings"])
        changes = list(differences({name: stored.pop(name) for name in _SEARCH}, own))
        if begun["objects"] != objects_digest(self.config, begun):
            changes.append("it had another graph or other weights from Python")
        config, other = as_begun(self.config, cast(Identity, stored), begun["given"])
        for change in filter(None, [other, *changes]):
            raise UsageError(
                f"{self.output} holds a study with other settings: {change}. Repeat its command, "
                "with any number of --trials, or choose another --output."
            )
        complete = study.get_trials(states=[TrialState.COMPLETE])
        choices = {name: each for name, each in self.space.items() if isinstance(each, list)}
        for done in complete[:1] + complete[1:][-1:]:
            tried = spaces.decode(done.params)
            # The user's own space vouches for its choices.
            config.admit({k: v for k, v in tried.items() if v not in choices.get(k, ())}, "study")
            path = self._folder(done.number) / "result.json"
            result = read_record(Result, path) if path.exists() else done.user_attrs
            if data_has_changed(config.derive(tried), result):
                raise UsageError(
                    f"The data has changed since trial {done.number} of {self.output}, so its "
                    "trials and new ones cannot be compared. Choose another --output."
                )
        for done in complete[:1]:
            config = as_settled(config, self._folder(done.number), spaces.decode(done.params))
        return config

    def _release_orphans(self) -> None:
        """Queue again each trial whose process was stopped."""
        study = self._study()
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            try:
                with self._lock(trial.number).acquire(blocking=False):
                    if study.trials[trial.number].state == TrialState.RUNNING:
                        study.tell(trial.number, state=TrialState.FAIL)
                        study.enqueue_trial(trial.params)
            except filelock.Timeout:
                continue

    def _write_outputs(self) -> FrozenTrial | None:
        with self._lock("study"):
            study = self._study()
            if len(table := self.table()):
                as_text = {name: table[name].map(str) for name in self.space if name in table}
                write_frame(table.assign(**as_text).infer_objects(), self.output / "trials.csv")
            if not study.get_trials(states=[TrialState.COMPLETE]):
                return None
            best = study.best_trial
            self._write_best(best)
            return best

    def _write_best(self, best: FrozenTrial) -> None:
        """The trial's settings as they came out, so that later defaults cannot change them."""
        if not (source := self._folder(best.number) / "config.yaml").exists():
            return  # The trials have been cleared away since best.yaml was written.
        # The file keeps its own format, which says what the flags that it lacks mean.
        stored = read_yaml(source) | {"wandb": None}
        stored["trainer"] |= {key: self.config.trainer[key] for key in ("accelerator", "devices")}
        comment = f"Trial {best.number}: {self.metric} {best.value:.4f}, {self.seeds} seeds."
        write_text(self.output / "best.yaml", f"# {comment}\n{dump(stored)}")

    def _folder(self, trial: int, seed: int = 0) -> Path:
        return self.output / "trials" / str(trial) / f"seed-{seed}"

    def _row(self, trial: FrozenTrial) -> Row:
        complete = trial.state == TrialState.COMPLETE
        return {
            "trial": trial.number,
            "state": "interrupted" if _was_interrupted(trial) else trial.state.name.lower(),
            self.metric: trial.value if complete else math.nan,
            "sd": pd.Series(trial.user_attrs.get("values"), dtype=float).std(),
            "seconds": trial.duration.total_seconds() if trial.duration else math.nan,
            **spaces.decode(trial.params),
            "error": trial.user_attrs.get("error", ""),
        }

    def _without_result(self) -> Exception:
        failed = [trial.user_attrs for trial in self._study().trials if "error" in trial.user_attrs]
        if not failed:
            return RunFailed("No trial has finished. Repeat the command to go on.")
        error = UsageError if all(trial["mistake"] for trial in failed) else RunFailed
        return error(f"No trial succeeded. The last: {failed[-1]['error']}")

    def _study(self, seed: int = 0) -> optuna.Study:
        return optuna.load_study(
            study_name=_NAME,
            storage=_storage(self.output),
            sampler=optuna.samplers.TPESampler(seed=seed),
            pruner=optuna.pruners.MedianPruner(_STARTUP_TRIALS, _WARMUP_EPOCHS),
        )

    def _lock(self, name: str | int) -> filelock.BaseFileLock:
        return filelock.FileLock(self.output / ".locks" / str(name))


@cache
def _storage(folder: Path) -> optuna.storages.RDBStorage:
    # The path stays out of the URL, where ? and % would have a meaning.
    def connect() -> sqlite3.Connection:
        return sqlite3.connect(folder / STUDY.marker, timeout=60, check_same_thread=False)

    return optuna.storages.RDBStorage(f"sqlite:///{STUDY.marker}", {"creator": connect})


def describe(params: FlagValues) -> str:
    return ", ".join(
        f"{name.removeprefix('model.')} {format(value, '.3g' if isinstance(value, float) else '')}"
        for name, value in spaces.decode(params).items()
    )


def _was_interrupted(trial: FrozenTrial) -> bool:
    return trial.state == TrialState.FAIL and "error" not in trial.user_attrs


def _spent(study: optuna.Study) -> int:
    return sum(t.state != TrialState.WAITING and not _was_interrupted(t) for t in study.trials)


def _objective(model: GraphModule, data: GraphDataModule, name: str | None) -> tuple[str, bool]:
    """The validation metric to tune on, and whether its least value is best."""
    if len(data.examples.evaluation("val").nodes) == 0:
        raise UsageError("The validation split is empty, so there is nothing to tune on.")
    key = model.task.validation_key("--metric", name or model.task.headline(data))
    return key, not model.task.metric(key).higher_is_better
