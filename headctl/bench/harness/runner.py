"""Parallel execution with a progress bar, and the result types of benchmarks and experiments."""

import math
import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from rich.console import Console
from rich.progress import track
from threadpoolctl import threadpool_limits

PROGRESS_LINE_COUNT = 5  # printed in place of the bar when standard error is not a terminal

ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class BenchmarkResult:
    data: dict[str, Any]  # for --json
    tables: list[Table]


def _limit_thread_pools() -> None:
    threadpool_limits(1)


def _call_with_arguments(function: Callable[..., ResultT], arguments: tuple[Any, ...]) -> ResultT:
    return function(*arguments)


def run_in_parallel(
    label: str, function: Callable[..., ResultT], jobs: Sequence[tuple[Any, ...]]
) -> list[ResultT]:
    """Return `function(*job)` for each job, in order. Progress goes to standard error."""
    console = Console(stderr=True)
    results: list[ResultT] = []
    start_s = time.monotonic()
    worker_count = min(os.cpu_count() or 1, len(jobs))
    jobs_per_line = math.ceil(len(jobs) / PROGRESS_LINE_COUNT)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(worker_count, context, _limit_thread_pools) as pool:
        pending_results = pool.map(partial(_call_with_arguments, function), jobs)
        for result in track(
            pending_results, label, len(jobs), console=console, disable=not console.is_terminal
        ):
            results.append(result)
            if not console.is_terminal and len(results) % jobs_per_line == 0:
                remaining_s = (time.monotonic() - start_s) * (len(jobs) / len(results) - 1)
                message = f"{label}: {len(results)} of {len(jobs)}, about {remaining_s:.0f} s left"
                console.print(message, highlight=False)
    return results


def compute_geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(np.maximum(list(values), 1e-9)))))
