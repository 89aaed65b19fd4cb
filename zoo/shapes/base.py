"""What models, runs and reports ask about a shape of data, in place of asking which it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Subgraph
from datamodules.core.spec import GraphSpec
from zoo.nn import Encoder
from zoo.nn.whole import as_graphs
from zoo.outputs.pictures import Picture
from zoo.shapes.pooling import Pooling
from zoo.values import Values


class Model(Protocol):
    """What a shape needs of a model to build its encoder."""

    readout_choice: Pooling
    #: Whether `build_encoder` gives the final encoder on any shape, with no readout around it.
    pools_itself: ClassVar[bool]
    inductive: ClassVar[bool]

    @property
    def shown_name(self) -> str: ...

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Encoder: ...


class Stacked(Model, Protocol):
    """What it needs of a model that is a stack of one kind of layer."""

    def stack_settings(self) -> dict[str, Any]: ...

    def remember(self, **arguments: Any) -> None: ...

    def build_layer(self, in_width: int, out_width: int, last: bool) -> nn.Module: ...

    def build_stack(
        self, spec: GraphSpec, out_width: int | None, pooled: bool = False
    ) -> Encoder: ...


class Trial(NamedTuple):
    """A model for `zoo auto` to try, with the settings that differ from its defaults."""

    name: str
    model: str
    settings: Values


class Shape(ABC):
    """The models' side of a `Structure`.

    Attributes:
        options: Those of a model's `shape_options` that it honours. Any other is refused.
        run_defaults: `max_epochs` and `patience` of networks, where an epoch has many steps.
        explainer: The class path of its `Explainer`.
        intake: That of its `Intake`, unless the data module names another.
        sketch: The path of the function that draws its data.
        plain_rows: How many rows a plain module or an exported file gives for one graph.
        position_steps: The length of the random walks that tell a transformer where a node is.
        needs_sampler: What its models read that no exported file can be given, if anything.
    """

    options: ClassVar[frozenset[str]] = frozenset()
    run_defaults: ClassVar[Mapping[str, int]] = {}
    explainer: ClassVar[str]
    intake: ClassVar[str] = "datamodules.tables.intake:Intake"
    sketch: ClassVar[str]
    plain_rows: ClassVar[str] = "nodes"
    position_steps: ClassVar[int] = 0
    needs_sampler: ClassVar[str] = ""

    def __init__(self, spec: GraphSpec) -> None:
        self.spec = spec

    @abstractmethod
    def encoder(self, model: Model, spec: GraphSpec, out_width: int | None) -> Encoder:
        """The model's encoder, or a refusal. `spec` counts the features that batches add."""

    def stack(self, model: Stacked, spec: GraphSpec, out_width: int | None) -> Encoder:
        """The model's layers, arranged for this shape."""
        return model.build_stack(spec, out_width)

    @abstractmethod
    def summaries(self, hops: int) -> nn.Module:
        """Makes the table that trees learn from."""

    @abstractmethod
    def suggested(self, amounts: bool) -> Values:
        """The settings that suit the spec's profile. See docs/reference/models.md."""

    @abstractmethod
    def networks(self, data: GraphDataModule) -> list[Trial]:
        """What `zoo auto` tries besides the baselines, the likeliest first."""

    @abstractmethod
    def pace(self, data: GraphDataModule) -> dict[str, int]:
        """How a `Candidate` of those differs in its numbers of epochs."""

    def baselines(self, data: GraphDataModule) -> list[Trial]:
        """Models that need one epoch and no seed, and that only this shape has."""
        return []

    def check_can_train(
        self, name: str, encoder: Encoder, data: GraphDataModule, device: torch.device
    ) -> None:
        """Refuse a run that cannot succeed, before it starts."""
        return

    def why_not_plain(self, encoder: Encoder) -> str:
        """Why the encoder is no function of features and edges, if it is not."""
        if encoder.needs.edge_types:
            return (
                "reads the edges' types, which a plain module does not take. "
                "Use `zoo predict`, or zoo.Predictor."
            )
        return ""

    def plain_batch(self, graph: Subgraph, graph_of_node: Tensor, count: int) -> Subgraph:
        """What the encoder reads of `count` graphs that a plain module was given as one."""
        if graph.blocks and graph.blocks[0].indptr is None:
            as_graphs(graph, graph_of_node, count)  # Attention must skip a trace's spare nodes.
        return graph

    def plain_output(self, output: Tensor, nodes: Tensor) -> Tensor:
        """The rows of the output that belong to the first of them, which has these nodes."""
        return output.index_select(0, nodes)

    @abstractmethod
    def error_pictures(
        self,
        draw: Callable[[np.ndarray], dict[str, Picture]],
        data: GraphDataModule,
        rows: np.ndarray,
    ) -> dict[str, Picture]:
        """`draw` takes a size for each of the scored `rows`, and shows it as a degree."""
