"""Gives the candidates their turns within a time budget. It reads no test label."""

import math
import shutil
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

from lightning.pytorch import Callback, Trainer
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError
from zoo.checkpoint import load
from zoo.config.resolved import Config
from zoo.experiments.auto.candidates import STEPS_PER_EPOCH, Candidate
from zoo.experiments.auto.schedule import Entrant, next_turn, ranked
from zoo.experiments.workers import Failure, Halt, attempt
from zoo.module import GraphModule
from zoo.registry import MODELS
from zoo.runs.run import train
from zoo.storage.checkpoint import is_whole
from zoo.storage.json_files import read_record
from zoo.storage.records import AutoEntrant, FlagValues, Result
from zoo.tasks import Metric, Task
from zoo.tasks.labels import Labels

#: Closing scores each member of the blend about this many times, and takes some seconds more.
_CLOSING_PASSES, _CLOSING_SECONDS = 8, 3.0
#: A first turn may take this many even shares of the time that is left.
_FIRST_SHARES = 2.0
#: A first turn that cannot stop between steps is abandoned this long after its time is up.
_GRACE_SECONDS = 10.0
_TOO_SLOW = "It ran out of time. To try it again, repeat the command with more --minutes."
#: Where nothing is blended, a candidate ends once this many turns like its last would not win.
_CATCHING_UP = 4


class Deadline(Callback):
    """Ends training at a time. Lightning validates once more, so the turn is not lost."""

    def __init__(self, at: float) -> None:
        self.at, self.reached, self.validating = at, False, 0.0

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if time.monotonic() >= self.at:
            self.reached = trainer.should_stop = True

    def on_validation_start(self, *_: Any) -> None:
        self._started = time.monotonic()

    def on_validation_end(self, *_: Any) -> None:
        self.validating = time.monotonic() - self._started


class OutOfTime(BaseException):
    """No `Exception`, so that a library does not take it for a failure of its own."""


@contextmanager
def _abandoned_after(seconds: float) -> Iterator[None]:
    """Only the main thread gets signals, and Windows has no timer."""
    in_main = threading.current_thread() is threading.main_thread()
    if seconds > 1e8 or not (in_main and hasattr(signal, "setitimer")):
        yield
        return

    def stop(*_: object) -> None:
        raise OutOfTime

    handler = signal.signal(signal.SIGALRM, stop)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, *timer)


