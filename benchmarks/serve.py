"""The warm latency of `ropml serve` against its networks' own time, and its memory.

python benchmarks/serve.py STUDY PHOTO_DIRECTORY [REQUEST_COUNT [REFUSED_COUNT]]

The command runs in a thread of this process, so that its calls of ONNX Runtime can be recorded. One
client sends the directory's photographs in turn, with the default explanation. The times are those
of the graded ones among the first 100, and include the client's. A request's calls are repeated
alone to time the networks, since the server's concurrent steps would lengthen them.

The second phase sends REFUSED_COUNT unreadable, oversized and ungradable uploads.
"""

# ruff: noqa: E402
import json
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from threading import Thread

from ropml.runtime.process import prepare_environment

prepare_environment()  # as in the command, before NumPy loads OpenBLAS

import numpy as np
import psutil

from ropml.cohort.image_paths import list_image_paths
from ropml.commands import cli
from ropml.images.png import encode_png
from ropml.onnx_networks import OnnxNetwork

MAX_PHOTO_COUNT, MAX_TIMED_COUNT, MAX_MEGABYTES, SAMPLE_COUNT = 50, 100, 8, 10
network_calls: list[Callable[[], object]] = []  # of the latest request


def read_clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


def instrument_networks() -> None:
    compute_outputs = OnnxNetwork.compute_outputs

    def record_call(network: OnnxNetwork, batch: np.ndarray) -> list[np.ndarray]:
        network_calls.append(call := partial(compute_outputs, network, batch))
        return call()

    OnnxNetwork.compute_outputs = record_call


def start_server(study: str) -> HTTPConnection:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    arguments = ["serve", "--study", study, "--port", str(port), "--max-size", str(MAX_MEGABYTES)]
    (thread := Thread(target=cli, args=([*arguments, "--allow-stale"],), daemon=True)).start()
    connection = HTTPConnection("127.0.0.1", port)
    while thread.is_alive():
        with suppress(ConnectionError):
            connection.connect()
            return connection
        time.sleep(0.5)
    raise SystemExit("The server did not start.")


def post_body(connection: HTTPConnection, body: bytes) -> str | int:
    """Return the result's `status`, or the HTTP status of an error."""
    network_calls.clear()
    connection.request("POST", "/v1/grade?allow_out_of_distribution=true", body)
    response = connection.getresponse()
    return json.loads(response.read()).get("status", response.status)


def measure_requests(connection: HTTPConnection, bodies: Sequence[bytes], count: int) -> None:
    for body in bodies:  # each size of photograph allocates its own buffers once
        post_body(connection, body)
    statuses, megabytes, times = Counter(), [], []
    for index, body in enumerate(islice(cycle(bodies), count), 1):
        start = read_clocks()
        statuses[status := post_body(connection, body)] += 1
        if status == "graded" and index <= MAX_TIMED_COUNT:
            end = read_clocks()
            for call in network_calls:
                call()
            times.append([end - start, read_clocks() - end])
        if index % max(1, count // SAMPLE_COUNT) == 0:
            megabytes.append(round(psutil.Process().memory_info().rss / 1e6))
    print(f"Requests: {dict(statuses)}\nResident MB, at equal intervals: {megabytes}")
    if times:
        for name, (request, networks) in zip(("Wall", "CPU"), np.mean(times, 0).T, strict=True):
            print(f"{name}: {request:.3f} s, {request / networks:.2f} × networks' {networks:.3f} s")


def main(study: str, directory: str, request_count: str = "100", refused_count: str = "0") -> None:
    instrument_networks()
    photo_paths = list_image_paths([Path(directory)])[: min(MAX_PHOTO_COUNT, int(request_count))]
    bodies = [path.read_bytes() for path in photo_paths]
    connection = start_server(study)
    measure_requests(connection, bodies, int(request_count))
    if int(refused_count):
        invalid_bodies = [b"text", bodies[0][:2000], encode_png(np.zeros((8, 8, 3), np.uint8))]
        oversized_body = bytes(MAX_MEGABYTES * 10**6 + 1)
        measure_requests(connection, [*invalid_bodies * 3, oversized_body], int(refused_count))


if __name__ == "__main__":
    main(*sys.argv[1:])
