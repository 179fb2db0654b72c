"""The first compilation. Call `prepare_kernels` before importing a module that has kernels."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from headctl_jit import precompile
from headctl_jit.compiler import observe_kernels

HEADCTL_DIRECTORY = Path(__file__).parent
PACKAGE_DIRECTORIES = (HEADCTL_DIRECTORY, HEADCTL_DIRECTORY.with_name("sim"))
SIMULATOR_MODULE_PREFIXES = ("sim.", "headctl.bench.", "headctl.experiments.")
COMPILATION_MESSAGE = "Compiling %d numeric kernels for this computer. This can take minutes."
NO_CACHE_MESSAGE = (
    "Compiled kernels cannot be cached, so every launch compiles them: set NUMBA_CACHE_DIR to a "
    "writable directory."
)

# Given the number of kernels, it yields a function to call after each one.
ProgressDisplay = Callable[[int], AbstractContextManager[Callable[[], None]]]
log = logging.getLogger(__name__)


@contextmanager
def log_compilation(kernel_count: int) -> Iterator[Callable[[], None]]:
    log.warning(COMPILATION_MESSAGE, kernel_count)  # a level that Python prints by default
    yield lambda: None


def prepare_kernels(
    show_progress: ProgressDisplay = log_compilation, needs_simulator: bool = True
) -> None:
    """Ensure that no later import compiles a kernel.

    This fills the cache. If that fails, it imports every module that has kernels, except that
    `needs_simulator=False` leaves out those that import `sim`, which a user's module may shadow.
    """
    if precompile.is_cache_complete(PACKAGE_DIRECTORIES):
        return
    kernel_counts = precompile.count_kernels_by_module(PACKAGE_DIRECTORIES)
    if precompile.has_writable_cache():
        with show_progress(sum(kernel_counts.values())) as advance:
            precompile.compile_in_subprocess(PACKAGE_DIRECTORIES, advance)
        if precompile.is_cache_complete(PACKAGE_DIRECTORIES):
            return
    log.warning(NO_CACHE_MESSAGE)
    module_names = [
        name
        for name in kernel_counts
        if needs_simulator or not name.startswith(SIMULATOR_MODULE_PREFIXES)
    ]
    kernel_count = sum(kernel_counts[name] for name in module_names)
    with show_progress(kernel_count) as advance, observe_kernels(lambda _: advance()):
        precompile.import_modules(module_names)
