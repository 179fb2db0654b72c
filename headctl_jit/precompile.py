"""Compile every kernel of some packages in advance, so that no later import compiles one.

A child process imports each module that has kernels, which fills the cache, and then writes a
manifest of the cache files. The parent is spared the compiler's memory and the unused modules.

Usage, by `compile_in_subprocess`: python -m headctl_jit.precompile PACKAGE_DIRECTORY ...
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from headctl_jit.cache import (
    CacheEntry,
    compute_key,
    is_writable,
    list_cache_directories,
    read_payload,
)
from headctl_jit.compiler import observe_kernels

JIT_DIRECTORY = Path(__file__).parent
DECORATOR_PATTERN = re.compile(rb"(?m)^@compile_kernel\b")


def count_kernels_by_module(package_directories: Sequence[Path]) -> dict[str, int]:
    """Return the number of kernels in each module that has any, without importing it."""
    kernel_counts = {}
    for directory in package_directories:
        for path in sorted(directory.rglob("*.py")):
            if kernel_count := len(DECORATOR_PATTERN.findall(path.read_bytes())):
                parts = path.relative_to(directory.parent).with_suffix("").parts
                kernel_counts[".".join(parts).removesuffix(".__init__")] = kernel_count
    return kernel_counts


def is_cache_complete(package_directories: Sequence[Path]) -> bool:
    """Return True if the current sources have a manifest, and each file in it is intact."""
    manifest = _get_manifest_entry(package_directories).read()
    return manifest is not None and all(read_payload(Path(name)) for name in json.loads(manifest))


def has_writable_cache() -> bool:
    return any(map(is_writable, list_cache_directories(JIT_DIRECTORY)))


def compile_in_subprocess(
    package_directories: Sequence[Path], on_kernel: Callable[[], None]
) -> None:
    """Fill the cache, and call `on_kernel` after each kernel. `is_cache_complete` tells success."""
    command = [sys.executable, "-P", "-m", __name__, *map(str, package_directories)]
    import_roots = [str(directory.parent) for directory in (JIT_DIRECTORY, *package_directories)]
    search_path = os.pathsep.join(filter(None, [*import_roots, os.environ.get("PYTHONPATH")]))
    with (
        suppress(OSError),  # an embedded interpreter may have no executable
        subprocess.Popen(
            command,
            env=os.environ | {"PYTHONPATH": search_path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as process,
    ):
        try:
            for _ in process.stdout or ():
                on_kernel()
        finally:
            process.kill()


def import_modules(module_names: Sequence[str]) -> None:
    for name in module_names:
        with suppress(ModuleNotFoundError):  # it needs an optional dependency
            import_module(name)


def _get_manifest_entry(package_directories: Sequence[Path]) -> CacheEntry:
    """Return the manifest's entry. Any source file may define a constant that a kernel reads."""
    source_stamps = []
    for directory in (JIT_DIRECTORY, *package_directories):
        for path in sorted(directory.rglob("*.py")):
            status = path.stat()
            source_stamps.append((str(path), status.st_size, status.st_mtime_ns))
    name = "-".join(["manifest", *(directory.name for directory in package_directories)])
    return CacheEntry(JIT_DIRECTORY, name, compute_key(source_stamps))


def _fill_cache(package_directories: Sequence[Path]) -> None:
    """Import each module that has kernels, print a line for each kernel, and write the manifest."""
    manifest_entry = _get_manifest_entry(package_directories)
    cache_paths = []

    def record_kernel(cache_path: Path | None) -> None:
        if cache_path is None:
            sys.exit("no cache directory accepted the compiled kernel")
        cache_paths.append(str(cache_path))
        print(flush=True)  # if the parent has exited, BrokenPipeError ends this process

    with observe_kernels(record_kernel):
        import_modules(list(count_kernels_by_module(package_directories)))
    manifest_entry.write(json.dumps(cache_paths).encode())


if __name__ == "__main__":
    _fill_cache([Path(argument) for argument in sys.argv[1:]])
