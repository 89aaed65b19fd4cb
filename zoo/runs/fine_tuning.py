"""Starts a model from an earlier one's weights, whether a run or Python brings them."""

import copy
import shutil
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from datamodules.base import GraphDataModule
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from datamodules.inheriting import inherit
from zoo.config.resolved import Config
from zoo.config.starting import one_model
from zoo.models.direct import DirectModel
from zoo.module import GraphModule
from zoo.nn import Linear
from zoo.storage import checkpoint as checkpoints
from zoo.storage.folders import START
from zoo.storage.named_code import admit, named_task
from zoo.storage.records import Checkpoint, Start
from zoo.tasks.labels import Labels

_PROBED_ITEMS, _RIDGE = 5_000, 5.0


def earlier_model(config: Config) -> Checkpoint | None:
    """What a new run starts from, if anything."""
    if (model := config.instances.get("model")) is not None and model.spec is not None:
        if config.init_from:
            raise UsageError("This model has weights already. Give it, or --init_from, not both.")
        checkpoint: dict[str, Any] = {"state_dict": copy.deepcopy(model.state_dict())}
        model.on_save_checkpoint(checkpoint)
        return cast(Checkpoint, checkpoint)
    if config.init_from is None:
        if config.freeze:
            raise UsageError("--freeze keeps an earlier run's weights. Name it with --init_from.")
        return None
    stored = checkpoints.read(checkpoints.locate(config.init_from))
    admit(named_task(stored), config.safe and not stored["own"])
    return stored


def attached(config: Config) -> tuple[GraphModule, GraphDataModule]:
    """The model as a new run would begin with it, and its view of the data."""
    model, data = config.build("model"), config.build("data")
    if earlier := earlier_model(config):
        start(config, model, data, earlier)
    return model, model.attach(data)


def keep_copy(config: Config, earlier: Checkpoint, run_dir: Path) -> None:
    """Copy the earlier model, so that resuming and refitting do not need its folder."""
    if config.init_from:
        shutil.copyfile(checkpoints.locate(config.init_from), run_dir / START)
    else:
        checkpoints.write(earlier, run_dir / START)


def start(config: Config, model: GraphModule, data: GraphDataModule, earlier: Checkpoint) -> None:
    """Build `model` for the data's target, with the earlier weights and encoding of inputs."""
    if earlier.get("members") == []:
        raise UsageError("That ensemble's training has not ended. Resume it with `zoo fit`.")
    earlier = one_model(earlier, config.seed_everything)
    before, name = GraphSpec.of(earlier["graph_spec"]), model.shown_name
    spec, keeps_head, moved = inherit(data, model.preferred_task, before)
    model.member_epochs, model.region = [], None
    model.build_anew(spec)
    if not model.inductive and spec.fingerprint != before.fingerprint:
        raise UsageError(
            f"{name} has weights for each node of the graph it was trained on, so it cannot be "
            "fine-tuned on another. Train it afresh, or start from a model such as GraphSAGE."
        )
    if isinstance(model, DirectModel) and (config.freeze or not keeps_head):
        raise UsageError(
            f"{name} is made of its own target, and has no encoder to keep. It can only go on "
            "with that target, and without --freeze. Train it afresh, or start from a network."
        )
    head = set() if isinstance(model, DirectModel) else model.head_names()

    def of_head(key: str) -> bool:
        # A task's own weights, such as a decoder's, read the encoder as a head does.
        return key in head or key.startswith(("task.", "encoder.added_head."))

    own = model.state_dict()
    names = {_plain_name(key): key for key in own}
    found = {names.get(_plain_name(k), k): value for k, value in earlier["state_dict"].items()}
    taken = {k: value for k, value in found.items() if not of_head(k) or (keeps_head and k in own)}
    new = {key: value for key, value in own.items() if of_head(key) and key not in taken}
    try:
        model.load_state_dict(taken | new)
    except RuntimeError as error:
        raise UsageError(
            f"The earlier weights do not fit a {name} with these settings. Leave out the --model "
            f"flags that change its shape. ({str(error).splitlines()[-1].strip()[:200]})"
        ) from error
    weights = dict(model.named_parameters())
    model.start = Start(
        run=config.init_from,
        taken=sum(weight.numel() for key, weight in weights.items() if key not in new),
        new=sorted(new.keys() & weights.keys()),
        head=sorted(filter(of_head, weights)),
        moved=moved,
    )


def fit_new_head(model: GraphModule, data: GraphDataModule) -> None:
    """Fit a new linear head to the encoder as it is, before anything else moves.

    A random one would bend the encoder to its own errors (Kumar et al., 2022), and a few labels
    give too few steps to train it.
    """
    new = model.start["new"] if model.start and not model.task.wants.pairs else []
    if not {"encoder.head.weight", "encoder.added_head.weight"} & set(new):
        return
    head = model.get_submodule(new[0].rpartition(".")[0])
    labels = Labels(model.task, data, "train")
    labels.keep_at_most(_PROBED_ITEMS)
    rows, places = np.unique(labels.nodes, return_inverse=True)
    vectors = model.outputs_of(data.training_sampler(), rows, embed=True).float()[places]
    if not isinstance(head, Linear) or head.bias is None or vectors.shape[1] != len(head.weight):
        return
    mean = vectors.mean(0)
    scale = (vectors - mean).square().mean().sqrt().clamp(min=1e-6)
    vectors = (vectors - mean) / scale
    weight, bias = (torch.zeros(each.shape, requires_grad=True) for each in head.parameters())
    search = torch.optim.LBFGS([weight, bias], max_iter=50, line_search_fn="strong_wolfe")

    def evaluate() -> torch.Tensor:
        search.zero_grad()
        loss = labels.loss(vectors @ weight + bias) + _RIDGE * weight.square().sum() / len(vectors)
        loss.backward()
        return loss

    search.step(evaluate)
    head.load_state_dict({"weight": weight / scale, "bias": bias - mean @ weight / scale})


def freeze(model: GraphModule) -> None:
    if model.start is None or not model.start["head"]:
        raise UsageError(
            f"--freeze trains the head of a fine-tuned model, and this {model.shown_name} has "
            "none. Leave it out."
        )
    model.train_only(model.start["head"])


def _plain_name(key: str) -> str:
    """A weight's name, whether or not a head has been added around its encoder."""
    return key.replace("encoder.body.", "encoder.", 1)
