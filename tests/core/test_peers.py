"""The speed benchmark's peers compute what the zoo does."""

import pytest
import torch

from benchmarks import harness, peers, steps

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
CASES = [steps.Case(kind, "KarateClub", 8) for kind in ("GCN", "GraphSAGE", "GAT")]


@pytest.mark.parametrize("case", [*CASES, steps.Case("GCN", "KarateClub", 8, True)], ids=str)
def test_every_form_gives_the_zoos_scores(case):
    data, model = steps.load(case.graph), steps.build(case)
    whole, nodes = peers.Whole.of(data, harness.CPU), torch.tensor([16, 5])
    expected = model.predict(data, probabilities=True)[nodes]
    whole = whole._replace(sparse=not case.deep)
    forms = peers.forms(case.kind, whole, harness.CPU)
    assert {form.by_hand for form in forms} == {True, False}
    for form in forms:
        network = form.network(case.kind, model).eval()
        scores = network(form.inputs(case.kind, whole, nodes, model))
        torch.testing.assert_close(scores.softmax(1), expected, msg=str(form))


def test_a_peer_with_other_values_stops_the_benchmark(monkeypatch):
    monkeypatch.setattr(peers.Network, "forward", _doubled(peers.Network.forward))
    with pytest.raises(AssertionError, match="PyG edge_index"):
        steps.sides(CASES[0], harness.CPU)


def _doubled(forward):
    return lambda *arguments: 2 * forward(*arguments)
