"""The class that every model extends. A model only says how to build its encoder."""

from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor

from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, check_range
from zoo.base.steps import Steps
from zoo.nn.foreign import copy_of
from zoo.nn.mixture import Ensemble
from zoo.nn.region import Region
from zoo.predictor import Predictor
from zoo.shapes.pooling import Pooling
from zoo.storage.arguments import recording
from zoo.storage.constructing import lightning_keywords
from zoo.storage.named_code import admit, named_task
from zoo.storage.providers import stamp
from zoo.storage.records import Arguments, Checkpoint, Start
from zoo.storage.signing import is_own, signature
from zoo.storage.upgrade import assumed_arguments, upgrade
from zoo.tasks.methods import DecoderChoice, ObjectiveChoice, chosen_method, task_for
from zoo.training import compiled, internals


class GraphModule(Steps):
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
        embedding_loss: How the embedding task learns: pairs (of similar nodes), cca (CCA-SSG),
            dgi (Deep Graph Infomax), or another name from `zoo list objectives`.
        embedding_loss_args: Its arguments. For cca: decorrelation, drop_edges and drop_columns.
        link_decoder: How a pair is scored for a link: dot (the product of its vectors), ncn (a
            network that also reads its common neighbours), or another name from
            `zoo list decoders`.
        link_decoder_args: Its arguments. For ncn: hidden and dropout.
    """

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
        optimizer_args: Arguments | None = None,
        lr_scheduler: str | None = None,
        lr_scheduler_args: Arguments | None = None,
        consistency: float = 0.0,
        consistency_samples: int = 2,
        consistency_temperature: float = 0.5,
        readout: str = "sum",
        readout_args: Arguments | None = None,
        embedding_loss: str = "pairs",
        embedding_loss_args: Arguments | None = None,
        link_decoder: str = "dot",
        link_decoder_args: Arguments | None = None,
    ) -> None:
        super().__init__()
        check_range("--model.lr", lr, above=0)
        check_range("--model.weight_decay", weight_decay, at_least=0)
        check_range("--model.consistency", consistency, at_least=0)
        check_range("--model.consistency_samples", consistency_samples, at_least=1)
        check_range("--model.consistency_temperature", consistency_temperature, above=0)
        # Apart from the settings, where a plug-in may keep an argument of the same name.
        self.readout_choice, self.shape_options = Pooling(readout, readout_args), set()
        self.note_shape_options(
            readout=readout != "sum", readout_args=readout_args, consistency=consistency
        )
        self._task_method = chosen_method(
            ObjectiveChoice(embedding_loss, embedding_loss_args),
            DecoderChoice(link_decoder, link_decoder_args),
        )
        self.spec: GraphSpec | None = None
        #: The epoch that each member kept, if this is an ensemble.
        self.member_epochs: list[int] = []
        #: What it took from an earlier model, if it was fine-tuned.
        self.start: Start | None = None
        #: Whether `Trainer.validate` calibrates the task, as a run has it do for the kept weights.
        self.calibrates = False
        self._training_losses: list[Tensor] = []
        self._watched: set[str] = set()
        self.register_load_state_dict_pre_hook(compiled.match_weight_names)
        #: The arguments that were left unset, and those of them that the data has decided.
        self._unset: list[str] = []
        self.adapted = {}

    @classmethod
    def load_from_checkpoint(
        cls, checkpoint_path: Any, *args: Any, safe: bool = True, **kwargs: Any
    ) -> Self:
        """Lightning's own, with the arguments as they were meant, and `safe` as in `zoo.load`."""
        kwargs = lightning_keywords(cls, checkpoint_path, args, kwargs, safe)
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        assert self.spec is not None
        checkpoint["graph_spec"] = asdict(self.spec)
        if self.task.calibration:
            checkpoint["calibration"] = self.task.calibration
        if self.region is not None:
            checkpoint["region"] = self.region._asdict()
        if self.start is not None:
            checkpoint["start"] = self.start
        if self.member_epochs:
            checkpoint["members"] = self.member_epochs
        checkpoint["hyper_parameters"] = self.constructor_arguments
        datamodule = getattr(internals.trainer_of(self), "datamodule", None)
        names = {"aggregator": self.settings.get("aggregator"), "task": self.spec.task}
        names |= {"readout": self.readout_choice.readout} if "readout" in self.shape_options else {}
        if method := self._task_method:
            names[method.kind] = method.name
        checkpoint.update(stamp(self, datamodule, **names))
        checkpoint["signature"] = signature(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A Trainer reads the file itself. Every other way here has admitted its task.
        unchecked = internals.trainer_of(self) is not None and not is_own(checkpoint)
        checkpoint.update(upgrade(Checkpoint, checkpoint, "the checkpoint"))
        spec = GraphSpec.of(checkpoint["graph_spec"])
        # A Trainer sets a fresh model up from the data before it reads the checkpoint.
        earlier = self.spec
        admit(named_task(checkpoint), unchecked and getattr(earlier, "task", None) != spec.task)
        if earlier is not None and earlier.profile != spec.profile:
            saved = assumed_arguments(checkpoint, "model") | checkpoint["hyper_parameters"]
            self.remember(**{name: saved.get(name) for name in self._unset})
            self.spec = None
        self.build(spec)
        if earlier not in (None, spec):
            self.spec, self.task = spec, task_for(spec, self._task_method)
            self._introduce_encoder()
            self.task.to(self.device, self.dtype).train(self.training)
        self.task.calibration = checkpoint.get("calibration", {})
        self.region = Region(**checkpoint["region"]) if "region" in checkpoint else None
        self.start = checkpoint.get("start")
        if members := checkpoint.get("members"):
            one: Any = self.encoder.members[0] if self.member_epochs else self.encoder  # type: ignore[index]
            self.encoder, self.member_epochs = Ensemble([copy_of(one) for _ in members]), members
        elif members is not None and not self.learns:
            raise UsageError("This ensemble's training has not ended. Resume it with `zoo fit`.")
        if earlier not in (None, spec) and internals.trainer_of(self) is not None:
            self.attach(self._datamodule())

    # Use without a Trainer

    def predict(
        self, data: Any, probabilities: bool = False, threshold: float | None = None
    ) -> Tensor:
        """Each node's or graph's class number (or class probabilities), value, or vector.

        Args:
            data: A PyG `Data` with unscaled features, a list of them, or a data module.
            threshold: Choose the positive class wherever its probability reaches this.
        """
        predictor = Predictor.of(self, data)
        return predictor.predict(probabilities, threshold)[predictor.data.dataset.rows.returned]

    def embed(self, data: Any) -> Tensor:
        """Each node's vector: for a supervised model, the input of its last weights."""
        predictor = Predictor.of(self, data)
        return predictor.vectors()[predictor.data.dataset.rows.returned]

    def as_module(self) -> torch.nn.Module:
        """A copy as a plain module of `(x, edge_index, edge_weight, edge_attr)`, for PyG's tools.

        It takes unscaled features, and returns calibrated class logits, values or vectors.
        """
        from zoo.outputs.plain_module import PlainModule

        self.check_is_function()
        assert self.spec is not None
        plain = PlainModule(self.encoder, self.task, self.spec, self.data_shape.plain_batch)
        return plain.to(self.device, self.dtype).eval()