class Race:
    """`config` holds the data and the user's other flags, and `view` is a model's view of it.

    Attributes:
        validation: The labels to blend on. Models of pairs of nodes are not blended.
    """

    def __init__(
        self,
        config: Config,
        data: GraphDataModule,
        view: GraphDataModule,
        task: Task,
        metric: Metric,
        home: Path,
    ) -> None:
        self.config, self.data, self.view, self.task = config, data, view, task
        self.metric, self.home = metric, home
        self.validation = None if task.wants.pairs else Labels(task, view, "val")
        self.entrants: list[Entrant] = []
        self._scores: dict[str, Tensor] = {}
        self._pass_seconds: dict[str, float] = {}

    def enter(self, candidates: list[Candidate], progress: list[AutoEntrant]) -> None:
        """`progress` is what `self.progress()` gave before an interruption."""
        begun: dict[str, Candidate] = {}
        entrants = []
        for each in progress:
            entrant = Entrant(**{**each, "candidate": Candidate(**each["candidate"])})  # type: ignore[arg-type]
            if entrant.error == _TOO_SLOW:
                entrant = Entrant(entrant.candidate, entrant.repeat)
            # All seeds of a candidate share one, with the settings that the first has trained with.
            if (name := entrant.candidate.name) not in begun:
                candidate = begun[name] = self._as_trained(entrant)
                self.config.admit(_flags_of(candidate), "search")
            entrants.append(replace(entrant, candidate=begun[name]))
        self.entrants = entrants or [Entrant(candidate) for candidate in candidates]

    def _as_trained(self, entrant: Entrant) -> Candidate:
        """A candidate lists few of its settings, and the others' defaults may have changed."""
        if not is_whole(self.home / entrant.folder):
            return entrant.candidate
        return replace(entrant.candidate, settings=self.model_of(entrant).constructor_arguments)

    def damaged(self) -> list[Entrant]:
        """Those that have a score, but no longer all the files behind it."""
        return [each for each in self.standing if not self._has_files(each)]

    def _has_files(self, entrant: Entrant) -> bool:
        with suppress(UsageError):
            return bool(self.result_of(entrant)) and is_whole(self.home / entrant.folder)
        return False

    def train_again(self, entrant: Entrant) -> float:
        """Bring it as far as it had come, whatever the clock says. Returns the seconds taken."""
        started, finished = time.monotonic(), entrant.finished
        self._attempt(entrant, Deadline(math.inf), entrant.epochs)
        entrant.finished |= finished
        return time.monotonic() - started

    def progress(self) -> list[AutoEntrant]:
        return [cast(AutoEntrant, asdict(entrant)) for entrant in self.entrants]

    @property
    def standing(self) -> list[Entrant]:
        """Those with a score, the best first."""
        return [each for each in ranked(self.entrants) if each.score is not None]

    def take_turn(self, end: float) -> Entrant | None:
        """Train whoever is next, unless nobody is, or only the time for closing is left."""
        slowest = sorted(self._pass_seconds.values())[-4 if self.validation else -1 :]
        left = end - time.monotonic() - _CLOSING_SECONDS - _CLOSING_PASSES * sum(slowest)
        entrant = next_turn(self.entrants)
        # However short the budget, the constant and one model that learns get a turn.
        can_close = len(self.standing) > (self.validation is not None)
        if entrant is None or (left <= 1 + 3 * max(slowest, default=0) and can_close):
            return None
        if entrant not in self.entrants:
            self.entrants.append(entrant)
        waiting = sum(not (each.epochs or each.finished) for each in self.entrants)
        started = time.monotonic()
        share = left * min(1, _FIRST_SHARES / (1 + waiting))
        # A simple rival must leave time for the models that are likelier to win.
        limit = (left if entrant.candidate.uses_graph else share) + _GRACE_SECONDS
        before = entrant.score
        try:
            with _abandoned_after(limit if can_close and not entrant.epochs else math.inf):
                self._attempt(entrant, Deadline(started + share), entrant.next_epochs)
        except OutOfTime:
            entrant.error, entrant.score, entrant.finished = _TOO_SLOW, None, True
        if self.validation is None and before is not None and entrant.score is not None:
            hope = entrant.score + _CATCHING_UP * (entrant.score - before)
            best = self.standing[0].score or 0
            entrant.finished |= entrant.candidate.uses_graph and hope < best
        entrant.seconds += time.monotonic() - started
        return entrant

    def scores(self, entrant: Entrant) -> Tensor:
        """The raw scores of its kept weights on the validation nodes."""
        assert self.validation is not None
        if entrant.name not in self._scores:
            started = time.monotonic()
            self._scores[entrant.name] = self.outputs(entrant, self.validation)
            self._pass_seconds[entrant.name] = time.monotonic() - started
        return self._scores[entrant.name]

    def outputs(self, entrant: Entrant, labels: Labels) -> Tensor:
        model = self.model_of(entrant)
        model.attach(self.data)
        return model.outputs_of(labels.sampler, labels.nodes).float()

    def model_of(self, entrant: Entrant) -> GraphModule:
        return load(self.home / entrant.folder, self.config.safe)

    def result_of(self, entrant: Entrant) -> Result:
        return read_record(Result, self.home / entrant.folder / "result.json")

    def _attempt(self, entrant: Entrant, deadline: Deadline, epochs: int) -> None:
        outcome = attempt(self._train, (entrant, deadline, epochs), None)
        if isinstance(outcome, Halt):
            raise outcome.error
        if isinstance(outcome, Failure):
            entrant.error, entrant.score, entrant.finished = outcome.message, None, True

    def config_of(self, entrant: Entrant, epochs: int) -> Config:
        """Trains it up to this many epochs in its own folder, from where it has come."""
        candidate, folder, given = entrant.candidate, self.home / entrant.folder, self.config.given
        patience = candidate.patience if self.config.patience is None else self.config.patience
        # A probe reads labels, and would take longer than the epoch.
        monitor = self.task.monitor if "/probe_" in self.metric.name else self.metric.name
        changes = _flags_of(candidate) | {
            "model": MODELS.own_name(candidate.model),
            "seed_everything": self.config.seed_everything + entrant.repeat,
            "monitor": monitor,
            "patience": patience,
            "trainer.max_epochs": epochs,
            "run_dir": str(folder),
            "ckpt_path": str(folder) if is_whole(folder) else None,
            "wandb": None,
        }
        if self.view.fanout and "trainer.limit_train_batches" not in given:
            changes["trainer.limit_train_batches"] = STEPS_PER_EPOCH
        return self.config.derive(changes)

    def _train(self, turn: tuple[Entrant, Deadline, int], _device: str | None) -> None:
        entrant, deadline, epochs = turn
        limit = entrant.candidate.max_epochs
        if self.config.given.get("trainer.max_epochs"):
            limit = min(limit, self.config.trainer["max_epochs"])
        if not is_whole(folder := self.home / entrant.folder):
            shutil.rmtree(folder, ignore_errors=True)
        config = self.config_of(entrant, min(epochs, limit))
        patience = config.patience
        # A weak candidate is no news. The closing run says what is wrong with the data.
        with warnings.catch_warnings(action="ignore"):
            run = train(
                config,
                data=self.data,
                test=False,
                quiet=True,
                callbacks=[deadline],
                managed=True,
                compared=True,
            )
        result = run.result
        if (value := result["metrics"].get(self.metric.name)) is None:
            raise UsageError(f"It has no {self.metric.name}.")
        entrant.epochs = result["epochs"]
        entrant.score = value if self.metric.higher_is_better else -value
        stale = patience and entrant.epochs > (result["best_epoch"] or 0) + patience
        cut_short = entrant.epochs < config.trainer["max_epochs"] and not deadline.reached
        entrant.finished = bool(stale or cut_short or entrant.epochs >= limit)
        self._scores.pop(entrant.name, None)
        self._pass_seconds[entrant.name] = deadline.validating
        if self.validation is not None:
            self.scores(entrant)

    def report(self, entrant: Entrant, spent: float, budget: float) -> None:
        clock = f"[{spent:3.0f}/{budget:.0f} s] {entrant.name}: "
        if entrant.score is None:
            line = f"failed: {entrant.error}"
        else:
            value = entrant.score if self.metric.higher_is_better else -entrant.score
            line = f"{self.metric.name} {value:.4f}"
            line += f" after {entrant.epochs} epochs" * (entrant.epochs > 1)
            line += ", leading" * (self.standing[0] is entrant)
        print(clock + line, file=sys.stderr, flush=True)


def _flags_of(candidate: Candidate) -> FlagValues:
    return {f"model.{name}": value for name, value in candidate.settings.items()}
