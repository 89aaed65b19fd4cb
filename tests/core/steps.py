"""Every model and decoder, on each kind of batch, for the tests of accelerators."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import zoo
from datamodules import Database, Molecules, PyGDataset, TableGraph, Triples
from tests.core.graphs import REQUIRED, Given, built, make_graph
from tests.core.simulated import META, Simulated
from tests.graphs.support import graphs
from tests.transfer import shapes
from tests.typed.graphs import library
from zoo.models.direct import DirectModel

EXAMPLES = Path(__file__).parents[2] / "examples"
NODES = 400


def with_hub():
    """Node 0 hears all others and is heard by them: too many for one piece, or a bfloat16 sum."""
    spokes = [(0, node) for node in range(1, NODES)]
    others = np.random.default_rng(0).integers(NODES, size=(600, 2)).tolist()
    graph = make_graph(NODES, [*spokes, *(pair[::-1] for pair in spokes), *others], sparse=True)
    return replace(graph, split=graph.split._replace(**_first_node_trains(graph.split)))


def _first_node_trains(split):
    parts = {name: nodes[nodes > 0] for name, nodes in split._asdict().items()}
    return parts | {"train": np.append(0, parts["train"])}


def nodes(**options):
    return Given(with_hub(), "undirected", **options)


def links(**options):
    return nodes(task="link", **options)


def embeddings(**options):
    return nodes(task="embedding", **options)


def labels(**options):
    target = np.random.default_rng(0).integers(2, size=(NODES, 3))
    return Given(replace(with_hub(), target=target, class_names=None), **options)


def edge_features(**options):
    graph = with_hub()
    values = np.random.default_rng(0).normal(size=(graph.edges.shape[1], 2)).astype(np.float32)
    return Given(replace(graph, edge_features=values), **options)


def many_graphs(**_):
    return PyGDataset(graphs(20, edge_attr=True))


def linked_tables(**_):
    return Database(str(EXAMPLES / "shop/shop.yaml"), "orders.returned")


def question(**_):
    return Database(**shapes.question())


def molecules(**_):
    return Molecules(shapes.molecules(count=48)["file"], target="y")


def amounts(columns=(), **options):
    target = np.random.default_rng(0).gamma(1, size=(NODES, *columns)).astype(np.float32)
    return Given(replace(with_hub(), target=target, class_names=None), task="regression", **options)


def several_amounts(**options):
    return amounts([2], **options)


def relations(**options):
    graph = with_hub()
    graph.edge_type = np.random.default_rng(0).integers(3, size=graph.edges.shape[1])
    graph.relation_names = list("rst")
    return Given(graph, **options)


def kinds(**options):
    return PyGDataset(library(), **options)


def triples(**options):
    return Triples(EXAMPLES / "family/facts.csv", **options)


def sampled_triples(**options):
    return triples(negatives=20, **options)


def events(task="link", **options):
    users, items = np.random.default_rng(0).integers(40, size=(2, 600))
    rows = pd.DataFrame({"user": users, "item": items, "time": np.arange(600)})
    return TableGraph(rows, bipartite=True, time_column="time", task=task, **options)


def lists(**_):
    return events("ranking")


#: Each case's model, its options and its data. These learn by gradients.
STEPS = {
    name: (name, {}, nodes)
    for name in zoo.models.__all__
    if not issubclass(getattr(zoo.models, name), DirectModel)
} | {
    "GraphSAGE-max": ("GraphSAGE", {"aggregator": "max"}, nodes),
    "GraphSAGE-pool": ("GraphSAGE", {"aggregator": "pool"}, nodes),
    "GraphSAGE-std": ("GraphSAGE", {"aggregator": "std"}, nodes),
    "GCN-residual": ("GCN", {"residual": True, "norm": "layer", "layers": 3}, nodes),
    "GCN-links": ("GCN", {"edge_dropout": 0.0}, links),
    "GCN-deep": ("GCN", {"residual": True, "norm": "batch", "layers": 12}, nodes),
    "GRAND-wide": ("GRAND", {"norm": "batch", "input_dropout": 0.5}, nodes),
    "GCN-cca": ("GCN", {"embedding_loss": "cca"}, embeddings),
    "GCN-dgi": ("GCN", {"embedding_loss": "dgi"}, embeddings),
    "GCN-ncn": ("GCN", {"link_decoder": "ncn", "edge_dropout": 0.0}, links),
    "GCN-labels": ("GCN", {}, labels),
    "GCN-amounts": ("GCN", {}, amounts),
    "GCN-several-amounts": ("GCN", {}, several_amounts),
    "GraphSAGE-events": ("GraphSAGE", {"edge_dropout": 0.0}, events),
    "LightGCN-lists": ("LightGCN", {}, lists),
    "GATv2-edges": ("GATv2", {}, edge_features),
    "GIN-edges": ("GIN", {}, edge_features),
    # An untrained batch norm does nothing, and each of these layers would then double its input.
    "GPS": ("GPS", {"norm": "layer"}, many_graphs),
    "GPS-one-graph": ("GPS", {}, lambda **_: nodes()),
    "GIN-graphs": ("GIN", {"virtual_node": True}, many_graphs),
    "GIN-molecules": ("GIN", {}, molecules),
    "GPS-molecules": ("GPS", {"layers": 1}, molecules),
    "GATv2-molecules": ("GATv2", {"readout": "max"}, molecules),
    # With ReLU, the few signs that float16 changes would make up most of the gradient's error.
    "GraphSAGE-tables": ("GraphSAGE", {"activation": "gelu"}, linked_tables),
    "GAT-tables": ("GAT", {}, linked_tables),
    "GraphSAGE-question": ("GraphSAGE", {}, question),
    "RGCN-relations": ("RGCN", {"bases": 2}, relations),
    "HGT-relations": ("HGT", {}, relations),
    "RGCN-kinds": ("RGCN", {}, kinds),
    "HGT-kinds": ("HGT", {}, kinds),
    "RGCN-triples": ("RGCN", {"edge_dropout": 0.0}, triples),
    **{name: (name, {}, triples) for name in ("DistMult", "ComplEx", "RotatE", "TransE")},
    "RotatE-sampled": ("RotatE", {}, sampled_triples),
}
#: These learn on the host. `ensemble` is an option of the run.
OTHERS = {
    **{name: (name, {}, nodes) for name in ("Constant", "LabelPropagation", "Trees")},
    **{name: (name, {}, lists) for name in ("Popular", "ItemKNN", "EASE", "Reranker")},
    "Trees-tables": ("Trees", {}, linked_tables),
    "Trees-molecules": ("Trees", {}, molecules),
    "Blend": ("Blend", {}, nodes),
    "GCN-ensemble": ("GCN", {"hidden": 8, "ensemble": 2}, amounts),
    "GIN-ensemble": ("GIN", {"hidden": 8, "ensemble": 2}, molecules),
}
CASES = STEPS | OTHERS
#: In their steps the host must learn how many edges are left, or which types of edge occur.
WAITING = ("GCN-cca", "RGCN-relations", "HGT-relations", "RGCN-kinds", "HGT-kinds", "RGCN-triples")
#: The weights' type, autocast's type, and the error allowed, as a share of the CPU's result.
PRECISIONS = {
    "64-true": (torch.float64, None, 1e-6),
    "32-true": (torch.float32, None, 1e-3),
    "16-mixed": (torch.float32, torch.float16, 0.03),
    "bf16-mixed": (torch.float32, torch.bfloat16, 0.1),
    "bf16-true": (torch.bfloat16, None, 0.1),
}


def step_of(case, **data_options):
    """The case's model, in double precision and evaluation mode, and its data."""
    name, options, make_data = STEPS[case]
    data = make_data(**data_options)
    model = built(name, data, **options)
    if model.task.wants.triples:  # It has no noise, and its training batches are of another kind.
        model.task.train().penalty = 0.1
    return model, data


