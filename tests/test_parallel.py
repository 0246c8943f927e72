import time
from threading import Barrier, get_ident

import pytest

from ropml.parallel import map_in_threads, run_tasks_concurrently, submit_task


def test_map_in_threads_stops_every_thread_after_an_exception():
    results = []

    def compute_reciprocal(item):
        time.sleep(0.2 if item else 0.05)
        results.append(1 / item)

    with pytest.raises(ZeroDivisionError):
        map_in_threads(compute_reciprocal, range(100), "")
    result_count = len(results)
    time.sleep(0.3)
    assert len(results) == result_count < 99


def test_submit_task_calls_its_function_once_on_request():
    thread_ids = []
    get_result = submit_task(lambda: thread_ids.append(get_ident()) or 7)
    assert thread_ids == []
    assert (get_result(), get_result(), thread_ids) == (7, 7, [get_ident()])


def test_run_tasks_concurrently_overlaps_a_task_with_its_caller():
    barrier = Barrier(2, timeout=30)
    with run_tasks_concurrently():
        get_index = submit_task(barrier.wait)
        assert {barrier.wait(), get_index()} == {0, 1}
        assert submit_task(lambda: submit_task(get_ident)())() != get_ident()  # a nested task
        with pytest.raises(ZeroDivisionError):
            submit_task(lambda: 1 / 0)()
    assert submit_task(get_ident)() == get_ident()
