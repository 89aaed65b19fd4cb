"""What a PyG object holds is used as it is meant, or refused."""

import pytest
import torch
from torch_geometric.data import Data, HeteroData, TemporalData

import zoo
from datamodules import PyGDataset, UsageError
from tests.graphs.support import graphs

INDEX = torch.arange(100)


def ring(**attributes):
    own = {"x": INDEX[:, None] / 7, "y": INDEX % 3}
    return Data(edge_index=torch.stack([INDEX, INDEX.roll(1)]), **own | attributes)


def test_several_negative_numbers_are_classes():
    data = PyGDataset(ring(y=INDEX % 5 - 2))
    assert data.spec.class_names == ["-2", "-1", "0", "1", "2"]
    assert data.graph.target.tolist() == (INDEX % 5).tolist()


def test_predictions_name_negative_classes_as_y_does():
    y = INDEX % 5 - 2
    data = ring(x=torch.eye(5)[y + 2], y=y)
    run = zoo.fit(zoo.models.MLP(lr=0.1), data, trainer={"max_epochs": 10}, quiet=True)
    assert zoo.predict(run, data).prediction.astype(int).tolist() == y.tolist()


def test_one_hot_rows_are_classes():
    data = PyGDataset(ring(y=torch.eye(3)[INDEX % 3]))
    assert (data.spec.task, data.graph.target.tolist()) == ("classification", (INDEX % 3).tolist())


@pytest.mark.parametrize("y", [INDEX % 5 * 1.0, INDEX])
def test_whole_numbers_that_may_be_classes_or_amounts_need_a_task(y):
    with pytest.raises(UsageError, match=r"--data.task"):
        PyGDataset(ring(y=y)).setup()
    assert PyGDataset(ring(y=y), task="regression").graph.target.tolist() == y.tolist()


def test_a_test_label_adds_no_class():
    masks = {"train_mask": INDEX < 60, "test_mask": INDEX >= 60}
    data = PyGDataset(ring(y=(INDEX % 3).where(INDEX < 99, 7), **masks))
    assert data.spec.num_classes == 3 and data.parts.test.tolist() == list(range(60, 99))


@pytest.mark.parametrize(
    ("key", "value"),
    [("pos", torch.ones(100, 2)), ("train_idx", INDEX[:9]), ("edge_attr", torch.ones(7, 2))],
)
def test_an_attribute_that_would_be_dropped_is_refused_until_it_is_ignored(key, value):
    data = ring(**{key: value})
    with pytest.raises(UsageError, match=f"{key}.*--data.ignore"):
        PyGDataset(data).setup()
    assert PyGDataset(data, ignore=key).spec.num_features == 1 and key in data


def test_so_is_one_of_many_graphs():
    items = [item.update({"pos": item.x}) for item in graphs(20)]
    with pytest.raises(UsageError, match=r"pos.*--data.ignore"):
        PyGDataset(items).setup()
    assert PyGDataset(items, ignore="pos").spec.num_features == 3


@pytest.mark.parametrize(("kind", "way"), [(HeteroData, "no edges"), (TemporalData, "time_column")])
def test_other_kinds_of_object_are_shown_their_way(kind, way):
    with pytest.raises(UsageError, match=way):
        PyGDataset(kind()).setup()


def test_a_data_set_that_draws_its_graphs_draws_the_same_each_time():
    def digest(seed):
        return PyGDataset("FakeDataset", {"avg_num_nodes": 200}, split_seed=seed).digest

    assert digest(0) == digest(0) != digest(1)
