"""Small graphs, and models in double precision, for comparing with references."""

from functools import cached_property
from unittest import mock

import numpy as np
import scipy.sparse
import torch
from hypothesis import strategies as st
from lightning.pytorch import Trainer

import zoo
from datamodules import Graph, GraphDataModule, Split
from datamodules.core import checks
from zoo.models.direct import DirectModel

WIDTH, CLASSES = 5, 3
#: The arguments without which a model cannot be made.
REQUIRED = {"PyG": {"conv": "GraphConv"}, "Module": {"net": "torch_geometric.nn.models.GraphSAGE"}}


class Given(GraphDataModule):
    adapts_by_default = False

    def __init__(self, graph, direction="forward", **kwargs):
        super().__init__(direction=direction, **kwargs)
        self.given = graph

    def read(self):
        return self.given

    @cached_property
    def spec(self):
        # Layers must also be right on graphs that are too small to train on two classes.
        with mock.patch.object(checks, "constant_targets", return_value=()):
            return super().spec


def make_graph(nodes, edges, weighted=False, sparse=False, seed=0):
    """`edges` is a count to draw, or a list of pairs."""
    rng = np.random.default_rng(seed)
    pairs = rng.integers(nodes, size=(edges, 2)) if isinstance(edges, int) else edges
    pairs = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    x = rng.normal(size=(nodes, WIDTH)) * (rng.random((nodes, WIDTH)) < 0.6)
    # One weight per pair, since PyG keeps whichever of two self-loops' weights comes last.
    weights = rng.integers(1, 9, size=(nodes, nodes)).astype(np.float32) / 4
    order = rng.permutation(nodes)
    return Graph(
        pairs,
        scipy.sparse.csr_array(x) if sparse else x,
        np.arange(nodes) % CLASSES,
        weights[pairs[0], pairs[1]] if weighted else None,
        class_names=list("abc"),
        split=Split(*(np.sort(order[part::3]) for part in range(3))),
    )


@st.composite
def graphs(draw, weighted=None):
    """Directed, with isolated nodes, self-loops, repeated edges, and at times no edges."""
    nodes = draw(st.integers(1, 9))
    node = st.integers(0, nodes - 1)
    pairs = draw(st.lists(st.tuples(node, node), max_size=20))
    pairs += pairs[: draw(st.integers(0, 3))]
    weighted = draw(st.booleans()) if weighted is None else weighted
    return make_graph(nodes, pairs, weighted, draw(st.booleans()), draw(st.integers(0, 99)))


def built(name, data, **options):
    torch.manual_seed(0)
    cls = getattr(zoo.models, name)
    small = {} if issubclass(cls, DirectModel) else {"hidden": 8, "dropout": 0.0}
    if name in ("DeepWalk", "Node2Vec", "LightGCN") or cls.tasks == ("completion",):
        del small["dropout"]
    model = cls(**small | REQUIRED.get(name, {}) | options).double()
    model.attach(data)
    for parameter in model.parameters():  # Biases start at 0, which would hide a missing one.
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model.eval()


def whole_output(model, data):
    return model.encoder(data.in_use.sampler.whole(data.in_use.needs).to(model.device, model.dtype))


def training_batch(model, data):
    return next(iter(data.train_dataloader())).to(model.device, model.dtype)


def tensors(graph):
    x = graph.features if isinstance(graph.features, np.ndarray) else graph.features.toarray()
    weight = None if graph.edge_weight is None else torch.tensor(graph.edge_weight).double()
    return torch.tensor(x), torch.tensor(graph.edges), weight


def dense_adjacency(graph):
    """Entry (v, u) is the weight with which v hears u."""
    _, (src, dst), weight = tensors(graph)
    weight = torch.ones(len(src)).double() if weight is None else weight
    zeros = torch.zeros(graph.num_nodes, graph.num_nodes).double()
    return zeros.index_put((dst, src), weight, accumulate=True)


def assert_same_values_and_gradients(ours, reference, model):
    torch.testing.assert_close(ours, reference)
    probe = torch.randn(ours.shape, generator=torch.Generator().manual_seed(1)).double()
    parameters = list(model.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad((side * probe).sum(), parameters) for side in (ours, reference))
    )


def quiet_trainer(**options):
    defaults = {"max_epochs": 2, "accelerator": "cpu", "devices": 1, "logger": False}
    switches = ("enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    return Trainer(**defaults | dict.fromkeys(switches, False) | options)
