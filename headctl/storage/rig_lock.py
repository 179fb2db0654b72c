"""A machine-wide lock that allows only one headctl process for each rig.

The lock is a listening local socket, or on Windows a named pipe. The operating system releases it
when its process ends. It needs no writable disk, and sends each client its holder's description.
"""

import errno
import hashlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Client, Listener
from pathlib import Path

REPLY_TIMEOUT_S = 1.0
MAX_DESCRIPTION_BYTES = 400
BACKLOG = 128  # connections that may wait on a suspended holder
SUSPENDED_HOLDER = "another headctl, which is suspended"


@contextmanager
def lock_rig(keys: Iterable[str], rig_name: str, command: str) -> Iterator[None]:
    """Hold the lock for each of `keys`, or raise OSError that names its holder."""
    with ExitStack() as stack:
        for key in sorted(set(keys)):
            address = _get_address(key)
            try:
                listener = _create_listener(address)
            except OSError as error:
                holder = get_holder(key)
                if holder is None:
                    raise OSError(f"cannot lock {rig_name}: {error}") from None
                raise OSError(f"{rig_name} is in use by {holder}: quit that one first") from None
            description = f"{command} (process {os.getpid()})"
            stack.enter_context(_serve_holder_description(listener, description))
        yield


def get_holder(key: str) -> str | None:
    """Return a description of the process that holds the lock for `key`, or None."""
    address = _get_address(key)
    try:
        _wait_for_pipe(address)
        with Client(address) as connection:
            if not connection.poll(REPLY_TIMEOUT_S):
                return SUSPENDED_HOLDER
            description = connection.recv_bytes(MAX_DESCRIPTION_BYTES).decode(errors="replace")
    except TimeoutError:
        return SUSPENDED_HOLDER
    except PermissionError:  # other users cannot open a named pipe for writing
        return "another user's headctl" if sys.platform == "win32" else None
    except (OSError, EOFError):
        return None
    return "".join(filter(str.isprintable, description))


def _wait_for_pipe(address: str) -> None:
    """On Windows, wait until the pipe has a free instance. Elsewhere, return at once.

    Raise FileNotFoundError if there is no such pipe, and TimeoutError after `REPLY_TIMEOUT_S`. A
    pipe has no backlog, so `Client` alone would wait 20 s for a suspended holder.
    """
    if sys.platform == "win32":
        import _winapi

        try:
            _winapi.WaitNamedPipe(address, round(1000 * REPLY_TIMEOUT_S))
        except OSError as error:
            if error.winerror == _winapi.ERROR_SEM_TIMEOUT:
                raise TimeoutError(f"no free instance of the pipe {address}") from error
            raise


def _get_address(key: str) -> str:
    name = f"headctl-{hashlib.sha256(os.fsencode(key)).hexdigest()[:16]}"
    if sys.platform == "linux":
        return f"\0{name}"  # the abstract namespace, which all users share
    if sys.platform == "win32":
        return rf"\\.\pipe\{name}"
    return str(Path(tempfile.gettempdir(), name))


def _create_listener(address: str) -> Listener:
    if sys.platform == "win32":
        # `Listener` asks for the pipe's first instance, but Wine ignores that flag.
        with suppress(FileNotFoundError):
            _wait_for_pipe(address)
            raise OSError(errno.EADDRINUSE, f"the pipe {address} exists")
    elif sys.platform != "linux":  # a killed process leaves a stale socket file
        try:
            Client(address).close()
        except OSError:
            Path(address).unlink(missing_ok=True)
    return Listener(address, backlog=BACKLOG)


@contextmanager
def _serve_holder_description(listener: Listener, description: str) -> Iterator[None]:
    close_event = threading.Event()

    def serve_connections() -> None:
        while not close_event.is_set():
            with suppress(OSError), listener.accept() as connection:
                connection.send_bytes(description.encode())

    thread = threading.Thread(target=serve_connections, name="rig-lock", daemon=True)
    thread.start()
    with listener:
        try:
            yield
        finally:
            close_event.set()
            with suppress(OSError):
                Client(listener.address).close()  # unblocks `accept`
            thread.join(REPLY_TIMEOUT_S)
