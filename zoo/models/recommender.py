"""The base of models that list items from users' histories, with no vector for any node."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Batch
from datamodules.core.histories import Round
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, check_range
from datamodules.examples.rounds import Rounds
from zoo.models.direct import DirectModel
from zoo.nn.offset import Offset
from zoo.outputs.ranks import Scorer
from zoo.tasks.list_metrics import Grids, choose
from zoo.tasks.list_rules import chosen_trend, half_lives
from zoo.tasks.ranking import Ranking
from zoo.values import Defaults


class Choices(Offset):
    """Holds what was learnt, as plain values."""

    differentiable = False

    def __init__(self) -> None:
        super().__init__(1)
        self.chosen: dict[str, Any] = {}

    def get_extra_state(self) -> dict[str, Any]:
        return self.chosen

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.chosen = state


class Recommender(DirectModel):
    """Training chooses settings. All else is computed from the events before the lists' moment.

    So a trained model takes in new users, items and events as they come.
    """

    tasks = ("ranking",)
    preferred_task = "ranking"
    run_defaults: ClassVar[Defaults] = {"ranking": {"max_epochs": 1}}
    #: The values to try of the settings that are slow to change.
    costly: ClassVar[Grids] = {}
    encoder: Choices
    task: Ranking

    @staticmethod
    def scorer(moment: Round, settings: Any) -> Scorer:
        """Does the work that depends on all users, so that a call costs only its own users'."""
        raise NotImplementedError

    @classmethod
    def grids(cls, rounds: list[Round]) -> Grids:
        """The values to try of each setting, in the order in which the settings are chosen."""
        own = [0.0, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0] if rounds and rounds[0].repeats else [0.0]
        trend = [chosen_trend(rounds)[0]["trend"]]
        return {"trend": trend, "own": own, "half_life": half_lives(rounds), **cls.costly}

    def learn_from(self, rounds: Rounds) -> dict[str, Any]:
        """The settings for `scorer`."""
        choosing = rounds.for_choosing()
        given = {name: [value] for name, value in self.hparams.items() if value is not None}
        grids = {name: given.get(name, values) for name, values in self.grids(choosing).items()}
        return choose(self.scorer, grids, choosing, self.costly)[0]

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Choices:
        check_range("--model.half_life", self.hparams.get("half_life"), above=0)
        return Choices()

    def meet_graph(self, data: GraphDataModule) -> None:
        self.task.recommender = self._scorer
        self.task.why_not_plain = "lists items from users' histories, and has no vectors"
        if (timed := self.encoder.chosen.get("timed")) == (not data.rounds.timed):
            raise UsageError(
                f"This {self.shown_name} has learnt {'from' if timed else 'without'} the times of "
                "events. Give it data with the same --data.time_column and --data.split."
            )
        events, trained = data.graph.edges.shape[1], self.encoder.chosen.get("events", 0)
        # A question checks its own history, and may be asked about an early date.
        excused = data.accept_drift or data.all_new or data.dataset.report.question
        if 10 * events < trained and not excused:
            raise UsageError(
                f"{self.shown_name} makes each list from all users' events, and the {events:,} "
                "here are far fewer than training had. Give the earlier rows along with the new "
                "ones, or if these are all, --data.accept_drift true."
            )

    def _scorer(self, moment: Round) -> Scorer:
        if not self.encoder.chosen:
            raise UsageError("The model has not chosen its settings yet. Fit it first.")
        return self.scorer(moment, self.encoder.chosen)

    def check_can_train(self, datamodule: GraphDataModule) -> None:
        if datamodule.fanout and not self.is_compared:
            raise UsageError(f"{self.shown_name} cannot be sampled. Leave --data.fanout out.")
        if datamodule.inductive:
            raise UsageError(f"{self.shown_name} hides no nodes. Leave --data.inductive out.")
        if self.hparams.get("half_life") is not None and not datamodule.rounds.timed:
            raise UsageError("--model.half_life needs a split by time. Give --data.time_column.")
        self._has_learnt = False

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        if not self._has_learnt:
            rounds = self._datamodule().in_use.rounds
            chosen = self.learn_from(rounds) if self.trainer.is_global_zero else {}
            met = {"timed": rounds.timed, "events": len(rounds("val")[0].past.items)}
            self.encoder.chosen = self.trainer.strategy.broadcast(chosen) | met
            self._has_learnt = True
        return 0 * self.encoder.offset.sum()  # Lightning's loop wants a gradient.

    def _evaluate(self, stage: str, batch: Batch) -> None:
        if not self.trainer.sanity_checking:
            data = self._datamodule().in_use
            self._log_stage(stage, self.task.measure_lists(torch.empty, data, stage))
            self.task.note_choices(self.shown_choices)

    @property
    def shown_choices(self) -> str:
        chosen = self.encoder.chosen.items()
        return ", ".join(f"{k} {v:,.10g}" for k, v in chosen if k in self.hparams and v < np.inf)

    def forward(self, batch: Batch, embed: bool = False) -> Tensor:
        if embed:
            raise UsageError(f"{self.shown_name} has no vectors. LightGCN learns them.")
        return super().forward(batch)

    def predict(self, *args: Any, **kwargs: Any) -> Tensor:
        raise UsageError(f"{self.shown_name} has no vectors. `zoo.predict` gives its lists.")
