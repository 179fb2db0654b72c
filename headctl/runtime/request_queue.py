"""A thread-safe queue of requests to the control loop, with a future for each response."""

from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from headctl.errors import Refused

RequestT = TypeVar("RequestT")
ResponseT = TypeVar("ResponseT")


class RequestQueue(Generic[RequestT, ResponseT]):
    """A request is processed even if its future was cancelled, since it may be a stop."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[RequestT, Future[ResponseT]]] = SimpleQueue()
        self._is_closed = False
        self._pending_futures: list[Future[ResponseT]] = []

    @property
    def has_requests(self) -> bool:
        return not self._queue.empty()

    def submit_request(self, request: RequestT) -> Future[ResponseT]:
        future: Future[ResponseT] = Future()
        self._queue.put((request, future))
        if self._is_closed:  # checked after the `put`, to avoid a race with `close`
            self.close()
        return future

    def process_requests(self, handle_request: Callable[[RequestT], None]) -> None:
        """Call `handle_request` for each queued request.

        If it raises Refused or ValueError, that request's future fails immediately. The other
        futures stay pending until `resolve_pending_requests`.
        """
        for _ in range(self._queue.qsize()):
            request, future = self._queue.get_nowait()
            self._pending_futures.append(future)
            try:
                handle_request(request)
            except (Refused, ValueError) as error:
                with suppress(InvalidStateError):
                    self._pending_futures.pop().set_exception(error)

    def close(self) -> None:
        """Fail each queued request, and each later one, with Refused."""
        self._is_closed = True
        with suppress(Empty):
            while True:
                _, future = self._queue.get_nowait()
                with suppress(InvalidStateError):
                    future.set_exception(Refused("the loop has ended"))

    def resolve_pending_requests(self, response: ResponseT) -> None:
        while self._pending_futures:
            with suppress(InvalidStateError):
                self._pending_futures.pop().set_result(response)
