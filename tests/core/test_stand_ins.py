"""A kernel that stands in for torch's operations must allow and refuse what they do."""

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from datamodules.batching.batch import Block
from tests.core.test_kernels import assert_agree, leaves
from zoo.nn import Layer, Linear
from zoo.nn.isomorphism import GINLayer
from zoo.nn.stack import Stage
from zoo.ops import products, propagation
from zoo.ops.sums import sum_with_own

pytestmark = pytest.mark.skipif(not products.has_kernels(), reason="needs AVX2")
SOURCES, DESTINATIONS, WIDTH = 500, 400, 40


@pytest.fixture
def block():
    torch.manual_seed(0)
    indptr = torch.arange(0, 4 * DESTINATIONS + 1, 4).int()
    return Block(indptr, torch.randint(SOURCES, (4 * DESTINATIONS,)).int(), DESTINATIONS, SOURCES)


def test_a_plug_ins_own_terms_are_left_alone(block):
    class Polynomial(Layer):
        def terms(self, x, block):
            return x[: block.num_dst], propagation(block, "mean") @ x

        def forward(self, x, block):
            return sum(self.terms(x, block))

    x, layer = torch.randn(SOURCES, WIDTH), Polynomial()
    assert torch.equal(Stage(layer, None, None, nn.ReLU())(x, block), layer(x, block).relu())


def test_a_pruned_weight_follows_its_original(block):
    stage = Stage(Linear(WIDTH, WIDTH), Linear(WIDTH, WIDTH, False), None, nn.ReLU())
    gin, x = GINLayer(WIDTH, WIDTH, WIDTH, nn.ReLU(), 0), torch.randn(SOURCES, WIDTH)
    for whole, part, given in ((stage, stage.residual, None), (gin, gin.first, block)):
        prune.l1_unstructured(part, "weight", 0.5)
        before = whole(x, given)
        part.weight_orig.data.neg_()
        assert not torch.allclose(whole(x, given), before)


def test_rows_with_a_third_dimension_are_refused(block):
    with pytest.raises(RuntimeError, match="shape"):
        propagation(block, "mean") @ torch.ones(SOURCES, WIDTH, 2)


@pytest.mark.parametrize("featured", [False, True])
def test_gins_gradients_have_gradients(block, featured):
    x, own, table = inputs = leaves((SOURCES, WIDTH), 1, (3, WIDTH))
    messages = x.double()[block.cols]
    if featured:
        block.edge_attr = torch.randn(len(block.cols), 2)
        messages = (messages + block.edge_attr @ table[:2] + table[2]).relu()
    reference = own * x[:DESTINATIONS] + messages.view(DESTINATIONS, 4, WIDTH).sum(1)
    sides, inputs = [], inputs[: 2 + featured]
    for each in (sum_with_own(block, x, own, table), reference):
        slopes = torch.autograd.grad((each / 5).tanh().sum(), inputs, create_graph=True)
        sides.append(torch.cat([slope.flatten() for slope in slopes]))
    assert_agree(*sides, inputs, 1e-4)
