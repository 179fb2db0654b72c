"""The decorators that compile a kernel, and its cache key."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import is_jitted, register_jitable

from headctl_jit.cache import CacheEntry, KernelCache, compute_key
from headctl_jit.signatures import get_parameter_types

Function = TypeVar("Function", bound=Callable[..., Any])

# Division by zero gives inf or NaN, as in NumPy. An index out of range raises IndexError.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "boundscheck": True}


# Each is called after a kernel is loaded or compiled, with its cache file, or None if it has none.
KernelObserver = Callable[[Path | None], None]
_observers: list[KernelObserver] = []


def compile_kernel(function: Function) -> Function:
    """Compile `function` for its annotated parameter types. Calls release the interpreter lock."""
    kernel: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    if kernel is function:  # NUMBA_DISABLE_JIT is set
        return function
    signature = get_parameter_types(function)
    source_path = Path(function.__code__.co_filename).absolute()
    version = compute_key(
        function.__module__, str(signature), _OPTIONS, *_list_dependencies(function)
    )
    entry = CacheEntry(source_path.parent, f"{source_path.stem}.{function.__name__}", version)
    # The name is part of the machine code's symbols, which must differ between versions.
    function.__qualname__ += f"_{version}"
    kernel._cache = KernelCache(entry)
    kernel.compile(signature)
    kernel.disable_compile()
    for observer in _observers:
        observer(entry.path)
    return cast(Function, kernel)


@contextmanager
def observe_kernels(observer: KernelObserver) -> Iterator[None]:
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


def share_with_kernels(function: Function) -> Function:
    """Let kernels call `function`, which is compiled into them. From Python it runs as written."""
    shared_function: Function = register_jitable(**_OPTIONS)(function)
    return shared_function


@cache
def _hash_file(file_name: str) -> bytes:
    return hashlib.sha256(Path(file_name).read_bytes()).digest()


def _list_dependencies(function: Callable[..., Any]) -> Iterator[bytes]:
    """Yield a hash of the source file of `function` and of each callee, and their constants."""
    yield _hash_file(function.__code__.co_filename)
    for name in function.__code__.co_names:
        value: Any = function.__globals__.get(name)
        if is_jitted(value):
            yield from _list_dependencies(value.py_func)
        elif inspect.isfunction(value) and value is not function:
            yield from _list_dependencies(value)
        elif isinstance(value, np.ndarray):
            yield value.tobytes()
        elif isinstance(value, int | float | tuple):
            yield repr(value).encode()
