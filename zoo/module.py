"""The one LightningModule with step logic. A model only says how to build its encoder."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Batch
from datamodules.batching.loaders import EvaluationLoader, Share
from datamodules.batching.source import BatchSource, Layerwise
from datamodules.core.checks import oversized_inputs
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, check_range
from zoo.nn import Encoder
from zoo.storage.arguments import Record, recording
from zoo.storage.providers import stamp
from zoo.tasks.base import Task
from zoo.tasks.methods import Method, task_for
from zoo.training import accumulation, compiled, internals, locality, optimizers
from zoo.training.distributed import (
    collect_rows,
    gather_rows,
    refusing_together,
    touch_every_weight,
)
from zoo.training.layerwise import layer_by_layer
from zoo.training.memory import check_full_batch_fits, check_no_size_finder
from zoo.training.pooling import Pooling


class NonFiniteLoss(RuntimeError):
    """Training has diverged."""


class GraphModule(LightningModule):
    """Takes its sizes and its task from the data. Arguments left unset follow the task.

    Args:
        lr: Learning rate.
        weight_decay: The optimiser's weight decay.
        optimizer: A name in torch.optim, or a class path.
        optimizer_args: Further arguments of the optimiser.
        lr_scheduler: A name in torch.optim.lr_scheduler, or a class path.
        lr_scheduler_args: The scheduler's arguments, and `interval` (epoch or step).
        consistency: Weight of GRAND's loss, which makes noisy passes agree on all nodes.
        consistency_samples: Noisy passes in a step, when consistency is on.
        consistency_temperature: Below 1, sharpens the class probabilities that they must meet.
        readout: With a target per graph, how its nodes are pooled: sum, mean, max, or another
            name from `zoo list aggregators`.
        readout_args: Arguments for that aggregator's constructor.
        embedding_loss: How the embedding task learns: pairs (of similar nodes), cca (CCA-SSG) or
            dgi (Deep Graph Infomax).
        embedding_loss_args: For cca: decorrelation, drop_edges and drop_columns.
        link_decoder: How the link task scores a pair: dot (the product of its vectors) or ncn (a
            network that also reads its common neighbours).
        link_decoder_args: For ncn: hidden and dropout.
    """

    #: The tasks that the model supports, with any that extend them.
    tasks: ClassVar[tuple[str, ...]] = ("classification", "regression", "embedding", "link")
    #: The task to take when the user names none, if not the one that suits the target.
    preferred_task: ClassVar[str | None] = None
    #: Whether trained weights mean anything on another graph.
    inductive: ClassVar[bool] = True
    citation: ClassVar[str] = ""
    #: What `zoo tune` tries: a list of choices, or `low`, `high` and `log`.
    search_space: ClassVar[dict[str, Any]] = {
        "lr": {"low": 1e-3, "high": 5e-2, "log": True},
        "weight_decay": {"low": 1e-6, "high": 1e-2, "log": True},
    }
    #: Values of unset arguments, for all tasks (`*`), one, or one method. Subclasses add to them.
    defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "*": {"lr": 0.01, "weight_decay": 5e-4},
        "embedding": {"lr": 0.005, "weight_decay": 0.0},
        "link": {"weight_decay": 0.0},
        "cca": {"lr": 0.001},
        "dgi": {"lr": 0.001},
    }
    run_defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "*": {"max_epochs": 500, "patience": 100},
        "embedding": {"max_epochs": 100, "patience": 20},
        "link": {"max_epochs": 500, "patience": 100},
        "ranking": {"max_epochs": 200, "patience": 20},
        "cca": {"max_epochs": 20},
        "ncn": {"max_epochs": 100, "patience": 30},
    }

    encoder: Encoder
    task: Task
    dtype: torch.dtype  # Lightning declares that it may be a string, but never stores one.
    _record: Record

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = recording(cls.__init__)  # type: ignore[method-assign]

    @recording
    def __init__(
        self,
        lr: float | None = None,
        weight_decay: float | None = None,
        optimizer: str = "Adam",
        optimizer_args: dict[str, Any] | None = None,
        lr_scheduler: str | None = None,
        lr_scheduler_args: dict[str, Any] | None = None,
        consistency: float = 0.0,
        consistency_samples: int = 2,
        consistency_temperature: float = 0.5,
        readout: str = "sum",
        readout_args: dict[str, Any] | None = None,
        embedding_loss: str = "pairs",
        embedding_loss_args: dict[str, Any] | None = None,
        link_decoder: str = "dot",
        link_decoder_args: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        check_range("--model.lr", lr, above=0)
        check_range("--model.weight_decay", weight_decay, at_least=0)
        check_range("--model.consistency", consistency, at_least=0)
        check_range("--model.consistency_samples", consistency_samples, at_least=1)
        check_range("--model.consistency_temperature", consistency_temperature, above=0)
        # Apart from the settings, where an older plug-in may keep an argument of the same name.
        self._pooling = Pooling(readout, readout_args)
        self._task_method = Method.chosen(
            embedding_loss=(embedding_loss, embedding_loss_args),
            link_decoder=(link_decoder, link_decoder_args),
        )
        self.spec: GraphSpec | None = None
        #: What `Trainer.predict` returns: `predictions` or `embeddings`.
        self.predicts = "predictions"
        #: Whether `Trainer.validate` calibrates the task, as a run has it do for the kept weights.
        self.calibrates = False
        self._training_losses: list[Tensor] = []
        self._watched: set[str] = set()
        self.register_load_state_dict_pre_hook(compiled.match_weight_names)
        #: The arguments that were left unset, and those of them that the data has decided.
        self._unset: list[str] = []
        self.adapted: dict[str, Any] = {}

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Encoder:
        """`out_width` is `None` when the task wants vectors of the model's own width."""
        raise NotImplementedError(f"{type(self).__name__} must implement build_encoder().")

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters())}]

    # Settings

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments. Unset ones have their values once the model is built."""
        return dict(self.hparams)

    @property
    def constructor_arguments(self) -> dict[str, Any]:
        """The settings that the constructor takes, which a checkpoint and a config hold."""
        return self._record.arguments(self.settings)

    @classmethod
    def method_name(cls, name: str, settings: dict[str, Any]) -> str:
        """What tables call the model that is registered as `name`, given these settings."""
        return name

    def remember(self, **arguments: Any) -> None:
        """Keep other plain values for constructor arguments than those that were given."""
        self.hparams.update(arguments)
        internals.keep_hyperparameters(self)

    def run_default(self, name: str) -> Any:
        """`max_epochs` or `patience` for this model and its task."""
        return self._inherited("run_defaults")[name]

    def suggested(self, spec: GraphSpec) -> dict[str, Any]:
        """Values for unset arguments that suit this graph better than the zoo's `defaults`."""
        return {}

    def _inherited(self, attribute: str, plug_ins_only: bool = False) -> dict[str, Any]:
        classes = reversed(type(self).__mro__)
        chosen = (c for c in classes if not (plug_ins_only and c.__module__.startswith("zoo.")))
        tables = [vars(cls).get(attribute, {}) for cls in chosen]
        keys: tuple[str, ...] = ("*", self.task.wants.family, self.task.spec.task)
        keys += (self._task_method.name,) if self._task_method else ()
        parts = [table.get(key, {}) for key in keys for table in tables]
        return {name: value for part in parts for name, value in part.items()}

    # Building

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
        data = datamodule.view(self.preferred_task, self.spec)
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

    def on_fit_start(self) -> None:
        # `zoo.load` returns a model in evaluation mode, and Lightning leaves the mode alone.
        if not self.training:
            self.train()
        self.task.calibration = {}  # It was fitted to weights that are about to change.
        # An epoch measures only what is drawn, or what a callback or the scheduler watches.
        watchers = [self.task, *self.trainer.callbacks, *self.trainer.lr_scheduler_configs]  # type: ignore[attr-defined]
        keys = {getattr(watcher, "monitor", None) for watcher in watchers}
        self._watched = {*self.task.curves, *(n for n in self.task.metrics if f"val/{n}" in keys)}

    def configure_optimizers(self) -> Any:
        # Lightning cannot clip gradients for an optimiser that unscales them itself.
        trainer = internals.trainer_of(self)
        clips = trainer is not None and trainer.gradient_clip_val
        may_fuse = self.device.type in ("cpu", "cuda") and not clips
        optimizer = optimizers.build_optimizer(self.settings, self.parameter_groups(), may_fuse)
        if self.hparams["lr_scheduler"] is None:
            return optimizer
        task = self.task
        scheduler = optimizers.build_scheduler(self.settings, optimizer, task.monitor, task.mode)
        if trainer is not None and isinstance(scheduler["scheduler"], ReduceLROnPlateau):
            scheduler["frequency"] = trainer.check_val_every_n_epoch or 1
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        optimizers.step_scheduler(scheduler, metric)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        assert self.spec is not None
        checkpoint["graph_spec"] = asdict(self.spec)
        if self.task.calibration:
            checkpoint["calibration"] = self.task.calibration
        checkpoint["hyper_parameters"] = self.constructor_arguments
        datamodule = getattr(internals.trainer_of(self), "datamodule", None)
        names = {"aggregator": self.settings.get("aggregator"), "task": self.spec.task}
        names |= {"readout": self._pooling.readout} if self.spec.packed else {}
        checkpoint.update(stamp(self, datamodule, **names))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        spec = GraphSpec(**checkpoint["graph_spec"])
        # A Trainer sets a fresh model up from the data before it reads the checkpoint.
        earlier = self.spec
        if earlier is not None and earlier.profile != spec.profile:
            saved = checkpoint["hyper_parameters"]
            self.remember(**{name: saved.get(name) for name in self._unset})
            self.spec = None
        self.build(spec)
        if earlier not in (None, spec):
            self.spec, self.task = spec, task_for(spec, self._task_method)
            self._introduce_encoder()
            self.task.to(self.device, self.dtype).train(self.training)
            if internals.trainer_of(self) is not None:
                self.attach(self._datamodule())
        self.task.calibration = checkpoint.get("calibration", {})

    # Steps

    def forward(self, batch: Batch, embed: bool = False) -> Tensor:
        """The encoder's output, in at least single precision."""
        if isinstance(batch.graph, Layerwise):
            output = layer_by_layer(self.encoder, batch.graph, self.device, self.dtype, embed)
        else:
            output = self.encoder(batch.graph, embed)
        return output if output.dtype == torch.float64 else output.float()

    def outputs_of(self, source: BatchSource, nodes: np.ndarray, embed: bool = False) -> Tensor:
        """The exact raw outputs of some sorted nodes, as in evaluation, on the CPU."""
        with self.evaluating():
            return self(Batch(Layerwise(source, nodes), None, torch.empty(0)), embed)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Without noise and without gradients, for a while."""
        was_training = self.training
        try:
            with torch.no_grad():
                self.eval()
                yield
        finally:
            self.train(was_training)

    def loss(self, batch: Batch) -> Tensor:
        """This process's part of a training step's loss."""
        consistency = self.hparams["consistency"]
        if not consistency:
            return self._task_loss(self.task.run_encoder(self, batch), batch)
        samples = self.hparams["consistency_samples"]
        outputs = [self.task.run_encoder(self, batch) for _ in range(samples)]
        loss = torch.stack([self._task_loss(output, batch) for output in outputs]).mean()
        temperature = self.hparams["consistency_temperature"]
        return loss + consistency * self.task.disagreement(torch.stack(outputs), temperature)

    def _task_loss(self, output: Tensor, batch: Batch) -> Tensor:
        losses = self.task.losses(self.task.scores(output, batch), batch.target)
        return (losses if batch.weight is None else losses * batch.weight).sum() * batch.loss_scale

    def steps_done(self) -> int:
        """Where the loader takes up an epoch that a Trainer resumed in the middle."""
        return internals.steps_done(self.trainer)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss = self.loss(batch)
        if self.encoder.foreign and self.trainer.world_size > 1:
            loss = loss + touch_every_weight(self)
        # Reading the value here would make an accelerator wait, so the epoch's end does it.
        self._training_losses.append(loss.detach())
        if self.trainer.accumulate_grad_batches > 1:
            return loss * accumulation.loss_factor(self.trainer, batch_idx)
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if self.trainer.is_last_batch:
            self._log_training_loss()

    def on_train_epoch_end(self) -> None:
        self._log_training_loss()

    def _log_training_loss(self) -> None:
        if self._training_losses:
            loss = torch.stack(self._training_losses).mean()
            self._training_losses.clear()
            loss = self._finite("training", self.trainer.strategy.reduce(loss))
            self._log_epoch({"train/loss": loss})

    def _log_epoch(self, metrics: dict[str, Tensor]) -> None:
        """Hand finished values to callbacks and loggers.

        `self.log` would do the same, but its accumulators cost more than a small graph's step.
        """
        if not self.trainer.sanity_checking:
            self.trainer.callback_metrics.update(metrics)
            internals.send_to_loggers(self.trainer, metrics)

    def diverged(self, symptom: str) -> NonFiniteLoss:
        """The error, with its likeliest cause."""
        data = self._datamodule().in_use
        usual = "Lower --model.lr, or scale the features with --data.scaling."
        return NonFiniteLoss(f"{symptom}. {oversized_inputs(data.spec, data.graph) or usual}")

    def _finite(self, stage: str, loss: Tensor) -> Tensor:
        if not loss.isfinite():
            raise self.diverged(
                f"The {stage} loss became {loss.item()} in epoch {self.current_epoch}"
            )
        return loss

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._evaluate("val", batch)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._evaluate("test", batch)

    def _evaluate(self, stage: str, batch: Batch) -> None:
        """A stage is one batch per process, so its metrics are complete here."""
        scores = self.task.scores(self.task.run_encoder(self, batch).to(self.device), batch)
        scores, target, weight = gather_rows(
            self.trainer.world_size, batch, scores, batch.target, batch.weight
        )
        fitting = self.trainer.state.fn == "fit"
        task, data = self.task, self._datamodule().in_use
        names = self._watched if fitting and self._watched else task.metrics
        with torch.autocast(self.device.type, enabled=False):
            wanted = not fitting or task.calibration_changes(names)
            if self.calibrates and stage == "val" and wanted:
                task.calibration = task.fit_calibration(scores.cpu(), target.cpu(), data)
            losses = task.losses(scores, target)
            loss = losses.mean() if weight is None else (losses * weight).sum() / weight.sum()
            metrics = {"loss": self._finite("validation", loss) if fitting else loss}
            metrics |= task.measure(scores, target, names)
            if set(names) - metrics.keys():
                metrics |= task.measure_vectors(lambda: self._scored_vectors(data), data, stage)
        metrics = {f"{stage}/{name}": torch.as_tensor(value) for name, value in metrics.items()}
        if fitting:
            task.calibration = {}
            if task.monitor not in metrics:
                raise UsageError(
                    f"This run has no {task.monitor}, as when validation holds one class or the "
                    f"metric needs another option. Give --monitor one of {', '.join(metrics)}."
                )
            # A baseline's scores are the same in every epoch.
            own = {f"{stage}/{name}" for name in task.metrics}
            self._log_epoch({key: value for key, value in metrics.items() if key in own})
        else:
            self.log_dict(metrics, batch_size=1)

    def _scored_vectors(self, data: GraphDataModule) -> Tensor:
        if not data.wants.links:
            return self.embed(data)
        without_held_out = data.source.with_adjacency(data.examples.adjacency)
        return self.outputs_of(without_held_out, np.arange(data.graph.num_nodes))

    def predict_step(self, batch: Batch, batch_idx: int) -> Tensor | None:
        embed = self.predicts == "embeddings"
        output = self(batch, embed)
        output = output if embed else self.task.predictions(output)
        return collect_rows(self.trainer.world_size, batch, output.cpu())

    def _datamodule(self) -> GraphDataModule:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    # Use without a Trainer

    def predict(
        self, data: Any, probabilities: bool = False, threshold: float | None = None
    ) -> Tensor:
        """Each node's or graph's class number (or class probabilities), value, or vector.

        Args:
            data: A PyG `Data` with unscaled features, a list of them, or a data module.
            threshold: Choose the positive class wherever its probability reaches this.
        """
        output = self._all_outputs(data, embed=False)
        options = {} if threshold is None else {"threshold": threshold}
        self.task.check_options(**options)
        predictions = self.task.predictions(output)
        return predictions if probabilities else self.task.decide(predictions, **options)

    def embed(self, data: Any) -> Tensor:
        """Each node's vector: for a supervised model, the input of its last weights."""
        return self._all_outputs(data, embed=True)

    def as_module(self) -> torch.nn.Module:
        """A copy as a plain module of `(x, edge_index, edge_weight, edge_attr)`, for PyG's tools.

        It takes unscaled features, and returns calibrated class logits, values or vectors.
        """
        from zoo.outputs.plain_module import PlainModule

        self.check_is_function()
        assert self.spec is not None
        return PlainModule(self.encoder, self.task, self.spec).to(self.device, self.dtype).eval()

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

    def _all_outputs(self, data: Any, embed: bool) -> Tensor:
        if self.spec is None:
            raise UsageError("The model has no weights yet. Fit it, or load a checkpoint.")
        if not isinstance(data, GraphDataModule):
            from datamodules.sources.pyg.module import PyGDataset

            data = PyGDataset(data)
        data = self.attach(data)
        for sentence in data.warnings:
            warnings.warn(sentence, stacklevel=3)
        layerwise = data.fanout is not None
        loader = EvaluationLoader.of_all_nodes(data.source, data.needs, layerwise, Share(0, 1))
        with self.evaluating():
            return self(loader.batch.to(self.device, self.dtype), embed).cpu()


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
