"""The on-disk cache of compiled kernels.

Numba's own cache raises an exception if a file is truncated or no directory is writable, cannot
read from a read-only directory, and imports the whole compiler to load a kernel. This one stores
the same payload, in one file with a checksum for each kernel.
"""

import hashlib
import os
import pickle
import sys
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime.nrt import rtsys
from numba.core.serialize import dumps

CHECKSUM_SIZE_BYTES = hashlib.sha256().digest_size


def compute_key(*values: object) -> str:
    """Return a short hash of the representations of `values`."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


@cache
def get_platform_key() -> str:
    """Return a hash of the processor and of the library versions that machine code depends on."""
    versions = numba.__version__, llvmlite.__version__, np.__version__, sys.version
    is_disabled = os.environ.get("NUMBA_DISABLE_JIT")  # the manifest is then empty
    return compute_key(versions, is_disabled, cpu_target.target_context.codegen().magic_tuple())


def list_cache_directories(source_directory: Path) -> list[Path]:
    """Return the cache directories of the modules in `source_directory`, in order of preference."""
    subdirectory_name = f"{source_directory.name}-{compute_key(str(source_directory))}"
    if configured_directory := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(configured_directory, subdirectory_name).absolute()]
    directories = [source_directory / "__pycache__"]
    with suppress(RuntimeError):  # the user has no home directory
        user_directory = platformdirs.user_cache_path("headctl")
        if user_directory.is_absolute():  # otherwise it starts with an unexpanded `~`
            directories.append(user_directory / "kernels" / subdirectory_name)
    return directories


def is_writable(directory: Path) -> bool:
    """Create `directory` if it is missing, and return True if a file can be created in it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        # On Windows, `tempfile` retries almost indefinitely in a directory that denies access.
        probe_path = directory / f"{uuid.uuid4().hex}.tmp"
        probe_path.touch()
        probe_path.unlink()
    except OSError:
        return False
    return True


def read_payload(path: Path) -> bytes | None:
    """Return the file's payload, or None if the file is unreadable or its checksum is wrong."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    payload = content[CHECKSUM_SIZE_BYTES:]
    return payload if content[:CHECKSUM_SIZE_BYTES] == hashlib.sha256(payload).digest() else None


class CacheEntry:
    """One file, in any of the cache directories of `source_directory`.

    `version` is a hash of the inputs. Writing deletes the files of other versions of `name`.
    """

    def __init__(self, source_directory: Path, name: str, version: str) -> None:
        self.path: Path | None = None  # set by a successful read or write
        self._directories = list_cache_directories(source_directory)
        self._prefix = f"{name}.{get_platform_key()}"
        self._file_name = f"{self._prefix}.{version}.nbc"

    def read(self) -> bytes | None:
        for directory in self._directories:
            if payload := read_payload(directory / self._file_name):
                self.path = directory / self._file_name
                return payload
        return None

    def write(self, payload: bytes) -> None:
        """Write atomically to the first directory that accepts the file, if any does."""
        for directory in self._directories:
            path = directory / self._file_name
            temporary_path = directory / f"{uuid.uuid4().hex}.tmp"
            try:
                directory.mkdir(parents=True, exist_ok=True)
                temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
                temporary_path.replace(path)
            except OSError:
                with suppress(OSError):
                    temporary_path.unlink()
            else:
                self.path = path
                self._delete_other_versions(path)
                return

    def _delete_other_versions(self, current_path: Path) -> None:
        for path in current_path.parent.glob(f"{self._prefix}.*.nbc"):
            if path != current_path:
                with suppress(OSError):
                    path.unlink()


class KernelCache(NullCache):
    """Implements the cache interface of Numba's dispatcher, for a kernel with one signature."""

    def __init__(self, entry: CacheEntry) -> None:
        self._entry = entry

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        payload = self._entry.read()
        if payload is None:
            return None
        rtsys.initialize(target_context)  # the memory allocator that machine code links to
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        # A dynamic global, such as an array of over 1 MB, is an address in this process.
        if cres.library.has_dynamic_globals:
            raise TypeError(f"{cres.fndesc.qualname} reads a large global array: pass it instead")
        self._entry.write(dumps(cres._reduce()))
