"""Start-up of a ropml process: environment variables and library imports."""

import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

OFFLINE_VARIABLES = {
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK": "true",
    "ORT_DISABLE_TELEMETRY": "1",
}
DEFAULT_VARIABLES = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",  # the default of 7 takes 4 minutes to time out
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # two lines for every trial
    "MPLBACKEND": "agg",
    # Idle BLAS threads spin for 2**16 cycles. The default occupies a core for 30 ms after a call.
    "OPENBLAS_THREAD_TIMEOUT": "16",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}
MMAP_THRESHOLD = 31 * 2**20  # bytes; glibc adapts its threshold only below 32 MiB


def prepare_environment() -> None:
    """Set the variables that libraries read on import. Call this before importing them."""
    os.environ.update(OFFLINE_VARIABLES)
    for name, value in DEFAULT_VARIABLES.items():
        os.environ.setdefault(name, value)
    if not sys.stderr.isatty():  # a log keeps every redraw of a progress bar
        os.environ.setdefault("TQDM_MININTERVAL", "15")
    raise_mmap_threshold()


def raise_mmap_threshold() -> None:
    """Allocate and free one large block, after which glibc's malloc reuses smaller ones.

    Otherwise it returns each image's arrays to the kernel, and page faults take up to a sixth of
    a photograph's time. The block is never written, so it uses no physical memory.
    """
    bytes(MMAP_THRESHOLD)


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector, which takes a quarter of large libraries' import time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def suppress_output(descriptor: int) -> Iterator[None]:
    """Discard writes to file `descriptor` (1 or 2), including native code's and subprocesses'."""
    stream = sys.stdout if descriptor == 1 else sys.stderr
    stream.flush()
    original_descriptor = os.dup(descriptor)
    try:
        with Path(os.devnull).open("w") as null_device:
            os.dup2(null_device.fileno(), descriptor)
            yield
    finally:
        stream.flush()
        os.dup2(original_descriptor, descriptor)
        os.close(original_descriptor)


@cache
def import_keras() -> None:
    """Import Keras without TensorFlow's native start-up log, which ignores the log level."""
    with suppress_output(2), pause_garbage_collection():
        import keras  # noqa: F401
    # TensorFlow also misreports several small consecutive graphs as retracing.
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
