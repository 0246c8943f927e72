import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ropml.inference.edit_search import SHAM, TOLERANCE, EditSpace, find_smallest_edit

SPACE = EditSpace(np.array([0.6, 0.3]), np.array([1.5, 3.0]), np.array([0.2, 0.5]))


def search_linear_model(margin, slopes, slope_estimates=None):
    """Return the edit found, and those tried. `slopes` are per standard deviation."""
    calls = []

    def compute_margin(factors):
        calls.append(factors)
        return margin + (np.array(factors) - 1) / SPACE.factor_steps @ slopes

    estimates = np.array(slopes if slope_estimates is None else slope_estimates)
    return find_smallest_edit(compute_margin, SPACE, estimates), calls


@given(st.floats(0.01, 1), st.floats(1, 4), st.floats(-0.7, 0.7), st.sampled_from([-1, 1]))
def test_find_smallest_edit_finds_a_linear_models_boundary(margin, width_slope, ratio, sign):
    slopes = [sign * width_slope, ratio * width_slope]
    (width_factor, curvature_factor), calls = search_linear_model(margin, slopes)
    distance = -sign * (width_factor - 1) / SPACE.factor_steps[0]
    assert curvature_factor == 1
    assert -1e-9 < distance - margin / width_slope < TOLERANCE + 1e-9
    assert len(calls) == len(set(calls)) <= 8


def test_find_smallest_edit_recovers_from_wrong_slope_estimates():
    factors, _ = search_linear_model(1, [-1, -2], slope_estimates=[-5, 3])
    assert factors == (1, pytest.approx(1.25, abs=0.03))  # half a standard deviation


def test_find_smallest_edit_combines_signs_only_if_neither_suffices():
    factors, _ = search_linear_model(5, [-1, -1])  # the limits are at 2.5 and 4
    assert factors == (1.5, pytest.approx(2.25, abs=0.06))


def test_find_smallest_edit_returns_none_after_trying_each_limit():
    factors, calls = search_linear_model(7, [-1, -1])
    assert factors is None
    assert set(calls) == {(w, c) for w in (0.6, 1, 1.5) for c in (0.3, 1, 3)}


def test_find_smallest_edit_returns_the_sham_if_it_changes_the_class():
    assert search_linear_model(-0.1, [1, 1]) == (SHAM, [SHAM])


def test_find_smallest_edit_brackets_a_convex_margin():
    def compute_margin(factors):
        return 1.2**8 - factors[0] ** 8

    width_factor, _ = find_smallest_edit(compute_margin, SPACE, np.zeros(2))
    assert 1.2 < width_factor <= 1.24
