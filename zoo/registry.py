"""Names of models, data sets and aggregators. Nothing is imported until it is named."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pkgutil import resolve_name
from typing import TypeVar

from datamodules.errors import UsageError, check_choice, did_you_mean

OWN = "gnn-zoo"
T = TypeVar("T", bound=type)


@dataclass(frozen=True)
class Entry:
    """`target` is `module:Class`, and `provider` the distribution or module that gave the name."""

    name: str
    target: str
    provider: str


class Registry:
    """Built-in names, merged with an entry-point group and with names given by `register`."""

    def __init__(self, noun: str, group: str, base: str, built_in: dict[str, str]) -> None:
        self.noun, self.group, self.base = noun, group, base
        self._built_in = [Entry(name, target, OWN) for name, target in built_in.items()]
        self._registered: dict[Entry, type] = {}

    def entries(self) -> list[Entry]:
        return [*self._built_in, *_installed(self.group), *self._registered]

    def find(self, name: str) -> Entry:
        """The entry for a name in any letter case, or for a class path."""
        matches = [entry for entry in self.entries() if entry.name.lower() == name.lower()]
        if len(matches) > 1:
            both = " and ".join(f"{entry.provider} ({entry.target})" for entry in matches)
            raise UsageError(
                f"The {self.noun} {name!r} is provided by both {both}. "
                "Give the class path of the one you mean, or uninstall the other."
            )
        if matches:
            return matches[0]
        if "." in name or ":" in name:
            return Entry(name, name, name.replace(":", ".").partition(".")[0])
        known = [entry.name for entry in self.entries()]
        raise UsageError(f"There is no {self.noun} {name!r}. {did_you_mean(name, known)}")

    def load(self, name: str) -> type:
        entry = self.find(name)
        try:
            found = self._registered.get(entry) or resolve_name(entry.target)
        except Exception as error:
            if entry.provider == OWN:
                raise
            raise UsageError(
                f"The {self.noun} {name!r} from {entry.provider} cannot be imported: "
                f"{type(error).__name__}: {error}"
            ) from error
        if not (isinstance(found, type) and issubclass(found, resolve_name(self.base))):
            base = self.base.replace(":", ".")
            raise UsageError(f"The {self.noun} {name!r} ({entry.target}) must extend {base}.")
        return found

    def entry_of(self, cls: type) -> Entry:
        """The entry that names `cls`, or else its class path. Imports nothing."""
        for entry in self.entries():
            module, _, name = entry.target.partition(":")
            if name == cls.__qualname__ and f"{cls.__module__}.".startswith(f"{module}."):
                return entry
        path = f"{cls.__module__}.{cls.__qualname__}"
        return Entry(path, path, cls.__module__.partition(".")[0])

    def add(self, name: str, cls: type) -> None:
        entry = Entry(name, f"{cls.__module__}:{cls.__qualname__}", cls.__module__)
        for other in self.entries():
            # The same entry again is a notebook cell that was run twice.
            if other.name.lower() == name.lower() and other != entry:
                raise UsageError(
                    f"{entry.provider} cannot register the {self.noun} {name!r}: "
                    f"{other.provider} provides it already."
                )
        self._registered[entry] = cls


@cache
def _installed(group: str) -> tuple[Entry, ...]:
    return tuple(
        Entry(point.name, point.value, point.dist.name if point.dist else point.module)
        for point in metadata.entry_points(group=group)
    )


MODELS = Registry(
    "model",
    "zoo.models",
    "zoo.module:GraphModule",
    {
        "GCN": "zoo.models.gcn:GCN",
        "VanillaGNN": "zoo.models.vanilla:VanillaGNN",
        "GraphSAGE": "zoo.models.graphsage:GraphSAGE",
        "AdjacencyMLP": "zoo.models.adjacency_mlp:AdjacencyMLP",
        "MLP": "zoo.models.mlp:MLP",
        "DeepWalk": "zoo.models.deepwalk:DeepWalk",
        "Node2Vec": "zoo.models.node2vec:Node2Vec",
        "GAT": "zoo.models.gat:GAT",
        "APPNP": "zoo.models.appnp:APPNP",
        "GCNII": "zoo.models.gcnii:GCNII",
    },
)
DATA = Registry(
    "data set",
    "zoo.datamodules",
    "datamodules.base:GraphDataModule",
    {
        "Cora": "datamodules.planetoid:Cora",
        "CiteSeer": "datamodules.planetoid:CiteSeer",
        "PubMed": "datamodules.planetoid:PubMed",
        "Planetoid": "datamodules.planetoid:Planetoid",
        "Chameleon": "datamodules.wikipedia:Chameleon",
        "Squirrel": "datamodules.wikipedia:Squirrel",
        "Crocodile": "datamodules.wikipedia:Crocodile",
        "WikipediaNetwork": "datamodules.wikipedia:WikipediaNetwork",
        "KarateClub": "datamodules.karate:KarateClub",
        "Synthetic": "datamodules.synthetic:Synthetic",
        "TableGraph": "datamodules.tables:TableGraph",
        "PyGDataset": "datamodules.pyg:PyGDataset",
    },
)
AGGREGATORS = Registry(
    "aggregator", "zoo.aggregators", "torch_geometric.nn.aggr:Aggregation", {}
)
_KINDS = {"model": MODELS, "data": DATA, "aggregator": AGGREGATORS}


def register(kind: str, name: str | None = None) -> Callable[[T], T]:
    """A class decorator that names a `model`, `data` set or `aggregator` in this process."""
    registry = _KINDS[check_choice("kind", kind, _KINDS)]

    def decorate(cls: T) -> T:
        registry.add(name or cls.__name__, cls)
        return cls

    return decorate
