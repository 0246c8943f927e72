import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ropml.segmentation.centrelines import (
    COVERAGE_ODDS_FACTOR,
    RIDGE_AREA,
    draw_dashes,
    trace_vessels,
)


def compute_line_distance(angle, shift, zoom=1):
    """Return each pixel's signed distance, in working pixels, from a line near the centre."""
    y, x = (np.indices((80 * zoom, 80 * zoom), np.float32) + 0.5) / zoom - 40
    return np.float32(x * np.sin(angle) - y * np.cos(angle) - shift)


@given(st.floats(0, np.pi), st.floats(0, 1), st.floats(0.6, 1.1), st.floats(0.75, 1))
def test_draw_dashes_preserves_connectivity_position_and_width(angle, shift, width, confidence):
    ridges = confidence * np.exp(-(compute_line_distance(angle, shift) ** 2) / 2)
    coverage = ridges * width / RIDGE_AREA
    # overestimated, like the network's
    coverage /= coverage + COVERAGE_ODDS_FACTOR * (1 - coverage)
    coverage, dashes = trace_vessels(coverage, ridges)
    assert coverage.max() < 0.5  # thresholding alone detects nothing
    small, large = np.zeros((80, 80), np.float32), np.zeros((400, 400), np.float32)
    draw_dashes(small, dashes, 1.0, 0, 0)
    draw_dashes(large, dashes, 5.0, 0, 0)
    assert cv2.connectedComponents((small > 0.5).view(np.uint8))[0] == 2
    interior = np.s_[50:-50, 50:-50]
    expected = np.clip(0.5 + 5 * (width / 2 - abs(compute_line_distance(angle, shift, 5))), 0, 1)[
        interior
    ]
    assert large[interior].sum() == pytest.approx(expected.sum(), rel=0.12)
    assert abs(large[interior] - expected).sum() < 0.25 * expected.sum()


def test_trace_vessels_drops_small_and_low_confidence_components():
    weak_ridge = 0.45 * np.exp(-(compute_line_distance(0, 20) ** 2) / 2)
    blob = cv2.circle(np.zeros_like(weak_ridge), (40, 60), 2, 1, -1)
    coverage, dashes = trace_vessels(weak_ridge + blob, weak_ridge + blob)
    assert not coverage.any() and not len(dashes)
