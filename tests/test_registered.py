"""Every built-in name has a test, so that a new one cannot arrive without."""

import pytest

import datamodules
import zoo
from tests.core import test_contract as contract
from tests.data import test_published as published
from tests.plugins import test_conformance as conformance
from zoo.registry import KINDS, OWN

TABLES = "tests/fixtures/release-0.2/first"
MADE_HERE = {
    "KarateClub": {},
    "Synthetic": {"num_nodes": 60},
    "TableGraph": {"edges": "edges.csv", "nodes": "nodes.parquet", "target": "churned"},
    "Database": {"schema": "shop.yaml", "target": "orders.returned"},
    "Molecules": {"file": "molecules.csv", "target": "solubility"},
    "Triples": {"train": "../../../../examples/family/facts.csv"},
    "PyGDataset": {"name": "KarateClub"},
}
#: The arguments, and the number of nodes that the data's authors give.
DOWNLOADED = {
    "Cora": ({}, 2708),
    "CiteSeer": ({}, 3327),
    "PubMed": ({}, 19_717),
    "Planetoid": ({"name": "Cora"}, 2708),
    "Chameleon": ({}, 890),
    "Squirrel": ({}, 2223),
    "WikipediaNetwork": ({"name": "chameleon"}, 890),
    "Minesweeper": ({}, 10_000),
    "Tolokers": ({}, 11_758),
}
ELSEWHERE = {"Crocodile": published.test_crocodile_reads_with_stand_in_features}
TESTED = {
    "model": {cls.__name__ for cls in contract.CLASSES if cls.tasks},
    "task": {task for cls in contract.CLASSES for task in cls.tasks} | {*contract.SEVERAL_TARGETS},
    "objective": set(contract.OBJECTIVES),
    "decoder": {*contract.DECODERS, *contract.TRIPLE_DECODERS},
    "aggregator": set(conformance.NAMES),
    "data": {*MADE_HERE, *DOWNLOADED, *ELSEWHERE},
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_registered_class_is_a_case_of_some_test(kind):
    names = {entry.name for entry in KINDS[kind].entries() if entry.provider == OWN}
    assert names and not names - TESTED[kind]


@pytest.mark.parametrize("name", MADE_HERE)
def test_a_data_set_that_needs_no_download_conforms(name, monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath / TABLES)
    zoo.testing.check_datamodule(name, **MADE_HERE[name])


@pytest.mark.parametrize("name", DOWNLOADED)
def test_a_downloaded_data_set_has_its_published_size(name, mirror):
    arguments, nodes = DOWNLOADED[name]
    assert getattr(datamodules, name)(**arguments).graph.num_nodes == nodes
