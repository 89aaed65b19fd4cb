"""Answers requests about a few rows, for `zoo.Predictor`, `zoo predict --nodes` and the server."""

import copy
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from pkgutil import resolve_name
from typing import Any, cast

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Batch, Subgraph, as_tensor
from datamodules.batching.sampler import Layerwise, Seeds
from datamodules.errors import UsageError, check_range
from datamodules.sources.link_requests import example_pair, link_options, read_pairs
from datamodules.sources.network_intake import NetworkIntake
from datamodules.tables.intake import Intake, Limits, Scene
from zoo.base.steps import Output, Steps
from zoo.outputs.tables import node_table, reported_parts
from zoo.predictor import Predictor
from zoo.tasks.lists import ListTask

_RANGES: dict[str, tuple[Any, dict[str, float]]] = {
    "top_k": (Integral, {"at_least": 1}),
    "threshold": (Real, {"at_least": 0, "at_most": 1}),
    "coverage": (Real, {"above": 0, "below": 1}),
}


class Responder(Predictor):
    """Any thread may ask it. It keeps the model in evaluation mode.

    Args:
        precision: Gives the context in which the model runs.
    """

    def __init__(
        self,
        model: Steps,
        data: GraphDataModule,
        limits: Limits,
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
        self._wanted: Output = "vectors" if data.wants.pairs and not data.wants.links else "table"
        if self.intake.computes_once:
            with precision():
                self._everyone = self._all_rows(self._wanted)

    def answer(self, request: Mapping[str, Any]) -> pa.Table:
        """The request's rows of `zoo predict` or `zoo embed`. `None` stands for not given."""
        inputs = {name: value for name, value in request.items() if value is not None}
        options = {name: inputs.pop(name) for name in (*_RANGES, "pairs") if name in inputs}
        check_ranges(options)
        self.model.task.check_options(**options)
        intake = self.intake
        ids = intake.texts(inputs.pop("ids"), "ids") if "ids" in inputs else None
        for name in sorted(inputs.keys() - set(intake.keywords)):
            raise UsageError(f"This model takes no {name!r}. It takes {intake.takes}.")
        if ids is None and not inputs and "pairs" not in options:
            raise UsageError(f"Say what to predict for. This model takes {intake.takes}.")
        if inputs and not self.model.takes_newcomers:
            raise UsageError(
                f"{self.model.shown_name} has weights for each node of the graph it was trained "
                "on, so nothing can join that. Ask for known --ids, or train a GraphSAGE."
            )
        with torch.no_grad():
            return self._table(ids, inputs, options)

    def inputs(self) -> dict[str, Any]:
        """An example of each keyword that a request may hold."""
        return self._known_examples() | (self.intake.examples() if self._takes_more else {})

    def warm_up(self) -> None:
        """Do the work that all requests share, so that the first is no slower."""
        for name, example in self._known_examples().items():
            with suppress(UsageError):
                self.answer({name: example})

    @property
    def _takes_more(self) -> bool:
        return bool(self.intake.keywords) and self.model.takes_newcomers

    def _known_examples(self) -> dict[str, Any]:
        return {"ids": self.intake.some_ids()}

    def _table(
        self, ids: list[str] | None, inputs: dict[str, Any], options: dict[str, Any]
    ) -> pa.Table:
        scene = self.intake.scene(ids, inputs)
        view, rows = self._view(scene), self._predictions(scene)
        if self._wanted == "table":
            return self.model.task.table_of(view, rows, **options)
        from zoo.outputs.embeddings import vector_columns  # It brings scikit-learn.

        return node_table(view, vector_columns(rows.float().numpy()))

    def _predictions(self, scene: Scene) -> Tensor:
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
            predictions = model.answer(batch.to(model.device, model.dtype), self._wanted)
        return predictions[scene.scored] if whole and scene.numbers is not None else predictions

    def _view(self, scene: Scene) -> GraphDataModule:
        """The data as if it had only the scene's rows, so that any task can make its table."""
        known = np.full(len(scene.scored), -1) if scene.known is None else scene.known
        view, rows = copy.copy(self.data), replace(scene.rows, part=self._parts[known])
        view.dataset = replace(self.data.dataset, rows=rows)
        return view


class LinkResponder(Responder):
    """Answers for pairs, triples and lists, from every node's vector."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        #: What the task derives from the data and the vectors, and need not derive again.
        self._kept: dict[str, Any] = {}
        if self._takes_more:
            self.intake.notes.append(
                "Known nodes were computed once. New links can change every list, so a request "
                f"with any costs a pass over all {self.data.graph.edges.shape[1]:,} edges."
            )

    def _known_examples(self) -> dict[str, Any]:
        lists = {} if self.data.wants.triples else super()._known_examples()
        return lists | {"pairs": example_pair(self.data)}

    def _table(
        self, ids: list[str] | None, inputs: dict[str, Any], options: dict[str, Any]
    ) -> pa.Table:
        task, intake, graph = self.model.task, self.intake, self.data.graph
        if ids is not None and "pairs" in options:
            raise UsageError("Give either --pairs or the ids to make lists for, not both.")
        if not inputs:
            asked = link_options(intake, ids, options)
            with self._running:
                return task.table(self.data, self._everyone, kept=self._kept, **asked)
        assert isinstance(task, ListTask)
        is_plain = graph.item_names is None and graph.edge_time is None
        if options.keys() == {"pairs"} and task.scores_pairs_alone and is_plain:
            return self._pairs_apart(task, options["pairs"], inputs)
        data, newcomers = intake.joined(inputs)
        asked = link_options(Intake(data, intake.needs, intake.limits), ids or newcomers, options)
        return task.table(data, self._predictions(intake.whole(data)), **asked)

    def _pairs_apart(self, task: ListTask, given: Any, inputs: dict[str, Any]) -> pa.Table:
        """From the neighbourhoods of their ends alone."""
        intake = cast(NetworkIntake, self.intake)
        more, new = intake.additions(inputs)
        ends = read_pairs(intake, given, partial(intake.among, new=new))
        scene = intake.around(ends.ravel(), more)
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
