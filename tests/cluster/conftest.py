import os

import pytest

from tests.cluster.servers import Servers, own_address

if os.name != "posix":
    collect_ignore_glob = ["*"]


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    monkeypatch.setattr("distributed.utils._get_ip", own_address)


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    servers = Servers(tmp_path_factory.mktemp("cluster"))
    yield servers
    servers.stop()


@pytest.fixture
def servers(scheduler):
    """A scheduler without workers."""
    yield scheduler
    for address in scheduler.processes.keys() - {scheduler.address}:
        scheduler.stop(address)
        del scheduler.homes[address]
