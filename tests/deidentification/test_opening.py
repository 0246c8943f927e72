import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.ndimage import distance_transform_edt, gaussian_filter

from ropml.deidentification.opening import open_with_disc


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(1, 90), st.integers(1, 90), st.integers(0, 12), st.floats(0, 1), st.integers(0))
def test_open_with_disc_equals_distance_transforms(height, width, sigma, fraction, seed):
    noise = gaussian_filter(np.random.default_rng(seed).random((height, width)), sigma)
    mask = noise > np.quantile(noise, fraction)
    assume(mask.any())
    depth = distance_transform_edt(mask)
    radius = min(depth.max(), min(height, width) / 2) / 2
    expected = distance_transform_edt(depth <= radius) <= radius + 1
    assert np.array_equal(open_with_disc(mask), expected)
