"""Names of models, data sets, tasks and their parts. Nothing is imported until it is named."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

from datamodules.core.wants import Wants
from datamodules.errors import UsageError, check_choice, did_you_mean

OWN = "gnn-zoo"
PYG = "torch-geometric"
T = TypeVar("T", bound=type)


@dataclass(frozen=True)
class Entry:
    """`target` is `module:Class`, and `provider` the distribution or module that gave the name."""

    name: str
    target: str
    provider: str


class Registry:
    """Built-in names, merged with an entry-point group and with names given by `register`."""

    def __init__(
        self,
        noun: str,
        group: str,
        base: str,
        built_in: dict[str, str],
        from_pyg: dict[str, str] | None = None,
    ) -> None:
        self.noun, self.group, self.base = noun, group, base
        self.built_in = [Entry(name, target, OWN) for name, target in built_in.items()]
        self._from_pyg = [Entry(name, target, PYG) for name, target in (from_pyg or {}).items()]
        self._registered: dict[Entry, type] = {}

    def entries(self) -> list[Entry]:
        """Every name. A clashing one appears once per provider, but PyG's give way."""
        entries = self._claimed()
        taken = {entry.name.lower() for entry in entries}
        return entries + [entry for entry in self._from_pyg if entry.name.lower() not in taken]

    def own_name(self, name: str) -> str:
        """What names this built-in class, even where a plug-in has the name too."""
        own = next(entry for entry in self.built_in if entry.name == name)
        return name if self._named(name) == [own] else own.target

    def find(self, name: str) -> Entry:
        """The entry for a name in any letter case, or for a class path."""
        matches = self._named(name)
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
        # A notebook may have installed the plug-in since the last look.
        _installed.cache_clear()
        if self._named(name):
            return self.find(name)
        known = [entry.name for entry in self.entries()]
        raise UsageError(f"There is no {self.noun} {name!r}. {did_you_mean(name, known)}")

    def load(self, name: str) -> Any:
        """Imports the class that `name` stands for, and no other plug-in."""
        entry = self.find(name)
        for hidden in self._from_pyg:
            if hidden != entry and hidden.name == entry.name.lower():
                warnings.warn(
                    f"The {self.noun} {name!r} is that of {entry.provider}. PyG's own is "
                    f"{hidden.target}.",
                    stacklevel=1,
                )
        if entry.name == entry.target and entry.provider.isidentifier():
            _look_in_working_folder(entry.provider)
        try:
            found = self._registered.get(entry) or resolve_name(entry.target)
        except (Exception, SystemExit) as error:
            if entry.provider == OWN:
                raise
            remedy = (
                "Check the class path, and install its package or put its folder on PYTHONPATH."
                if entry.name == entry.target
                else f"Repair or reinstall {entry.provider}."
            )
            raise UsageError(
                f"The {self.noun} {name!r} from {entry.provider} cannot be imported "
                f"({type(error).__name__}: {error}). {remedy}"
            ) from error
        if not (isinstance(found, type) and issubclass(found, resolve_name(self.base))):
            base = self.base.replace(":", ".")
            raise UsageError(
                f"The {self.noun} {name!r} from {entry.provider} ({entry.target}) "
                f"must extend {base}."
            )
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
        for other in self._claimed():
            # The same entry again is a notebook cell that was run twice.
            if other.name.lower() == name.lower() and other != entry:
                if other.target == entry.target:
                    return
                raise UsageError(
                    f"{entry.provider} cannot register the {self.noun} {name!r}: "
                    f"{other.provider} provides it already. Choose another name."
                )
        self._registered[entry] = cls

    def _claimed(self) -> list[Entry]:
        installed = _installed(tuple(sys.path)).get(self.group, [])
        return [*self.built_in, *installed, *self._registered]

    def _named(self, name: str) -> list[Entry]:
        exact = [entry for entry in self.entries() if entry.name.lower() == name.lower()]
        return exact or [e for e in self._from_pyg if _pyg_key(e.name) == _pyg_key(name)]


def _look_in_working_folder(top: str) -> None:
    """Python does so for a script, but not for an installed command. Installed code comes first."""
    here = Path.cwd()
    if str(here) not in sys.path and (Path(f"{top}.py").is_file() or any(here.glob(f"{top}/*.py"))):
        sys.path.append(str(here))


