"""How a model gets its task and its weights from the data, and what data it refuses."""

import warnings
from dataclasses import replace

import torch

from datamodules.base import GraphDataModule
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from zoo.base.settings import Settings
from zoo.nn import Encoder
from zoo.registry import find_task
from zoo.storage.records import Arguments
from zoo.tasks.methods import task_for
from zoo.training import locality
from zoo.training.distributed import (
    refusing_together,
)
from zoo.training.memory import check_full_batch_fits, check_no_size_finder
from zoo.training.pooling import Pooling


class Building(Settings):
    encoder: Encoder
    spec: GraphSpec | None
    adapted: Arguments
    _pooling: Pooling
    _unset: list[str]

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
            self._settle_arguments(spec)
            degrees, steps = self.degree_inputs(spec), self.walk_steps(spec)
            widened = replace(spec, num_features=spec.num_features + len(degrees) + steps)
            if spec.packed:
                self.encoder = self._encoder_of_graphs(widened)
            elif self._pooling != Pooling():
                raise UsageError("--model.readout needs a target per graph. Leave it out.")
            else:
                self.encoder = self.build_encoder(widened, self.task.out_width)
                locality.settle(self.encoder, widened)
            self._introduce_encoder()
        needs = self.encoder.needs
        if spec.schema and not self.encoder.typed and (needs.hops or not self.inductive):
            raise UsageError(
                f"{type(self).__name__} cannot read linked tables. Use GraphSAGE or Trees."
            )
        if degrees or steps:
            self.encoder.needs = replace(needs, degree_inputs=degrees, walk_steps=steps)
        if self.hparams["consistency"]:
            self.encoder.needs = replace(self.encoder.needs, unscored_nodes=True)
        self.to(self.device, self.dtype).train(self.training)
        self.spec = spec

    def _introduce_encoder(self) -> None:
        if self._task_method is not None:
            self.encoder.needs = self.task.meet_encoder(self.encoder.needs, self.encoder.out_width)

    def _encoder_of_graphs(self, spec: GraphSpec) -> Encoder:
        name = self.method_name(type(self).__name__, self.settings)
        nodes = self.build_encoder(spec, None) if self.inductive else None
        if nodes is None or not self.inductive:
            raise UsageError(f"{name} is tied to the nodes of one graph. For many, use GIN.")
        locality.settle(nodes, spec)
        assert self.task.out_width is not None
        return self._pooling.around(nodes, spec, self.task.out_width, name)

    def _settle_arguments(self, spec: GraphSpec) -> None:
        self._unset = [name for name, value in self.hparams.items() if value is None]
        # A plug-in's own defaults stand, and a checkpoint could not hold what it does not take.
        free = self.constructor_arguments.keys() - self._inherited("defaults", True).keys()
        free &= set(self._unset)
        self.adapted = {k: v for k, v in self.suggested(spec).items() if k in free}
        values = self._inherited("defaults") | self.adapted
        self.remember(**{name: values[name] for name in self._unset if name in values})

    def degree_inputs(self, spec: GraphSpec) -> tuple[tuple[float, ...], ...]:
        """The degrees that the encoder gets as further features."""
        return ()

    def walk_steps(self, spec: GraphSpec) -> int:
        """How many return probabilities of random walks the encoder gets as further features."""
        return 0

    def attach(self, datamodule: GraphDataModule) -> GraphDataModule:
        """This model's view of the data. A model without weights gets them from it."""
        if not isinstance(datamodule, GraphDataModule):
            raise UsageError("A zoo model needs a zoo data module: pass `datamodule=`.")
        data = datamodule.use_tasks(find_task).view(self.preferred_task, self.spec)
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
        datamodule = self.attach(self._datamodule())
        check_no_size_finder(self.trainer)
        if stage == "fit":
            with refusing_together(self.trainer.world_size):
                self.check_can_train(datamodule)
            if datamodule.spec.num_edge_features and not self.encoder.needs.edge_features:
                name = self.method_name(type(self).__name__, self.settings)
                warnings.warn(f"{name} ignores the edge features. GATv2 reads them.", stacklevel=1)
        elif stage != "predict" and self.trainer.is_global_zero:
            _warn_if_split_differs(datamodule)

    def check_can_train(self, datamodule: GraphDataModule) -> None:
        if datamodule.spec.packed:
            return
        if datamodule.fanout is None:
            check_full_batch_fits(self.encoder, datamodule, self.trainer.strategy.root_device)
        elif self.encoder.needs.whole_graph:
            name = self.method_name(type(self).__name__, self.settings)
            raise UsageError(
                f"{name} cannot be sampled: {self.encoder.why_whole}. Leave --data.fanout out, or "
                "use a model that can be, such as GCN or GraphSAGE."
            )

    def check_is_function(self) -> None:
        """Refuse a model that cannot stand alone as a torch function of features and edges."""
        name = type(self).__name__
        if self.spec is None:
            raise UsageError("The model has no weights yet. Fit it, or load a checkpoint.")
        if self.spec.schema:
            raise UsageError(
                f"This {name} reads linked tables, so it is no function of features and edges. "
                "Use `zoo predict`, or `zoo explain`."
            )
        if self.spec.packed and (self.spec.packed["width"] or self.encoder.needs.walk_steps):
            raise UsageError(
                f"This {name} reads columns of the whole graph or a walk encoding, so it is no "
                "function of features and edges. Use `zoo predict`, or train it without those."
            )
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


def _warn_if_split_differs(data: GraphDataModule) -> None:
    spec = data.spec
    # A table with other labels has no training part, and says so in its notes.
    split = data.wants.links or len(data.parts.train) > 0
    if split and data.split_has_changed and data.fingerprint == spec.fingerprint:
        warnings.warn(
            "This is the graph of training under another split, so the scores include what the "
            "model was trained on and are too good. Train once per split: zoo bench --splits.",
            stacklevel=1,
        )
