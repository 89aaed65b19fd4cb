"""What the zoo's stored files hold. A record may have further keys, such as Lightning's own."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # Before Python 3.12, pydantic takes no other.

#: Of runs, checkpoints, configs, benchmarks and studies. Adding a field or a flag keeps it.
FORMAT_VERSION = 2

#: A constructor's keyword arguments, which only its own signature describes.
Arguments = dict[str, Any]
#: Values by the name of their flag without its dashes, such as `model.lr`.
FlagValues = dict[str, Any]
#: By names such as `test/acc`. `None` is a score that is undefined.
Metrics = dict[str, float | None]


class Versioned(TypedDict):
    format_version: int
    #: The format that the record had on disk, if that was an earlier one.
    upgraded_from: NotRequired[int]


class ConfigFile(TypedDict, total=False):
    """A recipe or a user's YAML. Any setting may be left out, and the parser checks the rest."""

    format_version: int
    upgraded_from: int
    providers: dict[str, str]


class StoredClass(TypedDict):
    class_path: str
    init_args: Arguments


class Identity(Versioned):
    """The settings that decide a run's outcome."""

    patience: int | None
    monitor: NotRequired[str | None]
    keep: Literal["best", "last"]
    calibrate: NotRequired[bool]
    coverage: NotRequired[float | None]
    ensemble: NotRequired[int]
    init_from: NotRequired[str]
    freeze: NotRequired[bool]
    model: StoredClass
    data: StoredClass
    trainer: Arguments
    #: Who gave each name that another package could give too.
    providers: NotRequired[dict[str, str]]


class StoredConfig(Identity):
    """A run's config.yaml, which its checkpoints hold too."""

    seed_everything: int
    run_dir: str | None
    wandb: str | None
    ckpt_path: NotRequired[str]
    refit: NotRequired[str]


class Provider(TypedDict):
    class_path: str
    provider: str


class Stamp(Versioned):
    #: By kind, such as `model` or `task`.
    providers: dict[str, Provider]


class Progress(TypedDict):
    history: list[dict[str, float]]
    best_epoch: int | None
    best_score: float | None


class RunState(TypedDict):
    id: str
    resumed: bool
    evaluation_digest: str | None
    record: Progress
    #: The files that training read.
    inputs: NotRequired[list[str]]


class Start(TypedDict):
    """What a fine-tuned model took from an earlier one."""

    #: `None` for a model that Python gave.
    run: str | None
    #: How many weights were taken, and the names of those that were not, and of the head's.
    taken: int
    new: list[str]
    head: list[str]
    #: How many items left the test, since the earlier model had learnt from them.
    moved: int


class Checkpoint(Stamp):
    """One that a plain Trainer wrote has no `config` and no `run`."""

    state_dict: Mapping[str, Any]
    hyper_parameters: Arguments
    graph_spec: Arguments
    config: NotRequired[StoredConfig]
    run: NotRequired[RunState]
    calibration: NotRequired[Arguments]
    region: NotRequired[Arguments]
    start: NotRequired[Start]
    #: The epoch that each of an ensemble's members kept, and empty until all have been trained.
    members: NotRequired[list[int]]
    epoch: NotRequired[int]
    signature: NotRequired[str]
    #: Whether this user made it. `read` decides that, whatever the file says.
    own: NotRequired[bool]


class GraphGain(TypedDict):
    """What the graph added to the best simple rival, as `zoo auto` measures it."""

    metric: str
    with_it: float | None
    without: float | None
    low: float | None
    high: float | None
    sentence: str
    rival: NotRequired[str]


class Description(Versioned):
    """What was scored, and where."""

    model: str
    method: str
    data: str
    task: str
    seed: int
    variant: str | None
    split: str | None
    split_index: int | None
    split_seed: int | None
    evaluation_digest: str | None
    direction: str | None
    monitor: str
    #: The metric that ranks runs of this task on this data.
    headline: NotRequired[str]
    device: str
    processes: int
    precision: str
    versions: dict[str, str]


class Result(Description):
    """result.json."""

    run_id: str | None
    epochs: int
    best_epoch: int | None
    #: For each unit, such as nodes, how many each stage scored.
    scored: dict[str, dict[str, int]]
    metrics: Metrics
    #: By its name, the scores of each simple rule that the data has.
    baselines: NotRequired[dict[str, Metrics]]
    resumed: bool
    #: Identifies the data and the split that the model learnt from.
    trained_on: NotRequired[str]
    seconds: NotRequired[float]
    warnings: list[str]
    graph_gain: NotRequired[GraphGain]
    init_from: NotRequired[Start]
    members: NotRequired[list[int]]
    #: The run that this one is a refit of, which has the held-out scores.
    refit: NotRequired[str]


def with_rules(result: Result) -> Metrics:
    """A result's metrics, and each rule's as `RULE/test/auroc`."""
    rules = result.get("baselines", {}).items()
    return result["metrics"] | {f"{rule}/{k}": v for rule, own in rules for k, v in own.items()}


class Outcome(TypedDict):
    """What held-out predictions are worth: in words, and as sections of a page."""

    question: str
    text: str
    pictures: list[Any]
    drivers: NotRequired[Any]
    lists: NotRequired[Any]


class Diagnostics(Versioned):
    """diagnostics.json. `key` says which checkpoint and which split the pictures show."""

    key: list[str | bool]
    pictures: dict[str, Any]
    constant: dict[str, float]
    sketch: NotRequired[Any]
    outcome: NotRequired[Outcome]


class FailedRun(Versioned):
    """failure.json, in the folder of a benchmark's run."""

    message: str
    details: str
    mistake: bool


class BenchPlan(Versioned):
    """bench.json. Its last three mappings are by the name of an entry's folder."""

    repeats: Literal["seeds", "splits"]
    count: int
    validation_only: bool
    flags: list[str]
    metric: str | None
    versions: dict[str, str]
    #: The flags that were set, as opposed to left at their defaults.
    given: dict[str, list[str]]
    #: A digest of the weights that Python gave.
    objects: dict[str, str | None]
    entries: dict[str, Identity]


class StudySettings(Identity):
    space: FlagValues
    metric: str
    seeds: int


class Study(Versioned):
    """The user attributes of the Optuna study in study.db."""

    given: list[str]
    objects: str | None
    settings: StudySettings


class AutoEntrant(TypedDict):
    candidate: Arguments
    repeat: int
    epochs: int
    seconds: float
    score: float | None
    finished: bool
    error: str


class AutoState(Versioned):
    """auto.json. `data` identifies what was read, and `settings` are the data's arguments."""

    metric: str
    seed: int
    data: str | list[str | int]
    settings: Arguments
    seconds: float
    budget: float
    entrants: list[AutoEntrant]
    #: Whether the folder's blend is of these entrants, as they stand.
    closed: NotRequired[bool]
