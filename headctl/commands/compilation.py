"""The progress display of the first compilation."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console

from headctl.kernels import COMPILATION_MESSAGE

KERNELS_PER_LOG_LINE = 10


@contextmanager
def show_compilation_progress(kernel_count: int) -> Iterator[Callable[[], None]]:
    """Show a progress bar on standard error, or plain lines if that is not a terminal."""
    # A deferred import: most launches compile nothing.
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True, highlight=False, soft_wrap=True)
    console.print(COMPILATION_MESSAGE % kernel_count)
    if console.is_terminal:
        columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        with Progress(*columns, console=console, transient=True, refresh_per_second=2) as progress:
            yield partial(progress.advance, progress.add_task("", total=kernel_count))
        return
    compiled_counts = itertools.count(1)

    def print_count() -> None:
        compiled_count = next(compiled_counts)
        if compiled_count % KERNELS_PER_LOG_LINE == 0 or compiled_count == kernel_count:
            console.print(f"Compiled {compiled_count} of {kernel_count} kernels.")

    yield print_count
