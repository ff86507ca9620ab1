"""Measure the time and peak memory of workloads and of commands. Memory is read from Linux's /proc."""

import contextlib
import multiprocessing
import os
import pkgutil
import platform
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

_MAX_TOTAL_S = 10  # An implementation that has been timed for this long skips its remaining rounds.
_COMMAND_SCRIPT = """
import atexit, sys
import cytojax.cli, timing

atexit.register(lambda: print(timing.read_peak_memory_gb()))
sys.exit(cytojax.cli.main())
"""

_workload = None  # The callable that this worker process times.


class Implementation:
    """One library's version of a benchmark.

    `builder` is `"module:function"`, which only the worker process imports. `function(*inputs, **options)` returns the
    workload: a callable without arguments that blocks until its result is ready.
    """

    def __init__(self, builder, **options):
        self.builder = builder
        self.options = options


class Timing(NamedTuple):
    """The measurements of one implementation."""

    first_call_s: float
    """The duration of the first call, including any compilation but not the imports."""
    median_s: float
    """The median duration of the later calls."""
    peak_memory_gb: float
    """The peak resident memory of the process, with its libraries. Accelerator memory is not counted."""
    result: Any
    """What the first call returned, with its arrays converted to NumPy."""


def time_implementations(implementations, inputs, *, round_count=5, min_round_s=0.3):
    """Time `implementations` in alternation, so that background load affects them equally.

    Each runs in a separate process, so that none inherits another's threads or memory.

    Args:
        implementations: An `Implementation` for each name.
        inputs: The positional arguments of every builder.
        round_count: The maximum number of rounds.
        min_round_s: In each round, a workload is called at least once, and repeatedly for this many seconds.

    Returns:
        A `Timing` for each name.
    """
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in implementations}
        first_calls = {
            name: worker.submit(_start_workload, implementations[name], inputs).result()
            for name, worker in workers.items()
        }
        durations_s = {name: [] for name in implementations}
        for _ in range(round_count):
            for name, worker in workers.items():
                if sum(durations_s[name]) < _MAX_TOTAL_S:
                    durations_s[name] += worker.submit(_time_workload, min_round_s).result()
        peaks_gb = {name: worker.submit(read_peak_memory_gb).result() for name, worker in workers.items()}
    return {
        name: Timing(first_call_s, statistics.median(durations_s[name]), peaks_gb[name], result)
        for name, (first_call_s, result) in first_calls.items()
    }


def _start_workload(implementation, inputs):
    """Build this process's workload, and return the duration and the result of its first call."""
    global _workload
    _workload = pkgutil.resolve_name(implementation.builder)(*inputs, **implementation.options)
    start_time = time.perf_counter()
    result = _workload()
    return time.perf_counter() - start_time, _convert_to_numpy(result)


def _convert_to_numpy(result):
    """Convert the PyTorch, CuPy and JAX arrays in `result`, without importing any of those libraries."""
    if isinstance(result, tuple | list):
        return [_convert_to_numpy(item) for item in result]
    match type(result).__module__.partition(".")[0]:
        case "torch":
            return result.detach().float().cpu().numpy()
        case "cupy":
            return result.get()
        case "jaxlib":
            return result.__array__()
    return result


def _time_workload(min_duration_s):
    """Call this process's workload until `min_duration_s` has passed, and return the duration of each call."""
    durations_s = []
    deadline = time.perf_counter() + min_duration_s
    while not durations_s or time.perf_counter() < deadline:
        start_time = time.perf_counter()
        _workload()
        durations_s.append(time.perf_counter() - start_time)
    return durations_s


def read_peak_memory_gb():
    """Return the peak resident memory of this process so far."""
    peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return peak_kib * 1024 / 1e9


def measure_command(*arguments):
    """Run `cytojax` with `arguments` in a new process, and return its duration in seconds and its peak memory in GB."""
    start_time = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-c", _COMMAND_SCRIPT, *map(str, arguments)],
        check=True,
        stdout=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parent,
    )
    return time.perf_counter() - start_time, float(process.stdout.split()[-1])


def describe_machine():
    """Return one line with the processor, the JAX version and the device."""
    import jax

    cpu_names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.processor()]
    return f"{cpu_names[0]}, {os.cpu_count()} cores; JAX {jax.__version__} on {jax.devices()[0].device_kind}"


def format_shape(array):
    """Return the shape of `array` without its axes of length 1, such as `600×840`."""
    return "×".join(str(length) for length in array.shape if length > 1)


def print_table_header(headings):
    """Print a blank line and the header of a Markdown table."""
    print()
    print_table_row(headings)
    print("|---" * len(headings) + "|")


def print_table_row(cells):
    """Print one row of a Markdown table at once."""
    print(f"| {' | '.join(cells)} |", flush=True)
