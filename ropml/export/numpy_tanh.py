"""NumPy's float32 `tanh` as ONNX nodes.

It is one unit in the last place from the correctly rounded value for many inputs, which changes a
pixel in one vessel map of five. No ONNX operator has the same errors, so the graph tabulates them.
"""

from functools import cache

import numpy as np

from ropml.export.graph_builder import Tensor

# The table covers each float32 from one of these to its double. Errors outside that range mostly
# vanish when 1 is added to the result, or when that sum is quantized to 8 bits.
BINADE_STARTS = (0.125, 0.25, 0.5, 1.0, 2.0)
BINADE_SIZE = 2**23
DIGIT_WEIGHTS = 3 ** np.arange(5)  # a byte holds five errors, as digits in base 3
RELATIVE_STEP = 0.7 / BINADE_SIZE  # any float32 times (1 ± this) rounds to an adjacent one


def compute_tanh(values: Tensor) -> Tensor:
    """Return `np.tanh` of float32 `values`."""
    values = values.cast(np.float64)
    magnitudes = values.apply("Abs")
    first, *others = (magnitudes.clip(start, 2 * start) / start - 1 for start in BINADE_STARTS)
    indices = (sum(others, first) * BINADE_SIZE).cast(np.int64)
    table, digit_count = values.graph.to_tensor(_tabulate_errors()), len(DIGIT_WEIGHTS)
    weights = values.graph.to_tensor(DIGIT_WEIGHTS).take(indices.apply("Mod", digit_count))
    digits = (table.take(indices / digit_count).cast(np.int64) / weights).apply("Mod", 3)
    rounded = values.apply("Tanh").cast(np.float32).cast(np.float64)
    return (rounded * (1 + (digits - 1).cast(np.float64) * RELATIVE_STEP)).cast(np.float32)


@cache
def _tabulate_errors() -> np.ndarray:
    """Return the packed digits, each 1 plus an error's sign. The first and last errors are 0."""
    mantissas = 1 + np.arange(BINADE_SIZE, dtype=np.float32) / BINADE_SIZE
    signs = [
        np.sign(np.tanh(values) - np.tanh(values, dtype=float).astype(np.float32)).astype(np.int8)
        for values in (start * mantissas for start in BINADE_STARTS)
    ]
    signs[0][0] = 0  # smaller magnitudes have this index, and larger ones that of the padding
    padding = np.zeros(len(DIGIT_WEIGHTS) - len(signs) * BINADE_SIZE % len(DIGIT_WEIGHTS), np.int8)
    digits = (1 + np.concatenate([*signs, padding])).view(np.uint8)
    return digits.reshape(-1, len(DIGIT_WEIGHTS)) @ DIGIT_WEIGHTS.astype(np.uint8)
