"""Runs the CUDA tests and the step benchmark, and prints a Markdown report to send in.

From a checkout: python -m benchmarks.gpu > gpu-report.md
"""

import argparse
import platform
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import torch

from benchmarks.harness import print_header, print_row

ROOT = Path(__file__).resolve().parents[1]
# `-k` also matches a file's name, so this takes all of the first and the CUDA cases of the second.
TESTS = ["tests/core/test_cuda.py", "tests/core/test_devices.py", "-k", "cuda"]
BENCHMARK = ["-m", "benchmarks.speed", "--device", "cuda", "--only", "steps", "cuda-graphs"]
OUTCOMES = ("passed", "failed", "skipped")
# One fault on a GPU can fail every later test.
SHOWN_FAILURES = 30


def main(args: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="per side of each timed case")
    seconds = parser.parse_args(args).seconds
    if not 0 < seconds < float("inf"):
        parser.error("--seconds must be a number above 0.")
    if find_spec("pytest") is None or find_spec("hypothesis") is None:
        parser.error("The tests need the test extra: pip install -e '.[test]'")
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:  # A build without CUDA gives the first.
        parser.error(f"torch {torch.__version__} cannot start a CUDA device: {error}")
    sys.stdout.reconfigure(encoding="utf-8")  # A redirected one on Windows would not be.
    report_machine()
    passed = [report_tests(), report_benchmark(seconds)]
    print(f"\n{'Everything that ran passed.' if all(passed) else 'Something failed: see above.'}")
    return 0 if all(passed) else 1


def report_machine() -> None:
    print_header("## Machine", "part", "version")
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        size = f"{gpu.total_memory / 2**30:.0f} GiB"
        print_row([f"GPU {index}", f"{gpu.name}, {size}, capability {gpu.major}.{gpu.minor}"])
    driver = first_line("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    print_row(["driver", driver])
    print_row(["CUDA", torch.version.cuda])
    print_row(["system", f"{platform.platform()}, Python {platform.python_version()}"])
    for package in ("torch", "lightning", "torch-geometric"):
        print_row([package, version(package)])
    print_row(["zoo", first_line("git", "describe", "--always", "--dirty")])


def first_line(*command: str) -> str:
    try:
        output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return output.stdout.strip().partition("\n")[0]


def report_tests() -> bool:
    """Whether some test passed and none failed. pytest's own output goes to standard error."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.xml")
        pytest = ["-m", "pytest", "-q", "--disable-warnings", "--tb=short", f"--junitxml={results}"]
        status = subprocess.call([sys.executable, *pytest, *TESTS], cwd=ROOT, stdout=2)
        cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    failures = []
    for case in cases:
        name, faults = case.get("name", ""), [*case.iter("failure"), *case.iter("error")]
        outcome = "failed" if faults else "passed" if case.find("skipped") is None else "skipped"
        counts[name.partition("[")[0]][outcome] += 1
        failures += [(name, " ".join(each.get("message", "").split())) for each in faults[:1]]
    print_header("## Tests", "test", *OUTCOMES)
    for name, count in counts.items():
        print_row([name.removeprefix("test_").replace("_", " "), *(count[o] for o in OUTCOMES)])
    if failures:
        print_header("## Failures", "case", "error")
        for name, message in failures[:SHOWN_FAILURES]:
            print_row([name, message[:200].replace("|", r"\|")])
        if len(failures) > SHOWN_FAILURES:
            print(f"\nAnd {len(failures) - SHOWN_FAILURES} more.")
    some_passed = any(count["passed"] for count in counts.values())
    if status or not some_passed:
        print(f"\npytest ended with status {status}.{'' if some_passed else ' No test passed.'}")
    return some_passed and not status


def report_benchmark(seconds: float) -> bool:
    print("\n## Benchmark\n", flush=True)
    print("Running the benchmark. Leave the GPU idle.", file=sys.stderr)
    command = [sys.executable, "-X", "utf8", *BENCHMARK, "--seconds", str(seconds)]
    done = subprocess.run(
        command, cwd=ROOT, stderr=subprocess.PIPE, encoding="utf-8", errors="replace"
    )
    if done.returncode:
        ending = "\n".join(done.stderr.splitlines()[-20:])
        print(f"\nThe benchmark ended with status {done.returncode}:\n\n```\n{ending}\n```")
    return not done.returncode


if __name__ == "__main__":
    sys.exit(main())
