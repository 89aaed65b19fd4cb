"""`python -m benchmarks.gpu`, with stand-ins for the GPU, its tests and the benchmark."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from benchmarks import gpu

PASSING = """
import pytest

@pytest.mark.parametrize("case", [1, 2])
def test_sums_agree(case): assert case
"""
SKIPPED = "import pytest\ndef test_two_gpus(): pytest.skip('needs two')\n"
FAILING = """
def test_no_wait(): raise RuntimeError("a | b\\nwaited")
def test_unprepared(missing): pass
"""
CRASHING = "import os\ndef test_crash(): os._exit(7)\n"


@pytest.fixture
def report(monkeypatch, capfd):
    card = SimpleNamespace(name="Some GPU", total_memory=2**34, major=9, minor=0)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(gpu, "ROOT", Path.cwd())
    monkeypatch.setattr(gpu, "TESTS", ["test_some.py"])
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONPATH", "")
    Path("benchmarks").mkdir()
    Path("benchmarks/__init__.py").touch()

    def run(tests, benchmark="print('3×', *sys.argv[1:])"):
        Path("test_some.py").write_text(tests)
        Path("benchmarks/speed.py").write_text(f"import sys\n{benchmark}", encoding="utf-8")
        return gpu.main(["--seconds", "0.5"]), capfd.readouterr().out.splitlines()

    return run


def test_the_report_names_the_machine_counts_the_tests_and_holds_the_benchmark(report):
    status, lines = report(PASSING + SKIPPED)
    assert status == 0 and lines[-1] == "Everything that ran passed."
    assert {
        "| GPU 0 | Some GPU, 16 GiB, capability 9.0 |",
        "| sums agree | 2 | 0 | 0 |",
        "| two gpus | 0 | 0 | 1 |",
        "3× --device cuda --only steps cuda-graphs --seconds 0.5",
    } <= set(lines)
    assert not any("2 passed" in line for line in lines)


@pytest.mark.parametrize(
    ("tests", "expected"),
    [
        (PASSING + FAILING, r"| test_no_wait | RuntimeError: a \| b waited |"),
        (PASSING + FAILING.replace("test_no_wait", "unused"), "| unprepared | 0 | 1 | 0 |"),
        (PASSING + CRASHING, "pytest ended with status 7. No test passed."),
        (SKIPPED, "pytest ended with status 0. No test passed."),
    ],
    ids=["failure", "error", "crash", "all skipped"],
)
def test_tests_that_do_not_pass_fail_the_report_and_the_benchmark_still_runs(
    report, tests, expected
):
    status, lines = report(tests)
    assert status == 1 and expected in lines and any(line.startswith("3×") for line in lines)


def test_a_benchmark_that_fails_shows_its_error(report):
    status, lines = report(PASSING, "raise MemoryError('too large')")
    assert status == 1 and "MemoryError: too large" in lines


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize(
    ("args", "message"), [([], "cannot start a CUDA device"), (["--seconds", "0"], "above 0")]
)
def test_no_report_is_begun_in_vain(args, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        gpu.main(args)
    out, err = capsys.readouterr()
    assert not out and message in err
