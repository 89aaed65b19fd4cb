"""Gives the candidates their turns within a time budget. It reads no test label."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import cast

from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError
from zoo.checkpoint import load
from zoo.config.resolved import Config
from zoo.experiments.auto.candidates import STEPS_PER_EPOCH, Candidate
from zoo.experiments.auto.schedule import Entrant, next_turn, ranked
from zoo.experiments.auto.turn import Deadline, SharedData, Turn, in_folder, take
from zoo.experiments.pools.jobs import Failure, Job, attempt
from zoo.experiments.pools.pool import Pool
from zoo.module import GraphModule
from zoo.registry import MODELS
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
        self._shared = SharedData(data)
        #: By name, when each turn that is under way began.
        self._began: dict[str, float] = {}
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

    def train_again(self, entrants: list[Entrant], pool: Pool) -> Iterator[Entrant]:
        """Bring each as far as it had come, whatever the clock says."""
        jobs = (self._job(each, each.epochs, math.inf, math.inf) for each in entrants)
        for job, outcome in pool.spread(lambda: next(jobs, None)):
            finished = job.subject.finished
            self._note(job, outcome)
            job.subject.finished |= finished
            yield job.subject

    def progress(self) -> list[AutoEntrant]:
        return [cast(AutoEntrant, asdict(entrant)) for entrant in self.entrants]

    @property
    def standing(self) -> list[Entrant]:
        """Those with a score, the best first."""
        return [each for each in ranked(self.entrants) if each.score is not None]

    def turns(self, end: float, pool: Pool) -> Iterator[Entrant]:
        """Yield each entrant after a turn, until all have ended or it is time to close."""
        for job, outcome in pool.spread(lambda: self._next_job(end, len(pool.workers))):
            entrant, before = job.subject, job.subject.score
            self._note(job, outcome)
            if self.validation is None and before is not None and entrant.score is not None:
                hope = entrant.score + _CATCHING_UP * (entrant.score - before)
                best = self.standing[0].score or 0
                entrant.finished |= entrant.candidate.uses_graph and hope < best
            entrant.seconds += time.monotonic() - self._began.pop(entrant.name)
            yield entrant

    def _next_job(self, end: float, workers: int) -> Job | None:
        slowest = sorted(self._pass_seconds.values())[-4 if self.validation else -1 :]
        left = end - time.monotonic() - _CLOSING_SECONDS - _CLOSING_PASSES * sum(slowest)
        busy = [each for each in self.entrants if each.name in self._began]
        entrant = next_turn(self.entrants, busy)
        # However short the budget, the constant and one model that learns get a turn.
        expected = {each.name for each in (*self.standing, *busy)}
        can_close = len(expected) > (self.validation is not None)
        if entrant is None or (left <= 1 + 3 * max(slowest, default=0) and can_close):
            return None
        if entrant not in self.entrants:
            self.entrants.append(entrant)
        waiting = sum(not (each.epochs or each.finished) for each in self.entrants)
        started = self._began[entrant.name] = time.monotonic()
        share = left * min(1, _FIRST_SHARES * max(1, workers) / (1 + waiting))
        # A simple rival must leave time for the models that are likelier to win.
        limit = (left if entrant.candidate.uses_graph else share) + _GRACE_SECONDS
        limit = limit if can_close and not entrant.epochs else math.inf
        return self._job(entrant, entrant.next_epochs, started + share, limit)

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

    def config_of(self, entrant: Entrant, epochs: int) -> Config:
        """Trains it up to this many epochs in its own folder, from where it has come."""
        folder = in_folder(self.home / entrant.folder)
        return self.config.derive(self._settings(entrant, epochs) | folder)

    def _settings(self, entrant: Entrant, epochs: int) -> FlagValues:
        candidate, given = entrant.candidate, self.config.given
        patience = candidate.patience if self.config.patience is None else self.config.patience
        # A probe reads labels, and would take longer than the epoch.
        monitor = self.task.monitor if "/probe_" in self.metric.name else self.metric.name
        changes = _flags_of(candidate) | {
            "model": MODELS.own_name(candidate.model),
            "seed_everything": self.config.seed_everything + entrant.repeat,
            "monitor": monitor,
            "patience": patience,
            "trainer.max_epochs": epochs,
            "wandb": None,
        }
        if self.view.fanout and "trainer.limit_train_batches" not in given:
            changes["trainer.limit_train_batches"] = STEPS_PER_EPOCH
        return changes

    def _most_epochs(self, entrant: Entrant) -> int:
        if not self.config.given.get("trainer.max_epochs"):
            return entrant.candidate.max_epochs
        return min(entrant.candidate.max_epochs, self.config.trainer["max_epochs"])

    def _job(self, entrant: Entrant, epochs: int, deadline: float, limit: float) -> Job:
        changes = self._settings(entrant, min(epochs, self._most_epochs(entrant)))
        work, folder = partial(take, self._shared, Deadline(deadline), limit), entrant.folder
        return Job(entrant.name, entrant, work, self.config, changes, self.home / folder, True)

    def _note(self, job: Job, outcome: Turn | Failure | None) -> None:
        entrant = job.subject
        if isinstance(outcome, Turn):
            failure = attempt(self._note_scores, entrant, job.changes, outcome)
        else:
            failure = outcome or Failure(_TOO_SLOW)
        if failure:
            entrant.error, entrant.score, entrant.finished = failure.message, None, True

    def _note_scores(self, entrant: Entrant, settings: FlagValues, turn: Turn) -> None:
        result, patience = turn.result, settings["patience"]
        if (value := result["metrics"].get(self.metric.name)) is None:
            raise UsageError(f"It has no {self.metric.name}.")
        entrant.epochs = result["epochs"]
        entrant.score = value if self.metric.higher_is_better else -value
        stale = patience and entrant.epochs > (result["best_epoch"] or 0) + patience
        cut_short = entrant.epochs < settings["trainer.max_epochs"] and not turn.out_of_time
        entrant.finished = bool(stale or cut_short or entrant.epochs >= self._most_epochs(entrant))
        self._scores.pop(entrant.name, None)
        self._pass_seconds[entrant.name] = turn.validating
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
