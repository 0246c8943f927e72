"""Thread and process parallelism on the local machine."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from ropml.batching import split_into_batches

MAX_THREADS = 4  # more would wait for the GIL, each with an image in memory
MAX_PENDING_TASKS = 256
Item = TypeVar("Item")
Result = TypeVar("Result")
_task_executor: ContextVar[Executor | None] = ContextVar("task_executor", default=None)


def submit_task(function: Callable[[], Result]) -> Callable[[], Result]:
    """Return a function that returns the result of one call of `function`, or raises its error.

    Within `run_tasks_concurrently`, the call runs on a worker thread, after the earlier tasks.
    Otherwise it runs on the caller's thread when its result is first requested, if ever.
    """
    executor = _task_executor.get()
    return executor.submit(function).result if executor else cache(function)


@contextmanager
def run_tasks_concurrently() -> Iterator[None]:
    """Give this thread's calls of `submit_task` a worker thread, to lower one item's latency.

    The worker does not inherit the context, so a nested task cannot deadlock.
    """
    executor = ThreadPoolExecutor(1)
    token = _task_executor.set(executor)
    try:
        yield
    finally:
        _task_executor.reset(token)
        executor.shutdown(cancel_futures=True)


def map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> list[Result]:
    """Apply `function`, which should mostly release the GIL, and return the results in order."""
    if len(items) < 2:  # a command on one file then imports neither joblib nor tqdm
        return list(map(function, items))
    from joblib import cpu_count

    # Unlike joblib's, this pool joins its threads, so none keeps writing after an exception.
    pool = ThreadPoolExecutor(min(cpu_count(), MAX_THREADS))
    try:
        with (
            warnings.catch_warnings()
        ):  # restores the filters, which the threads modify concurrently
            batches = split_into_batches(items, MAX_PENDING_TASKS)
            results = (result for batch in batches for result in pool.map(function, batch))
            return collect_results(results, len(items), description)
    finally:
        pool.shutdown(cancel_futures=True)


def collect_results(results: Iterable[Result], count: int, description: str) -> list[Result]:
    """Return the `count` results as a list, with a progress bar if that takes over a second."""
    from tqdm import tqdm

    return list(tqdm(results, description, count, leave=False, delay=1, disable=None))


def choose_process_count(item_count: int, items_per_process: int) -> int:
    """Return a process count for work that holds the GIL: one more per `items_per_process`."""
    if item_count < items_per_process:
        return 1
    from joblib import cpu_count

    return min(cpu_count(), 1 + item_count // items_per_process)