def _pyg_key(name: str) -> str:
    """PyG takes `power_mean`, `powermean` and `PowerMeanAggregation` alike."""
    return name.lower().replace("_", "").replace("-", "").removesuffix("aggregation")


@cache
def _installed(path: tuple[str, ...]) -> dict[str, list[Entry]]:
    """Entry points by group. `metadata.entry_points` would fail for all on one damaged package."""
    groups: dict[str, list[Entry]] = {}
    seen = set()
    for package in metadata.distributions():
        try:
            points = [point for point in package.entry_points if point.group.startswith("zoo.")]
            if not points or (provider := package.name) in seen:
                continue
        except (OSError, TypeError, ValueError):
            continue
        seen.add(provider)
        for point in points:
            target = point.value.partition("[")[0].replace(" ", "")
            entry = Entry(point.name, target, provider or target.partition(":")[0])
            groups.setdefault(point.group, []).append(entry)
    return groups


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
        "GATv2": "zoo.models.gatv2:GATv2",
        "GIN": "zoo.models.gin:GIN",
        "GPS": "zoo.models.gps:GPS",
        "RGCN": "zoo.models.rgcn:RGCN",
        "HGT": "zoo.models.hgt:HGT",
        "APPNP": "zoo.models.appnp:APPNP",
        "Popular": "zoo.models.popular:Popular",
        "ItemKNN": "zoo.models.item_knn:ItemKNN",
        "EASE": "zoo.models.ease:EASE",
        "Reranker": "zoo.models.reranker:Reranker",
        "LightGCN": "zoo.models.lightgcn:LightGCN",
        "GRAND": "zoo.models.grand:GRAND",
        "GCNII": "zoo.models.gcnii:GCNII",
        "DistMult": "zoo.models.triples:DistMult",
        "ComplEx": "zoo.models.triples:ComplEx",
        "RotatE": "zoo.models.triples:RotatE",
        "TransE": "zoo.models.triples:TransE",
        "Constant": "zoo.models.constant:Constant",
        "LabelPropagation": "zoo.models.label_propagation:LabelPropagation",
        "Trees": "zoo.models.trees:Trees",
        "Blend": "zoo.models.blend:Blend",
        "PyG": "zoo.models.pyg:PyG",
        "Module": "zoo.models.plain:Module",
    },
)
DATA = Registry(
    "data set",
    "zoo.datamodules",
    "datamodules.base:GraphDataModule",
    {
        "Cora": "datamodules.datasets.planetoid:Cora",
        "CiteSeer": "datamodules.datasets.planetoid:CiteSeer",
        "PubMed": "datamodules.datasets.planetoid:PubMed",
        "Planetoid": "datamodules.datasets.planetoid:Planetoid",
        "Chameleon": "datamodules.datasets.wikipedia:Chameleon",
        "Squirrel": "datamodules.datasets.wikipedia:Squirrel",
        "Crocodile": "datamodules.datasets.wikipedia:Crocodile",
        "WikipediaNetwork": "datamodules.datasets.wikipedia:WikipediaNetwork",
        "Minesweeper": "datamodules.datasets.heterophilous:Minesweeper",
        "Tolokers": "datamodules.datasets.heterophilous:Tolokers",
        "KarateClub": "datamodules.datasets.karate:KarateClub",
        "Synthetic": "datamodules.datasets.synthetic:Synthetic",
        "TableGraph": "datamodules.sources.table_graph.module:TableGraph",
        "Database": "datamodules.sources.database.module:Database",
        "Triples": "datamodules.sources.triples.module:Triples",
        "Molecules": "datamodules.sources.molecules.module:Molecules",
        "PyGDataset": "datamodules.sources.pyg.module:PyGDataset",
    },
)
AGGREGATORS = Registry(
    "aggregator",
    "zoo.aggregators",
    "torch_geometric.nn.aggr:Aggregation",
    {
        "mean": "zoo.aggregators.mean:Mean",
        "sum": "zoo.aggregators.sum:Sum",
        "max": "zoo.aggregators.max:Max",
        "pool": "zoo.aggregators.pool:Pool",
        "lstm": "zoo.aggregators.lstm:LSTM",
    },
    from_pyg={
        "attentional": "torch_geometric.nn.aggr:AttentionalAggregation",
        "deep_sets": "torch_geometric.nn.aggr:DeepSetsAggregation",
        "degree_scaler": "torch_geometric.nn.aggr:DegreeScalerAggregation",
        "graph_multiset_transformer": "torch_geometric.nn.aggr:GraphMultisetTransformer",
        "gru": "torch_geometric.nn.aggr:GRUAggregation",
        "lcm": "torch_geometric.nn.aggr:LCMAggregation",
        "median": "torch_geometric.nn.aggr:MedianAggregation",
        "min": "torch_geometric.nn.aggr:MinAggregation",
        "mlp": "torch_geometric.nn.aggr:MLPAggregation",
        "mul": "torch_geometric.nn.aggr:MulAggregation",
        "multi": "torch_geometric.nn.aggr:MultiAggregation",
        "patch_transformer": "torch_geometric.nn.aggr:PatchTransformerAggregation",
        "power_mean": "torch_geometric.nn.aggr:PowerMeanAggregation",
        "quantile": "torch_geometric.nn.aggr:QuantileAggregation",
        "set2set": "torch_geometric.nn.aggr:Set2Set",
        "set_transformer": "torch_geometric.nn.aggr:SetTransformerAggregation",
        "softmax": "torch_geometric.nn.aggr:SoftmaxAggregation",
        "sort": "torch_geometric.nn.aggr:SortAggregation",
        "std": "torch_geometric.nn.aggr:StdAggregation",
        "var": "torch_geometric.nn.aggr:VarAggregation",
        "variance_preserving": "torch_geometric.nn.aggr:VariancePreservingAggregation",
    },
)
#: The plain modules and layers that `Module` and `PyG` wrap, by class path.
MODULES = Registry("module", "", "torch.nn:Module", {})
TASKS = Registry(
    "task",
    "zoo.tasks",
    "zoo.tasks.base:Task",
    {
        "classification": "zoo.tasks.classification:Classification",
        "regression": "zoo.tasks.regression:Regression",
        "multilabel": "zoo.tasks.multilabel:MultiLabel",
        "multioutput": "zoo.tasks.multioutput:MultiOutput",
        "embedding": "zoo.tasks.embedding:Embedding",
        "link": "zoo.tasks.link:Link",
        "ranking": "zoo.tasks.ranking:Ranking",
        "completion": "zoo.tasks.completion:Completion",
    },
)
OBJECTIVES = Registry(
    "objective",
    "zoo.objectives",
    "zoo.tasks.embedding:Embedding",
    {
        "pairs": "zoo.tasks.embedding:Embedding",
        "cca": "zoo.tasks.cca:CCA",
        "dgi": "zoo.tasks.dgi:DGI",
    },
)
DECODERS = Registry(
    "decoder",
    "zoo.decoders",
    "zoo.decoders.base:Decoder",
    {
        "dot": "zoo.decoders.dot:Dot",
        "ncn": "zoo.decoders.ncn:NCN",
        "distmult": "zoo.decoders.triples:DistMult",
        "complex": "zoo.decoders.triples:ComplEx",
        "rotate": "zoo.decoders.triples:RotatE",
        "transe": "zoo.decoders.triples:TransE",
    },
)
KINDS = {"model": MODELS, "data": DATA, "aggregator": AGGREGATORS, "task": TASKS}
KINDS |= {"objective": OBJECTIVES, "decoder": DECODERS}


def find_task(name: str) -> tuple[str, Wants]:
    """For a data module's `use_tasks`, since the data never imports the zoo."""
    return TASKS.find(name).name, TASKS.load(name).wants


def register(kind: str, name: str | None = None) -> Callable[[T], T]:
    """Names the decorated class in this process.

    `kind` is `model`, `data`, `aggregator`, `task`, `objective` or `decoder`.
    """
    registry = KINDS[check_choice("kind", kind, KINDS)]

    def decorate(cls: T) -> T:
        registry.add(name or cls.__name__, cls)
        return cls

    return decorate
