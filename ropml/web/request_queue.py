"""A bounded queue of requests, whose work runs in order on one thread."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

Result = TypeVar("Result")


class RequestQueue:
    """Holds up to `max_length` requests: those that are being received, waiting or running.

    Only the event loop's thread may call its methods.

    Attributes:
        executor: The worker. With one thread, only one photograph at a time is decoded.
    """

    def __init__(self, max_length: int) -> None:
        self.max_length, self.length = max_length, 0
        self.executor = ThreadPoolExecutor(1)
        self._lock, self._last_duration = asyncio.Lock(), 1.0

    @contextmanager
    def admit_request(self) -> Iterator[None]:
        """Count a request towards `length`, or raise status 503 if that is at `max_length`."""
        if self.length >= self.max_length:
            raise HTTPException(
                503,
                f"The queue is at its limit of {self.max_length} request(s). Retry later.",
                {"Retry-After": str(math.ceil(self._last_duration))},
            )
        self.length += 1
        try:
            yield
        finally:
            self.length -= 1

    async def run_in_order(self, request: Request, function: Callable[[], Result]) -> Result:
        """Call `function` after those of earlier requests, unless the client has disconnected."""
        async with self._lock:
            if await request.is_disconnected():
                raise ClientDisconnect
            start_time = time.perf_counter()
            result = await asyncio.wrap_future(self.executor.submit(function))
            self._last_duration = time.perf_counter() - start_time
            return result
