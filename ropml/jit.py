"""Compilation of inner loops by Numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `njit(**options)` for a kernel that releases the GIL, and is cached on disk.

    Numba caches beside the source or, in a read-only installation, in the user's cache directory.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # neither directory is writable, so each process compiles
            return njit(nogil=True, **options)(function)

    return decorate