def run_of(case, data, **trainer):
    """The case's model after one epoch."""

    def fit(name, folder, ensemble=1, **options):
        model, limit = {"class_path": name, **options}, {"max_epochs": 1}
        settings = {"run_dir": folder, "ensemble": ensemble, "trainer": trainer | limit}
        return zoo.fit(model, data, quiet=True, **settings)

    name, options, _ = CASES[case]
    if name == "Blend":
        members = [{"model": m, "settings": {}, "weight": 0.5, "run": m} for m in ("GCN", "Trees")]
        for member in members:
            fit(member["model"], member["run"])
        options = {"members": members}
    small = {"hidden": 8} if case in STEPS else {}
    return fit(name, "run", **small | REQUIRED.get(name, {}) | options)


def table_options(task):
    """What `zoo predict` must be asked for this task, or `None` where there are only vectors."""
    if task == "completion":
        return {"pairs": EXAMPLES / "family/queries.csv", "top_k": 3}
    return {"link": {"top_k": 3}, "ranking": {"top_k": 3}, "embedding": None}.get(task, {})


def error(found, expected):
    return ((found.cpu().double() - expected).norm() / expected.norm()).item()


def outputs_and_gradients(model, batch, autocast=None):
    batch = batch.to(model.device, model.dtype)
    with torch.autocast(model.device.type, autocast) if autocast else nullcontext():
        outputs, loss = model(batch), model.loss(batch)
    # Lightning scales a float16 loss too, lest small gradients vanish.
    gradients = torch.autograd.grad(256 * loss, list(model.parameters()), allow_unused=True)
    dense = [each.cpu().to_dense().flatten() for each in gradients if each is not None]
    return outputs.detach(), torch.cat(dense)


def assert_a_step_is_the_cpus(case, fanout, device, precision):
    dtype, autocast, allowed = PRECISIONS[precision]
    model, data = step_of(case, fanout=fanout)
    batch = next(iter(data.train_dataloader()))
    expected = outputs_and_gradients(model, batch)
    with Simulated() if device == META else nullcontext():
        found = outputs_and_gradients(model.to(device, dtype), batch, autocast)
        assert found[0].device == device
        errors = {
            "outputs": error(found[0], expected[0]),
            "gradients": error(found[1], expected[1]),
        }
        if isinstance(data, Given):  # Its first node is a hub, whose error the others would hide.
            errors["the hub"] = error(found[0][0], expected[0][0])
    assert all(each < allowed for each in errors.values()), errors
