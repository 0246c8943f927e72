"""Arrays that are read on demand, so that memory does not grow with the cohort."""

from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ropml.parallel import map_in_threads

MAX_RETAINED_BYTES = 128 * 2**20


class LazyArray:
    """A read-only array whose indexing calls `read`. `np.asarray` and pickling read all of it.

    Args:
        read: Returns the NumPy array for an index expression.
        length: The size of the first axis, which is at least 1.
    """

    def __init__(self, read: Callable[[Any], np.ndarray], length: int) -> None:
        first_row = read(0)
        self._read, self.shape, self.dtype = read, (length, *first_row.shape), first_row.dtype
        self.nbytes = prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        return self._read(key)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a NumPy array, since a remote worker cannot open the files."""
        return np.asarray, (self[:],)


Array: TypeAlias = np.ndarray | LazyArray


def open_array_file(path: Path) -> LazyArray:
    """Open a .npy file. Each read maps it anew, since mapped pages count as resident memory."""
    path = path.absolute()

    def read_values(key: Any) -> np.ndarray:
        return np.array(np.load(path, mmap_mode="r")[key])

    return LazyArray(read_values, len(np.load(path, mmap_mode="r")))


def open_rows(read_row: Callable[[int], np.ndarray], row_count: int) -> LazyArray:
    """Return an array that is indexed along its first axis only, and reads rows in threads.

    The first rows that are read stay in memory, up to MAX_RETAINED_BYTES.
    """
    retained_rows: dict[int, np.ndarray] = {}

    def get_row(index: int) -> np.ndarray:
        if index in retained_rows:
            return retained_rows[index]
        row = read_row(index)
        if len(retained_rows) * row.nbytes < MAX_RETAINED_BYTES:
            retained_rows[index] = row
        return row

    def read_rows(key: Any) -> np.ndarray:
        indices = np.arange(row_count)[key].tolist()
        if isinstance(indices, int):
            return get_row(indices).copy()
        return np.stack(map_in_threads(get_row, indices, "Reading"))

    return LazyArray(read_rows, row_count)
