import warnings
from pathlib import Path
from typing import Any

from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from zoo import models
from zoo.models.direct import DirectModel
from zoo.module import GraphModule
from zoo.nn.mixture import Mixture
from zoo.storage import checkpoint as checkpoints
from zoo.storage.records import Checkpoint
from zoo.tasks.calibration import Calibration
from zoo.tasks.labels import Labels

# The training loss is only reported, so a sample of the nodes will do.
_REPORTED_NODES = 5_000


class Blend(DirectModel):
    """A weighted sum of trained models' scores, as `zoo auto` leaves it.

    Args:
        members: For each, its built-in `model`, its `settings`, its `weight`, and the `run` folder
            from which training copies its weights.
    """

    is_compared = True  # Its members were.
    citation = "Breiman, 1996"
    encoder: Mixture

    def __init__(self, members: list[dict[str, Any]] | None = None) -> None:
        super().__init__()
        self.members = members or []
        #: The members' checkpoints, if a refit has trained them anew.
        self.refitted: list[Checkpoint] = []
        self._calibration: Calibration = {}
        for member in self.members:
            if (
                set(member) != {"model", "settings", "weight", "run"}
                or member["model"] not in models.__all__
            ):
                raise UsageError(
                    "Each of --model.members needs a built-in model, settings, a weight and a "
                    "run. `zoo auto` chooses them."
                )

    @property
    def main_model(self) -> GraphModule:
        return self._models[main_member(self.members)]

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Mixture:
        assert out_width is not None
        self._models = [getattr(models, each["model"])(**each["settings"]) for each in self.members]
        for model in self._models:
            model.build(spec)
            if model.encoder.foreign or model.encoder.needs.adjacency_rows:
                raise UsageError(f"A Blend cannot hold this {type(model).__name__}.")
        encoders = [model.encoder for model in self._models]
        return Mixture(out_width, encoders, [member["weight"] for member in self.members])

    def meet_graph(self, data: GraphDataModule) -> None:
        """If the user accepts it, a member that cannot run leaves its weight to the others."""
        data.setup()  # What the data itself refuses is no member's fault.
        weights, refusals = [member["weight"] for member in self.members], []
        total = sum(weights)
        for index, model in enumerate(self._models):
            try:
                model.meet_graph(data)
            except UsageError as error:
                weights[index] = 0
                refusals.append(str(error))
        if refusals and not any(weights):
            raise UsageError(refusals[0])
        if refusals and not (data.accept_drift or data.all_new):
            raise UsageError(
                f"A member of the blend cannot run here. {refusals[0]} To go on without it, and "
                "without the blend's calibration, pass --data.accept_drift true."
            )
        for refusal in refusals:
            warnings.warn(f"{refusal} The blend goes on without it, uncalibrated.", stacklevel=1)
        # The calibration was fitted to the scores of all members together.
        fitted = self.task.calibration or self._calibration
        self.task.calibration, self._calibration = ({}, fitted) if refusals else (fitted, {})
        self.encoder.weights = [weight * total / sum(weights) for weight in weights]

    def begin_learning(self, labels: Labels) -> None:
        super().begin_learning(labels)
        stored = (checkpoints.read(checkpoints.locate(Path(each["run"]))) for each in self.members)
        for model, member, saved in zip(
            self._models, self.members, self.refitted or stored, strict=True
        ):
            if not labels.data.spec.origin.agrees_with(GraphSpec.of(saved["graph_spec"]).origin):
                raise UsageError(
                    f"{member['run']} was trained on another graph or split. Run `zoo auto` here."
                )
            model.load_state_dict(saved["state_dict"])
        self.meet_graph(labels.data)
        labels.keep_at_most(_REPORTED_NODES)

    def learn(self, labels: Labels) -> Tensor:
        return self.outputs_of(labels.sampler, labels.nodes)


def main_member(members: list[dict[str, Any]]) -> int:
    """The place of the one to fine-tune: the network that weighs most, or else the heaviest."""
    if not Blend(members).members:
        raise UsageError("This blend predicts a constant, so it has nothing to fine-tune.")
    ranks = [
        (not issubclass(getattr(models, m["model"]), DirectModel), m["weight"]) for m in members
    ]
    return ranks.index(max(ranks))
