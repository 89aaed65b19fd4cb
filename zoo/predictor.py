"""A trained model and its data. Whatever predicts, embeds or explains does so through one.

`zoo.Predictor`, in `zoo.api`, is the users' face of a `Responder`.
"""

import copy
import threading
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from numbers import Integral, Real
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Batch, Subgraph, as_tensor
from datamodules.batching.loaders import EvaluationLoader, Share
from datamodules.batching.sampler import Layerwise, Seeds
from datamodules.errors import UsageError, check_range
from zoo.base.steps import Output, Steps
from zoo.outputs.tables import reported_parts
from zoo.tasks.lists import ListTask

if TYPE_CHECKING:
    from datamodules.sources.network_intake import NetworkIntake
    from datamodules.tables.intake import Intake, Limits, Scene

_RANGES: dict[str, tuple[Any, dict[str, float]]] = {
    "top_k": (Integral, {"at_least": 1}),
    "threshold": (Real, {"at_least": 0, "at_most": 1}),
    "coverage": (Real, {"above": 0, "below": 1}),
}


class Predictor:
    """Needs no parser and no `Trainer`: it runs where the model is, in the model's precision.

    Attributes:
        data: The model's view of the data, as `attach` gave it.
    """

    def __init__(self, model: Steps, data: GraphDataModule) -> None:
        self.model, self.data = model, data

    @staticmethod
    def of(model: Steps, data: Any) -> "Predictor":
        """For a data module, or whatever `PyGDataset` takes."""
        if model.spec is None:
            raise UsageError("The model has no weights yet. Fit it, or load a checkpoint.")
        if not isinstance(data, GraphDataModule):
            from datamodules.sources.pyg.module import PyGDataset

            data = PyGDataset(data)
        view = model.attach(data)
        for sentence in view.warnings:
            warnings.warn(sentence, stacklevel=3)
        return Predictor(model, view)

    @property
    def is_first(self) -> bool:
        """Whether this process gets the rows. A job's other processes only help to compute them."""
        return True

    def vectors(self) -> Tensor:
        """Each item's embedding, on the CPU."""
        return self._all_rows("vectors")

    def predict(self, probabilities: bool = False, threshold: float | None = None) -> Tensor:
        """Each item's class number (or class probabilities), value, or vector, on the CPU."""
        task, options = self.model.task, {} if threshold is None else {"threshold": threshold}
        task.check_options(**options)
        predictions = self._all_rows("predictions")
        return predictions if probabilities else task.decide(predictions, **options)

    def table(self, **options: object) -> pa.Table | None:
        """What `zoo predict` writes, with the task's `table_options`, in the first process."""
        self.model.task.check_options(**options)
        rows = self._all_rows("table")
        if not self.is_first:
            return None
        with self.model.evaluating():
            return self.model.task.table_of(self.data, rows, **options)

    def _all_rows(self, wanted: Output) -> Tensor:
        model, data = self.model, self.data
        assert data.needs is not None
        layerwise = data.fanout is not None
        loader = EvaluationLoader.of_all_nodes(
            data.sampler, model.encoder.needs, layerwise, Share(0, 1)
        )
        with model.evaluating():
            return model.answer(loader.batch.to(model.device, model.dtype), wanted)


