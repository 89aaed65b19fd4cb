import pytest
import torch

from datamodules.batching.batch import Block
from zoo.ops.sums import can_sum, sum_with_own


@pytest.mark.parametrize("edge_width", [0, 3])
@pytest.mark.parametrize("seed", range(5))
def test_the_compiled_sum_and_its_gradients_are_the_formulas(seed, edge_width):
    torch.manual_seed(seed)
    counts = torch.randint(seed + 1, (9,))
    rows = torch.repeat_interleave(counts)
    indptr = torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int()
    block = Block(indptr, torch.randint(14, rows.shape).int(), 9, 14)
    inputs = [torch.randn(14, 5 + 7 * seed), torch.randn(1)]
    if edge_width:
        block.edge_attr = torch.randn(len(rows), edge_width).round()
        inputs.append(torch.randn(edge_width + 1, 5 + 7 * seed))
    x, own, *table = (each.requires_grad_() for each in inputs)
    messages = x[block.cols]
    if table:
        messages = (messages + block.edge_attr @ table[0][:-1] + table[0][-1]).relu()
    expected = (own * x[:9]).index_add(0, rows, messages)
    assert can_sum(block, x)
    found, upstream = sum_with_own(block, *inputs), torch.randn_like(expected)
    ours, theirs = ([y, *torch.autograd.grad(y, inputs, upstream)] for y in (found, expected))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
