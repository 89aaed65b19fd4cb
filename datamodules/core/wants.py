"""What a task asks of the data. Standard library only."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from datamodules.errors import UsageError, did_you_mean


@dataclass(frozen=True)
class Wants:
    """Data sets read these traits, and never a task's name. All are false until a task is named.

    Attributes:
        family: One of the four basic tasks. Models key their defaults by it.
        examples: The class path of the `Examples` that draws each step's items.
        classes: Whether the target must be classes.
        values: Whether the target must be amounts.
        pairs: Whether items are pairs of nodes, so that no target is needed.
        links: Whether the split holds out edges, and not nodes.
        several: Whether each node has several targets.
        negatives: The default of that option.
        triples: Whether a link has a direction and a relation.
    """

    family: str = ""
    examples: str = "datamodules.examples.labelled:LabelledRows"
    classes: bool = False
    values: bool = False
    pairs: bool = False
    links: bool = False
    several: bool = False
    negatives: int = 1
    triples: bool = False


CLASSES = Wants("classification", classes=True)
VALUES = Wants("regression", values=True)
PAIRS = Wants("embedding", "datamodules.examples.pairs:SimilarPairs", pairs=True)
LINKS = Wants("link", "datamodules.examples.links:HeldOutLinks", pairs=True, links=True)
RANKS = replace(LINKS, examples="datamodules.examples.ranked_links:RankedLinks", negatives=8)
TRIPLES = replace(
    LINKS, examples="datamodules.examples.triples:HeldOutTriples", negatives=2048, triples=True
)
LABELS = Wants("classification", classes=True, several=True)
OUTPUTS = Wants("regression", values=True, several=True)
BUILT_IN = {wants.family: wants for wants in (CLASSES, VALUES, PAIRS, LINKS)}
BUILT_IN |= {"multilabel": LABELS, "multioutput": OUTPUTS, "ranking": RANKS, "completion": TRIPLES}


#: Gives a task's proper name and its wants.
TaskFinder = Callable[[str], tuple[str, Wants]]


def built_in(task: str) -> tuple[str, Wants]:
    """The `TaskFinder` of data that no model has met."""
    if task.lower() not in BUILT_IN:
        raise UsageError(
            f"There is no built-in task {task!r}. {did_you_mean(task, BUILT_IN)} For a plug-in's "
            "task, read the data through a model: model.attach(data)."
        )
    return task.lower(), BUILT_IN[task.lower()]
