import runpy
from pathlib import Path

import numba
import pytest

from tests.faults.support import files_limited_to

ROOT = Path(__file__).resolve().parents[2]
SOURCE = """
from datamodules.core.compiling import kernel

@kernel()
def scaled(x):
    return {} * x
"""


@pytest.fixture(autouse=True)
def no_chosen_cache(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")


def imported(factor=None):
    if factor:
        Path("loops.py").write_text(SOURCE.format(factor))
    return runpy.run_path(str(Path("loops.py").absolute()), run_name=numba.__name__)["scaled"]


def test_compiled_code_is_kept_for_the_next_process():
    assert imported(2)(4) == 8
    again = imported()
    assert again(4) == 8 and sum(again.stats.cache_hits.values()) == 1


def test_a_read_only_install_without_a_home_compiles_each_time(monkeypatch):
    # Not even root can make a folder where a file is.
    Path("__pycache__").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(Path("__pycache__").absolute()))
    scaled = imported(2)
    assert scaled(4) == 8


def test_a_full_disk_neither_stops_a_kernel_nor_brings_back_its_earlier_code():
    assert imported(2)(4) == 8
    scaled = imported(30)
    with files_limited_to(3000):  # The index fits, and the code does not.
        assert scaled(4) == 120
    assert imported()(4) == 120


def test_an_unreadable_cache_is_passed_over():
    imported(2)(4)
    (index,) = Path("__pycache__").glob("*.nbi")
    index.unlink()
    index.mkdir()
    assert imported()(4) == 8


def test_every_kernel_goes_through_the_decorator():
    sources = [file for top in ("zoo", "datamodules") for file in (ROOT / top).rglob("*.py")]
    assert [file.name for file in sources if "njit" in file.read_text("utf-8")] == ["compiling.py"]
