"""How a model gets its task and its weights from the data, and what data it refuses."""

import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import ClassVar, Self

import torch

from datamodules.base import GraphDataModule
from datamodules.core.events import ACTIVITY_WIDTH
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from datamodules.fitting import TITLES
from zoo.base.settings import Settings
from zoo.nn import Encoder
from zoo.nn.headed import Headed
from zoo.registry import find_task
from zoo.shapes import Shape, shape_of
from zoo.shapes.pooling import Pooling
from zoo.tasks.methods import task_for
from zoo.training.distributed import (
    refusing_together,
)
from zoo.training.memory import check_no_size_finder
from zoo.values import Values


class Building(Settings):
    encoder: Encoder
    spec: GraphSpec | None
    adapted: Values
    readout_choice: Pooling
    #: The options that were given and that only some shapes of data honour.
    shape_options: set[str]
    pools_itself: ClassVar[bool] = False
    #: Whether it is a baseline, which is there to show what the inputs that it leaves out add.
    is_baseline: ClassVar[bool] = False
    #: Whether another seed gives another model.
    has_seed: ClassVar[bool] = True
    #: Whether it is one of several models that a benchmark or a search compares.
    is_compared = False
    #: Whether it is being trained, or is about to be.
    learns = False
    #: The inputs that the encoder is given and does not read, as far as the model has found.
    unread: tuple[str, ...] = ()
    #: The model to suggest for those.
    better_reader = "GATv2"
    _unset: list[str]
    _is_frozen = False

    @property
    def data_shape(self) -> Shape:
        """That of the data which the model is built for."""
        return shape_of(self.task.spec)

    @property
    def shown_name(self) -> str:
        """What messages call the model."""
        return self.method_name(type(self).__name__, self.settings)

    @property
    def takes_newcomers(self) -> bool:
        """Whether it still runs once nodes or edges have joined the graph of training."""
        return self.inductive

    def note_shape_options(self, **options: object) -> None:
        """Note those of these `shape_options` that are set."""
        self.shape_options |= {name for name, value in options.items() if value}

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Encoder:
        """`out_width` is `None` when the task wants vectors of the model's own width."""
        raise NotImplementedError(f"{type(self).__name__} must implement build_encoder().")

    def build(self, spec: GraphSpec) -> None:
        """Create the weights for a graph of this description, once."""
        if self.spec is not None:
            return
        with torch.inference_mode(False):
            self.task = task_for(spec, self._task_method)
            if not {spec.task, self.task.wants.family} & set(self.tasks):
                raise UsageError(
                    f"{type(self).__name__} cannot do {spec.task}. "
                    f"Use --data.task {' or '.join(self.tasks)}."
                )
            for name in sorted(self.shape_options - self.data_shape.options):
                raise UsageError(
                    f"--model.{name} does not apply to {TITLES[spec.shape]}. Leave it out."
                )
            self._settle_arguments(spec)
            degrees, steps = self.degree_inputs(spec), self.walk_steps(spec)
            self.encoder = self._new_encoder(spec, self.task.out_width)
            if self.reads_activity(spec):
                examples = "datamodules.examples.timed_links:TimedLinks"
                self.encoder.needs = replace(self.encoder.needs, activity=True, examples=examples)
            self._introduce_encoder()
        needs = self.encoder.needs
        if degrees or steps:
            self.encoder.needs = replace(needs, degree_inputs=degrees, walk_steps=steps)
        if self.hparams["consistency"]:
            self.encoder.needs = replace(self.encoder.needs, unscored_nodes=True)
        self.to(self.device, self.dtype).train(self.training)
        self.spec = spec

    def _new_encoder(self, spec: GraphSpec, out_width: int | None) -> Encoder:
        added = len(self.degree_inputs(spec)) + self.walk_steps(spec)
        added += ACTIVITY_WIDTH * self.reads_activity(spec)
        widened = replace(spec, num_features=spec.num_features + added)
        if spec.inherited == "vectors" and out_width is not None:
            return Headed(self.data_shape.encoder(self, widened, None), out_width)
        return self.data_shape.encoder(self, widened, out_width)

    def build_anew(self, spec: GraphSpec) -> None:
        """Drop any weights, and an objective or a decoder that only another task could use."""
        if self._task_method is not None and not self._task_method.suits(spec):
            flag = self._task_method.flag.removeprefix("--model.")
            self.remember(**{flag: self._task_method.default, f"{flag}_args": None})
            self._task_method = None
        self.spec, self._is_frozen = None, False
        self.build(spec)

    def head_names(self) -> set[str]:
        """Of the encoder's weights, those that would differ with another number of outputs."""
        assert self.spec is not None
        if self.task.out_width is None and self.spec.inherited == "vectors":
            return set()
        encoders = self.encoder, self._new_encoder(self.spec, 2 * self.encoder.out_width)
        one, other = (
            {(key, getattr(value, "shape", None)) for key, value in each.state_dict().items()}
            for each in encoders
        )
        return {f"encoder.{key}" for key, _ in one ^ other}

    def train_only(self, names: Collection[str]) -> None:
        """Freeze all other weights, and run the encoder as in evaluation: its norms stay too."""
        for name, weight in self.named_parameters():
            weight.requires_grad_(name in names)
        self._is_frozen = True
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self._is_frozen:
            self.encoder.eval()
        return self

    def _introduce_encoder(self) -> None:
        if self._task_method is not None or self.task.wants.triples or self.encoder.needs.activity:
            self.encoder.needs = self.task.meet_encoder(self.encoder.needs, self.encoder.out_width)

    def _settle_arguments(self, spec: GraphSpec) -> None:
        self._unset = [name for name, value in self.hparams.items() if value is None]
        # A plug-in's own defaults stand, and a checkpoint could not hold what it does not take.
        free = self.constructor_arguments.keys() - self._inherited("defaults", True).keys()
        free &= set(self._unset)
        # A fine-tuned model keeps the shape that it had, whatever would suit the new data.
        suggested = {} if spec.inherited else self.suggested(spec)
        self.adapted = {k: v for k, v in suggested.items() if k in free}
        values = self._inherited("defaults") | self.adapted
        self.remember(**{name: values[name] for name in self._unset if name in values})

    def degree_inputs(self, spec: GraphSpec) -> tuple[tuple[float, ...], ...]:
        """The degrees that the encoder gets as further features."""
        return ()

    def walk_steps(self, spec: GraphSpec) -> int:
        """How many return probabilities of random walks the encoder gets as further features."""
        return 0

    def reads_activity(self, spec: GraphSpec) -> bool:
        """Whether the encoder gets the counts of each node's earlier events as further features."""
        return False

    def attach(self, datamodule: GraphDataModule) -> GraphDataModule:
        """This model's view of the data. A model without weights gets them from it."""
        if not isinstance(datamodule, GraphDataModule):
            raise UsageError("A zoo model needs a zoo data module: pass `datamodule=`.")
        data = datamodule.use_tasks(find_task).view(self.preferred_task, self.spec, self.learns)
        data.prepare_data()
        self.build(self.spec or data.spec)
        self.meet_graph(data)
        data.setup()
        hops, fanout = self.encoder.needs.hops, data.fanout
        if fanout and 0 < hops < len(fanout) and not self.encoder.needs.whole_graph:
            raise UsageError(
                f"--data.fanout has {len(fanout)} entries, but the model passes messages over "
                f"{hops} hops. Shorten it, or raise --model.layers."
            )
        data.serve(self.encoder.needs)
        self.task.knows_only_links = not self.encoder.needs.features
        self.task.follow(data)
        return data

    def meet_graph(self, data: GraphDataModule) -> None:
        """Refuse a graph on which the weights would mean nothing."""
        if not self.inductive and self.spec and data.fingerprint != self.spec.fingerprint:
            raise UsageError(
                f"{type(self).__name__} has weights for each node of the graph it was trained on, "
                "so it cannot run on another graph, even one of the same size. Train it on this "
                "graph, or use a message-passing model such as GraphSAGE."
            )

    def setup(self, stage: str) -> None:
        self.learns = stage == "fit"
        datamodule = self.attach(self._datamodule())
        check_no_size_finder(self.trainer)
        if stage == "fit":
            with refusing_together(self.trainer.world_size):
                self.check_can_train(datamodule)
                self._check_inputs_are_used(datamodule)

    def _check_inputs_are_used(self, data: GraphDataModule) -> None:
        needs, unused = self.encoder.needs, list(self.unread)
        if data.spec.num_edge_features and not needs.edge_features and (needs.hops or needs.walks):
            unused.append("edge features")
        if not needs.features and not data.dataset.rows.featureless and data.brings_own_inputs:
            unused.append("node features")
        if not unused or self.is_baseline or data.allow_unused:
            return
        what = " and the ".join(unused)
        ignores = f"{self.shown_name} ignores the {what}. {self.better_reader} reads them."
        if data.brings_own_inputs and not self.is_compared:
            raise UsageError(f"{ignores} To train without them, pass --data.allow_unused true.")
        warnings.warn(ignores, stacklevel=1)

    def check_can_train(self, datamodule: GraphDataModule) -> None:
        device = self.trainer.strategy.root_device
        self.data_shape.check_can_train(self.shown_name, self.encoder, datamodule, device)

    def check_is_function(self) -> None:
        """Refuse a model that cannot stand alone as a torch function of features and edges."""
        name = type(self).__name__
        if self.spec is None:
            raise UsageError("The model has no weights yet. Fit it, or load a checkpoint.")
        if why := self.data_shape.why_not_plain(self.encoder):
            raise UsageError(f"This {name} {why}")
        if self.task.why_not_plain:
            raise UsageError(f"This {name} {self.task.why_not_plain}. Use `zoo predict`.")
        if not self.encoder.differentiable:
            raise UsageError(
                f"This {name} is no torch function, since it holds trees or labels. "
                "Use `zoo predict`, or `zoo.load` in Python."
            )
        if self.encoder.needs.adjacency_rows or not self.inductive:
            raise UsageError(
                f"{name} has weights for each node of one graph, so it is no function of "
                "features and edges. Use `zoo predict` or `zoo embed`."
            )

    def _datamodule(self) -> GraphDataModule:
        return self.trainer.datamodule  # type: ignore[attr-defined]
