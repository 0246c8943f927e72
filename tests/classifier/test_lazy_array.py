import pickle

import numpy as np
import pytest

from ropml.classifier import lazy_array
from ropml.classifier.lazy_array import open_array_file, open_rows

VALUES = np.arange(60, dtype=np.uint8).reshape(10, 2, 3)


@pytest.mark.parametrize("key", [3, -1, slice(2, 99, 3), [7, 0, 7], np.arange(10) % 4 == 0])
def test_lazy_arrays_index_and_pickle_like_numpy(key, tmp_path):
    np.save(tmp_path / "values.npy", VALUES)
    for array in (open_rows(VALUES.__getitem__, 10), open_array_file(tmp_path / "values.npy")):
        assert (array.shape, array.dtype, array.nbytes) == (VALUES.shape, np.uint8, 60)
        np.testing.assert_array_equal(array[key], VALUES[key], strict=True)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(array)), VALUES, strict=True)


def test_open_rows_retains_rows_only_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(lazy_array, "MAX_RETAINED_BYTES", 4 * VALUES[0].nbytes)
    read_indices = []
    array = open_rows(lambda index: read_indices.append(index) or VALUES[index], 10)
    for index in [*range(10), *range(10)]:
        array[index]
    assert read_indices == [*range(10), *range(4, 10)]
