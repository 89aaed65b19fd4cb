"""What a model must know about a graph."""

from dataclasses import dataclass, field
from typing import Any

from datamodules.core.summary import Summary


@dataclass(frozen=True)
class GraphSpec:
    """Plain values only, so that a checkpoint holding them loads with `weights_only=True`.

    Attributes:
        fingerprint: Identifies the edges and node ids, for models tied to one graph.
        rarer_class: Of two classes, the one that average precision counts as positive.
        split_key: Identifies the nodes or links that were trained on.
        scaling: The feature scaling's `method`, and what it fitted on the training nodes.
        log_target: Whether regression learns log(1 + target).
        target_mean: Subtracted from a regression target, after the logarithm.
        target_std: Divides a regression target, after centring.
        preprocessing: What the data set's reader fitted.
        targets: One entry for each of several targets, with its `name`. A label has its two
            `classes`, the number of the `positive` one, and their `weights` in the loss. An amount
            has its own `log_target`, `target_mean` and `target_std`.
        positive_class: The class that the user named as positive, if any.
        profile: What the training data is like, if unset settings are to follow from it.
        schema: For linked tables, as in `Linked`.
        summaries: What each input of training held, for checking later ones. See `drift`.
        edge_scaling: As `scaling`, for the edge features.
        packed: For a target per graph, the `width` and the `scaling` of the graphs' own columns,
            and their `mean_size`. The features and edges above are then those within the graphs,
            and `num_nodes` counts the graphs.
    """

    task: str
    num_nodes: int
    num_features: int
    direction: str = "undirected"
    sparse_features: bool = False
    weighted: bool = False
    fingerprint: str = ""
    class_names: list[str] | None = None
    scaling: dict[str, Any] = field(default_factory=lambda: {"method": "none"})
    log_target: bool = False
    target_mean: float = 0.0
    target_std: float = 1.0
    preprocessing: dict[str, Any] = field(default_factory=dict)
    rarer_class: int = 1
    split_key: str = ""
    targets: list[dict[str, Any]] = field(default_factory=list)
    positive_class: int | None = None
    profile: dict[str, Any] = field(default_factory=dict)
    schema: dict[str, Any] = field(default_factory=dict)
    summaries: dict[str, Summary] = field(default_factory=dict)
    num_edge_features: int = 0
    edge_scaling: dict[str, Any] = field(default_factory=lambda: {"method": "none"})
    packed: dict[str, Any] = field(default_factory=dict)

    @property
    def num_classes(self) -> int:
        return len(self.class_names or ())

    @property
    def positive(self) -> int | None:
        """The class that the user named as positive, or else the rarer of two."""
        if self.positive_class is None and self.num_classes == 2:
            return self.rarer_class
        return self.positive_class
