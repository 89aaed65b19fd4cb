"""What a model must know about its data, and which data that was."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from functools import cache
from typing import Literal, NotRequired

from pydantic import TypeAdapter, ValidationError

# pydantic reads the standard library's TypedDict only from Python 3.12 on.
from typing_extensions import TypedDict

from datamodules.core.summary import Summary
from datamodules.errors import UsageError

ShapeName = Literal["network", "relational", "collection"]


class Scaling(TypedDict):
    """A `method`, and what `standard` or `tamed` has fitted on the training rows."""

    method: str
    mean: NotRequired[list[float] | None]
    std: NotRequired[list[float]]
    measured: NotRequired[list[int]]
    terms: NotRequired[list[list[float]]]
    skewed: NotRequired[int]
    rest: NotRequired[list[float]]


def unscaled() -> Scaling:
    return {"method": "none"}


class Amount(TypedDict, total=False):
    """What is fitted for a regression target. `GraphSpec` describes each."""

    log_target: bool
    target_mean: float
    target_std: float
    target_range: list[float]


class TargetSpec(Amount):
    """One of several targets.

    A label has its two `classes`, the number of the `positive` one, and their `weights` in the
    loss. An amount has the keys of an `Amount`.
    """

    name: str
    classes: NotRequired[list[str]]
    positive: NotRequired[int]
    weights: NotRequired[list[float]]


class Profile(TypedDict, total=False):
    """What the training data is like. No test label counts, nor an edge that training cannot see.

    Attributes:
        labels: How many training rows have a target.
        minority: How many of them are outside the commonest class; for amounts, all.
        validation_minority: The same for validation.
        wide: Whether there are many features, as with words or embeddings.
        size: Nodes plus messages.
        neighbour_degree: The mean degree of the node at the end of an edge, which hubs raise.
        sampled_hops: The length of `fanout`, or 0.
        batched: Whether a step takes only some of the training rows.
        degree_inputs: What `Needs.degree_inputs` holds for a model that sees degrees.
    """

    labels: int
    minority: int
    validation_minority: int
    wide: bool
    size: int
    neighbour_degree: float
    sampled_hops: int
    batched: bool
    degree_inputs: list[list[float]]


class TableSpec(TypedDict):
    """One of a database's tables. `main` numbers the features that trees sum up over links."""

    name: str
    width: int
    scaling: Scaling
    main: list[int]


class Relation(TypedDict):
    """Leads from the table `parent` to `many` rows or one of `child`. `back` is its reverse.

    One that is `hidden` leads to rows that only hold labels, and so is never followed.
    """

    name: str
    parent: int
    child: int
    many: bool
    back: int
    hidden: NotRequired[bool]


class Measure(TypedDict):
    """A table's `feature`, which is `mean + std * value` in the units of its `column`.

    It stands for one `category` of that column, if it names one. The feature `gap`, unless that
    is -1, marks the rows where the column was empty.
    """

    column: str
    category: str | None
    feature: int
    gap: int
    mean: float
    std: float


class History(TypedDict):
    """The rows that a `relation` leads to, from the row to predict or from the one that `via` does.

    `lengths` are the windows of time, before one that holds all earlier rows.
    """

    via: int | None
    relation: int
    lengths: list[float]
    measures: list[Measure]


class WindowsSpec(TypedDict):
    """`terms` has a unit, a mean and a deviation for each summary of the `histories`."""

    histories: list[History]
    dates: bool
    terms: list[list[float]]


class RelationalSpec(TypedDict, total=False):
    """Tables and relations go by their places in these lists.

    Attributes:
        target: The table whose rows are predicted.
        unit: A short stretch of time, in which ages are measured.
        fanout: The latest rows that are taken at each hop.
        lag: Training rows see the other tables as they were up to this long before their time.
        windows: The exact summaries of all earlier rows that each row to predict gets.
    """

    tables: list[TableSpec]
    relations: list[Relation]
    target: int
    unit: float
    fanout: list[int]
    lag: float
    windows: WindowsSpec


class CollectionSpec(TypedDict, total=False):
    """The `width` and the `scaling` of the graphs' own columns, and their `mean_size` in nodes."""

    width: int
    scaling: Scaling
    mean_size: float


class Kinds(TypedDict, total=False):
    """The `names` of the kinds of node.

    In a `HeteroData` the features start with each kind's own, which have these `widths`, and each
    of the `relations` is a source's kind, a name and a destination's kind. So many of those
    features are `measured`, and not words or flags.
    """

    names: list[str]
    widths: list[int]
    relations: list[list[str]]
    measured: int


class Vectors(TypedDict, total=False):
    """The last `count` features each belong to one node. See `learned_vectors`."""

    count: int
    ids: str
    edges: list[int]


@dataclass(frozen=True)
class Origin:
    """Which data a model saw. What a stored run does not record is empty.

    Attributes:
        digest: Identifies all that was read: ids, features, targets, links, times and encoding.
        fingerprint: Identifies the links and ids alone, for models tied to one graph.
        split_key: Identifies the rows or links that were trained on.
        held_key: Identifies those of validation and of the test.
        trained, validated: Records of those rows or links, from `identities`, unless too many.
        refitted: Whether the model trained on validation and the test too.
    """

    digest: str = ""
    fingerprint: str = ""
    split_key: str = ""
    held_key: str = ""
    trained: str | None = field(default=None, repr=False)
    validated: str | None = field(default=None, repr=False)
    refitted: bool = False

    @property
    def key(self) -> str:
        """Changes with anything that a model learns from or is scored on."""
        return f"{self.digest} {self.split_key} {self.held_key}"

    def agrees_with(self, other: "Origin") -> bool:
        """Whether both are of one data and split, as far as both have recorded them."""
        pairs = zip(astuple(self)[:4], astuple(other)[:4], strict=True)
        return all(one == two for one, two in pairs if one and two)


