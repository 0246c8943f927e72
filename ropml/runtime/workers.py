"""Executing a stage's tasks locally, or on the Dask cluster at `ROPML_DASK_SCHEDULER`."""

import math
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any, TypeVar

from joblib import Parallel, delayed

from ropml.errors import InputError
from ropml.runtime.fingerprints import get_installed_version
from ropml.runtime.process import prepare_environment, raise_mmap_threshold
from ropml.runtime.watchdog import start_watchdog

SCHEDULER_VARIABLE = "ROPML_DASK_SCHEDULER"
WORKER_TIMEOUT_VARIABLE = "ROPML_DASK_WORKER_TIMEOUT"
DEFAULT_TIMEOUT_SECONDS = 600
POLL_INTERVAL_SECONDS = 2

T = TypeVar("T")


class Workers:
    """Local execution. A task takes all its inputs as arguments, so it can also run remotely."""

    count = 1

    def broadcast(self, value: T) -> T:
        """Return a handle to pass in place of `value`, so that many calls transfer it only once."""
        return value

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)

    def starmap(
        self,
        function: Callable[..., T],
        arguments: Iterable[tuple[Any, ...]],
        **joblib_options: Any,
    ) -> Iterator[T]:
        """Yield results in order, consuming `arguments` lazily. A cluster ignores the options."""
        jobs = (delayed(function)(*call_arguments) for call_arguments in arguments)
        process_options = {"initializer": _prepare_process, "initargs": (os.getpid(),)}
        return Parallel(
            return_as="generator", max_nbytes=None, **process_options, **joblib_options
        )(jobs)


class DaskWorkers(Workers):
    """Dask reassigns a failed worker's tasks, so each call returns exactly once."""

    def __init__(self, client: Any, timeout_seconds: float) -> None:
        self.client, self.timeout_seconds = client, timeout_seconds
        self.wait_lock = Lock()  # so that one thread prints the message
        self.wait_for_worker()
        self.prepare_workers()
        self.count = len(client.nthreads())

    def wait_for_worker(self) -> bool:
        """Return whether the cluster had no worker. Raise `InputError` if none joins in time."""
        if self.client.nthreads():
            return False
        address, timeout = self.client.scheduler.address, f"{self.timeout_seconds:g} s"
        print(f"Waiting up to {timeout} for a Dask worker at {address}.", file=sys.stderr)
        try:
            self.client.wait_for_workers(1, timeout=self.timeout_seconds)
        except TimeoutError:
            raise InputError(
                f"No Dask worker joined {address} within {timeout}. Start one with "
                f"`dask worker {address}`, or increase {WORKER_TIMEOUT_VARIABLE}. "
                "Finished work is kept."
            ) from None
        return True

    def prepare_workers(self) -> None:
        self.client.run(prepare_environment)
        if set(self.client.run(get_installed_version).values()) - {get_installed_version()}:
            raise InputError(
                "Some Dask workers have other versions of ropml or its libraries. "
                "Install this environment's versions on every worker."
            )

    def broadcast(self, value: T) -> T:
        # Not scattered: the scheduler keeps a task's argument, so it survives a worker's failure.
        with warnings.catch_warnings(action="ignore"):  # Dask warns about large arguments
            return self.client.submit(_return_argument, value, pure=False)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        future = self.client.submit(function, *arguments, pure=False)
        while not future.done():  # Dask itself would wait forever once the last worker is gone
            try:
                future.exception(timeout=POLL_INTERVAL_SECONDS)  # waits, but does not raise it
            except TimeoutError:
                with self.wait_lock:
                    if self.wait_for_worker():
                        self.prepare_workers()
        return future.result()

    def starmap(
        self,
        function: Callable[..., T],
        arguments: Iterable[tuple[Any, ...]],
        **joblib_options: Any,
    ) -> Iterator[T]:
        jobs = (delayed(self.call)(function, *call_arguments) for call_arguments in arguments)
        return Parallel(2 * self.count, prefer="threads", return_as="generator")(jobs)


@contextmanager
def open_workers() -> Iterator[Workers]:
    """Yield the cluster at `ROPML_DASK_SCHEDULER` if that is set, or else local workers."""
    if not (address := os.getenv(SCHEDULER_VARIABLE)):
        yield Workers()
        return
    timeout_seconds = _read_worker_timeout()
    try:
        from distributed import Client

        client = Client(address, set_as_default=False)
    except (ImportError, OSError, ValueError) as error:
        raise InputError(
            f"{SCHEDULER_VARIABLE} is {address}, which cannot be used: {error}. "
            "Start the scheduler, and "
            "install ropml with its `dask` extra."
        ) from error
    with client:
        yield DaskWorkers(client, timeout_seconds)


def _prepare_process(parent_pid: int) -> None:
    start_watchdog(parent_pid)
    raise_mmap_threshold()


def _read_worker_timeout() -> float:
    value = os.getenv(WORKER_TIMEOUT_VARIABLE) or DEFAULT_TIMEOUT_SECONDS
    with suppress(ValueError):
        if 0 < float(value) < math.inf:
            return float(value)
    raise InputError(
        f"{WORKER_TIMEOUT_VARIABLE} must be a positive number of seconds, not {value!r}."
    )


def _return_argument(value: T) -> T:
    return value
