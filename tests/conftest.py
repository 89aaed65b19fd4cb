import copy
import gc
import inspect
import multiprocessing
import os
import sys
from functools import cache
from pathlib import Path

import duckdb
import pytest

from tests import forked

# The first mostly waits, which leaves a core to the checks that CI starts beside the tests.
LONGEST = ["test_wandb_server.py", "test_notebook.py", "test_docs.py", "test_processes.py"]
LONGEST += ["test_export.py", "test_matrix.py", "test_contract.py", "test_device_steps.py"]
LONGEST += ["test_workers.py", "test_shared_tables.py"]
MIRROR = os.environ.get("ZOO_DATA_MIRROR")
if MIRROR and "://" not in MIRROR:
    MIRROR = os.environ["ZOO_DATA_MIRROR"] = str(Path(MIRROR).resolve())
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
# The graphs are tiny, and several test processes share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Waiting for the disk only guards against a power cut. This still refuses a closed file.
os.fsync = os.fstat
# xdist's frames have no file, for which each `inspect.stack()` would search all modules.
inspect.modulesbyfile["<string>"] = "no module"

from hypothesis import HealthCheck, settings  # noqa: E402

settings.register_profile(
    "zoo",
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("zoo")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the tests import lives to the end, so the garbage collector need never search it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)  # Most of a test's objects are then gone before it looks.
        gc.enable()


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no worker is left alone with one at the end."""
    places = {name: place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


@pytest.fixture(scope="session", autouse=True)
def one_duckdb():
    """A new database takes longer than a small table. A cursor is a connection of its own."""
    connect = duckdb.connect

    @cache
    def database(**config):
        return connect(config=config | {"enable_external_file_cache": False})

    def cursor(*args, **kwargs):
        if args or set(kwargs) != {"config"}:
            return connect(*args, **kwargs)
        return database(**kwargs["config"]).cursor()

    duckdb.connect = cursor


@pytest.fixture(scope="session", autouse=True)
def one_search_for_callbacks():
    """Each new Trainer would read the entry points of all installed packages."""
    from lightning.fabric.utilities import registry

    registry.entry_points = cache(registry.entry_points)


@pytest.fixture(scope="session", autouse=True)
def one_reading_of_each_signature():
    """The parser of each model and data set would read their source, and the Trainer's, again."""
    from jsonargparse import _signatures

    read, known = _signatures.get_signature_parameters, {}

    def parameters(cls, method=None, logger=True):
        if (key := (cls, method, cls.__init__)) not in known:
            known[key] = read(cls, method, logger=logger)
        return [copy.copy(each) for each in known[key]]

    _signatures.get_signature_parameters = parameters


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["ZOO_DATA_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["ZOO_KEY_FILE"] = str(tmp_path_factory.mktemp("key") / "signing.key")


@pytest.fixture(autouse=True)
def private_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A command adds its folder, and every later search for a package would visit them all.
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(scope="session")
def mirror():
    """The folder of real data. Tests that use it skip without one."""
    if not MIRROR or "://" in MIRROR:
        pytest.skip("needs real data: set ZOO_DATA_MIRROR to a mirror folder")
    return Path(MIRROR)


@pytest.fixture
def warm_workers(monkeypatch):
    """Workers fork from one process that has imported torch, where each would take seconds to."""
    context = forked.context()
    monkeypatch.setattr(multiprocessing, "get_context", lambda _=None: context)


@pytest.fixture
def cli(capsys):
    """Runs the real `zoo` entry point in this process, and returns its status and output."""
    from subprocess import CompletedProcess

    from zoo.cli import main

    def run(*args, expect=0):
        capsys.readouterr()
        try:
            status = main([str(arg) for arg in args])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert expect is None or (status or 0) == expect, f"{out}\n{err}"
        return CompletedProcess(args, status or 0, out, err)

    return run
