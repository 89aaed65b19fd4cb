"""An ensemble's members, which train as runs of their own inside its folder."""

from collections.abc import Iterator
from pathlib import Path

from datamodules.errors import UsageError
from zoo.config.resolved import Config
from zoo.module import GraphModule
from zoo.storage import checkpoint as checkpoints
from zoo.storage.records import Checkpoint, FlagValues

MEMBERS = "members"
#: Member `i` of seed `s` takes the seed `1000 * s + i`, so two ensembles share no member.
_SEEDS_APART = 1000


def check(config: Config, model: GraphModule, resumed: Checkpoint | None) -> None:
    """Refuse what cannot be an ensemble, and a resumed run that would become one or cease to."""
    if resumed is not None and ("members" in resumed) != (config.ensemble > 1):
        raise UsageError("A resumed run stays one model, or an ensemble. Leave --ensemble out.")
    if resumed is not None and config.ensemble < (had := len(resumed.get("members", ()))):
        raise UsageError(f"This ensemble has {had} members, and would lose some. Raise --ensemble.")
    if config.ensemble == 1:
        return
    if model.task.wants.pairs:
        raise UsageError(
            f"--ensemble is for classes and amounts, not for the {model.task.spec.task} task. "
            "Leave it out. To compare several seeds, use `zoo bench --seeds`."
        )
    if not model.has_seed or config.has_net_instance:
        raise UsageError(
            f"Every seed of {model.shown_name} would start alike, so it makes no ensemble. "
            "Leave --ensemble out, or give the class of a model that draws its weights."
        )


def configs(config: Config, run_dir: Path, resumed: Checkpoint | None) -> Iterator[Config]:
    """Each member's configuration. A member that has begun resumes from its last checkpoint."""
    earlier = config.ckpt_path.parent / MEMBERS if config.ckpt_path else None
    kept = checkpoints.read(checkpoints.locate(config.refit))["members"] if config.refit else []
    for index in range(config.ensemble):
        folder = run_dir / MEMBERS / str(index)
        changes: FlagValues = {"ensemble": 1, "run_dir": str(folder), "wandb": None}
        changes["seed_everything"] = (_SEEDS_APART * config.seed_everything + index) % 2**32
        changes |= {"trainer.max_epochs": kept[index] + 1} if index < len(kept) else {}
        last = earlier / str(index) / "last.ckpt" if earlier else None
        if not (last and last.exists()):
            if resumed is not None and index < len(resumed["members"]):
                raise UsageError(f"An ensemble resumes from its members, and {last} is missing.")
            if resumed is not None:
                (folder / "best.ckpt").unlink(missing_ok=True)  # Left by a kill before last.ckpt.
            last = None
        yield config.derive(changes | {"ckpt_path": str(last) if last else None})
