"""Interleaved timing, peak memory and table output for the speed benchmarks."""

import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import psutil
import torch

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler would announce each start.
CPU = torch.device("cpu")
Side = TypeVar("Side")


def interleaved(
    sides: dict[Side, Callable[[], object]],
    seconds: float,
    device: torch.device = CPU,
    rounds: int = 5,
    summary: Callable[[list[float]], float] = statistics.median,
) -> dict[Side, float]:
    """Each side's seconds per call. Sides take turns, so drift hits them alike."""
    times: dict[Side, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, call in sides.items():
            until = time.perf_counter() + seconds / rounds
            while True:
                times[name].append(timed(call, device))
                if time.perf_counter() > until:
                    break
    return {name: summary(values) for name, values in times.items()}


def timed(call: Callable[[], object], device: torch.device = CPU) -> float:
    start = time.perf_counter()
    call()
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - start


def peak_tensor_bytes(call: Callable[[], object], device: torch.device = CPU) -> int:
    """The most tensor memory that one call holds beyond what it started with."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


def run_zoo(*args: object, env: dict[str, str] | None = None) -> tuple[float, int]:
    """Seconds and peak resident bytes of one `zoo` command."""
    launcher = "import sys, zoo.cli; sys.exit(zoo.cli.main())"
    # A child inherits its parent's peak on Linux, so a small process in between measures it.
    measure = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, sys.executable, "-c", launcher, *map(str, args)]
    start = time.perf_counter()
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, int(done.stdout) * (1 if sys.platform == "darwin" else 1024)


def run_watched(*command: object, env: dict[str, str] | None = None) -> tuple[float, int]:
    """Seconds of a command, and the most bytes that it and its children were seen to hold.

    On Linux, a page that several of them map counts once.
    """

    def watch() -> None:
        while not ended.wait(0.25):
            with suppress(psutil.Error):
                sizes = [each.memory_full_info() for each in (job, *job.children(recursive=True))]
                held.append(sum(getattr(size, "pss", size.rss) for size in sizes))

    start, ended, held = time.perf_counter(), threading.Event(), [0]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    job = psutil.Popen([*map(str, command)], env=os.environ | (env or {}), **streams)
    threading.Thread(target=watch, daemon=True).start()
    errors = job.communicate()[1]
    ended.set()
    if job.returncode:
        sys.exit(errors.decode())
    return time.perf_counter() - start, max(held)


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(cells: Sequence[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