@dataclass(frozen=True)
class Lesson:
    """What one training learnt, and from which data.

    Attributes:
        target: The names of its columns, or its question. A PyG `y` has none.
        labels: The digest of its labels, where the reader keeps one.
        borders: Of a question, the times at which validation and the test began.
    """

    task: str
    target: list[str]
    labels: str | None
    borders: list[float]
    origin: Origin


@dataclass(frozen=True)
class GraphSpec:
    """Plain values only, so that a checkpoint holding them loads with `weights_only=True`.

    Attributes:
        task: The name of the task.
        num_nodes: How many rows there were to predict: nodes, a table's rows, or graphs.
        num_features: How many features a node has.
        direction: How messages travel.
        weighted: Whether the edges have weights.
        class_names: The name of each class number.
        scaling: The feature scaling's `method`, and what it fitted on the training nodes.
        log_target: Whether regression learns the logarithm of the expected amount.
        target_mean: Subtracted from a regression target.
        target_std: Divides a regression target, after centring.
        target_range: The least and the greatest training amount. A stored model without it has
            no floor at 0, and its `log_target` means log(1 + target).
        preprocessing: What the data set's reader fitted.
        rarer_class: Of two classes, the one that average precision counts as positive.
        targets: One entry for each of several targets, with its `name`.
        positive_class: The class that the user named as positive, if any.
        profile: What the training data is like, if unset settings are to follow from it.
        summaries: What each input of training held, for checking later ones.
        edge_scaling: As `scaling`, for the edge features.
        shape: Whether the data is one `network`, `relational` tables or a `collection` of graphs.
        schema: Of relational data, its tables and relations.
        packed: Of a collection, the graphs' own columns. The features and edges above are then
            those within the graphs.
        origin: Which data the model saw.
        inherited: Of a fine-tuned model, whether the encoder first gave `scores` or `vectors`.
        lessons: Of a fine-tuned model, what its weights had learnt before this target.
        relation_names: The name of each relation, if the edges have types.
        inverse_types: For each type of message, that of the opposite one. See `edge_types`.
        forecasts_links: Whether training scores links, of which the latest are held out.
        hide_links: Whether an embedding was trained without some links, to be scored on them.
        kinds: The kinds of node of a typed graph.
        vectors: The nodes of a typed graph that have a learned vector.
    """

    task: str
    num_nodes: int
    num_features: int
    direction: str = "undirected"
    sparse_features: bool = False
    weighted: bool = False
    class_names: list[str] | None = None
    scaling: Scaling = field(default_factory=unscaled)
    log_target: bool = False
    target_mean: float = 0.0
    target_std: float = 1.0
    target_range: list[float] = field(default_factory=list)
    preprocessing: dict[str, object] = field(default_factory=dict)
    rarer_class: int = 1
    targets: list[TargetSpec] = field(default_factory=list)
    positive_class: int | None = None
    profile: Profile = field(default_factory=Profile)
    summaries: dict[str, Summary] = field(default_factory=dict)
    num_edge_features: int = 0
    edge_scaling: Scaling = field(default_factory=unscaled)
    shape: ShapeName = "network"
    schema: RelationalSpec = field(default_factory=RelationalSpec)
    packed: CollectionSpec = field(default_factory=CollectionSpec)
    origin: Origin = Origin()
    relation_names: list[str] = field(default_factory=list)
    inverse_types: list[int] = field(default_factory=list)
    inherited: Literal["", "scores", "vectors"] = ""
    lessons: list[Lesson] = field(default_factory=list)
    forecasts_links: bool = False
    hide_links: bool = False
    kinds: Kinds = field(default_factory=Kinds)
    vectors: Vectors = field(default_factory=Vectors, repr=False)

    @staticmethod
    def of(stored: Mapping[str, object]) -> "GraphSpec":
        """From what `dataclasses.asdict` gave, with every value checked against its type."""
        try:
            return _adapter().validate_python(stored)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise UsageError(
                f"The stored description of the data is damaged at {where}: {first['msg']}."
            ) from error

    @property
    def fingerprint(self) -> str:
        """Identifies the edges and node ids, for models tied to one graph."""
        return self.origin.fingerprint

    @property
    def split_key(self) -> str:
        """Identifies the nodes or links that were trained on."""
        return self.origin.split_key

    @property
    def edge_columns(self) -> list[str]:
        """The names of the columns behind the edge features, where the reader has stored them."""
        plans = self.preprocessing.get("edge_features")
        return [plan["name"] for plan in plans] if isinstance(plans, list) else []

    @property
    def num_edge_types(self) -> int:
        """How many types of message there are: the relations, then any inverses. Untyped, one."""
        types = self.inverse_types if self.direction == "undirected" else self.relation_names
        return len(types) or 1

    @property
    def num_node_types(self) -> int:
        return len(self.kinds.get("names", [""]))

    @property
    def has_made_up_columns(self) -> bool:
        """Whether features mark the nodes or the kinds of one typed graph, so no user has them."""
        return bool(self.vectors) or "widths" in self.kinds

    @property
    def num_classes(self) -> int:
        return len(self.class_names or ())

    @property
    def positive(self) -> int | None:
        """The class that the user named as positive, or else the rarer of two."""
        if self.positive_class is None and self.num_classes == 2:
            return self.rarer_class
        return self.positive_class


@cache
def _adapter() -> TypeAdapter[GraphSpec]:
    return TypeAdapter(GraphSpec)