class Responder(Predictor):
    """Answers requests about a few rows, from any thread. It keeps the model in evaluation mode.

    Args:
        precision: Gives the context in which the model runs.
    """

    def __init__(
        self,
        model: Steps,
        data: GraphDataModule,
        limits: "Limits",
        precision: Callable[[], AbstractContextManager] = nullcontext,
    ) -> None:
        super().__init__(model.eval(), data)
        self._precision = precision
        # A user's model may keep state while it runs.
        self._running = threading.Lock()
        intake = resolve_name(data.intake or model.data_shape.intake)
        self.intake: Intake = intake(data, model.encoder.needs, limits)
        self._parts = np.append(reported_parts(data), -1)  # The last serves newcomers.
        self._everyone = torch.empty(0)
        if self.intake.computes_once:
            with precision():
                self._everyone = self._all_rows("table")

    def answer(self, request: Mapping[str, Any]) -> pa.Table:
        """The rows of `zoo predict` that the request is about. `None` stands for not given."""
        inputs = {name: value for name, value in request.items() if value is not None}
        options = {name: inputs.pop(name) for name in (*_RANGES, "pairs") if name in inputs}
        check_ranges(options)
        self.model.task.check_options(**options)
        intake = self.intake
        ids = intake.texts(inputs.pop("ids"), "ids") if "ids" in inputs else None
        takes = ", ".join(f"--{name}" for name in ("ids", *intake.keywords))
        for name in sorted(inputs.keys() - set(intake.keywords)):
            raise UsageError(f"This model's data takes no {name!r}. It takes {takes}.")
        if ids is None and not inputs and "pairs" not in options:
            raise UsageError(f"Say what to predict for. This model's data takes {takes}.")
        if inputs and not self.model.takes_newcomers:
            raise UsageError(
                f"{self.model.shown_name} has weights for each node of the graph it was trained "
                "on, so nothing can join that. Ask for known --ids, or train a GraphSAGE."
            )
        with torch.no_grad():
            return self._table(ids, inputs, options)

    def inputs(self) -> dict[str, Any]:
        """An example of each keyword that a request may hold."""
        joins = self.intake.keywords and self.model.takes_newcomers
        return self.intake.inputs() if joins else {"ids": self.intake.some_ids()}

    def warm_up(self) -> None:
        """Do the work that all requests share, so that the first is no slower."""
        with suppress(UsageError):
            self.answer({"ids": self.intake.some_ids()})

    def _table(
        self, ids: list[str] | None, inputs: dict[str, Any], options: dict[str, Any]
    ) -> pa.Table:
        scene = self.intake.scene(ids, inputs)
        return self.model.task.table_of(self._view(scene), self._predictions(scene), **options)

    def _predictions(self, scene: "Scene") -> Tensor:
        model, needs = self.model, self.model.encoder.needs
        if scene.sampler is None:
            return self._everyone[scene.scored]
        sampler, whole = scene.sampler, needs.whole_graph
        graph: Subgraph | Layerwise
        if scene.numbers is None:
            graph = sampler.exact(scene.scored, needs, in_parts=False)
        else:
            rows = np.arange(sampler.num_rows) if whole else scene.scored
            graph = sampler.sample(Seeds(rows), needs)
            # A model may hold something for each node of the data.
            graph.nodes = as_tensor(scene.numbers[graph.nodes.numpy()])
        batch = Batch(graph, None, torch.empty(0))
        with self._running, self._precision():
            predictions = model.answer(batch.to(model.device, model.dtype), "table")
        return predictions[scene.scored] if whole and scene.numbers is not None else predictions

    def _view(self, scene: "Scene") -> GraphDataModule:
        """The data as if it had only the scene's rows, so that any task can make its table."""
        known = np.full(len(scene.scored), -1) if scene.known is None else scene.known
        view, rows = copy.copy(self.data), replace(scene.rows, part=self._parts[known])
        view.dataset = replace(self.data.dataset, rows=rows)
        return view


class LinkResponder(Responder):
    """Answers for pairs, triples and lists, from every node's vector."""

    intake: "NetworkIntake"

    def __init__(self, *args: Any) -> None:
        from datamodules.sources.link_requests import LinkRequests  # It brings DuckDB.

        super().__init__(*args)
        self._requests = LinkRequests(self.intake)
        #: What the task derives from the data and the vectors, and need not derive again.
        self._kept: dict[str, Any] = {}
        if self.intake.keywords and self.model.takes_newcomers:
            self.intake.notes.append(
                "Known nodes were computed once. New links can change every list, so a request "
                f"with any costs a pass over all {self.data.graph.edges.shape[1]:,} edges."
            )

    def inputs(self) -> dict[str, Any]:
        lists = {} if self.data.wants.triples else super().inputs()
        return lists | {"pairs": self._requests.example()}

    def warm_up(self) -> None:
        self.answer({"pairs": self._requests.example()})
        super().warm_up()

    def _table(
        self, ids: list[str] | None, inputs: dict[str, Any], options: dict[str, Any]
    ) -> pa.Table:
        task, intake = self.model.task, self.intake
        asked, more = self._requests.read(ids, inputs, options)
        if more is None:
            with self._running:
                return task.table(self.data, self._everyone, kept=self._kept, **asked)
        assert isinstance(task, ListTask)
        if "pairs" in asked and task.scores_pairs_alone and self._requests.are_local:
            return self._pairs_apart(task, intake.around(asked["pairs"].ravel(), more))
        data, scene = self._requests.joined(more)
        name = "pairs" if "pairs" in asked else "users"
        asked[name] = more.ranks(asked[name], len(intake.rows))
        return task.table(data, self._predictions(scene), **asked)

    def _pairs_apart(self, task: ListTask, scene: "Scene") -> pa.Table:
        """The scene's rows are each pair's two ends in turn."""
        assert scene.rows.input_order is not None
        pairs, vectors = scene.rows.input_order.reshape(-1, 2), self._predictions(scene)
        columns = self.data.dataset.structure.pair_columns(*map(scene.rows.own_ids.take, pairs.T))
        return pa.table(columns | {"score": task.decoder(vectors, as_tensor(pairs)).numpy()})


def check_ranges(options: Mapping[str, Any]) -> None:
    """Of the options of `zoo predict` that are numbers."""
    for name, (kind, bounds) in _RANGES.items():
        if not isinstance(value := options.get(name), kind | None) or isinstance(value, bool):
            wanted = "whole number" if kind is Integral else "number"
            raise UsageError(f"--{name} takes a {wanted}, and not {value!r:.60}.")
        check_range(f"--{name}", value, **bounds)
