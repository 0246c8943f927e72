import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ropml.inference.measurement import measure_major_features
from ropml.inference.vessel_maps import VesselMap
from ropml.measures import Unmeasurable
from ropml.measures.features import find_segments
from ropml.measures.major_vessels import MAJOR_MEASURES, QUADRANTS, measure_major_vessels
from ropml.segmentation.degradations import build_motion_kernel

MEASURES = list(MAJOR_MEASURES)


def measure_drawing(photo, retina_mask, coverage, *arguments, **options):
    segments = find_segments(coverage)
    return pd.Series(measure_major_vessels(photo, retina_mask, segments, *arguments, **options))


@pytest.fixture(scope="module")
def draw_inputs(drawn_fundus):
    def draw_inputs(amplitudes, widths, **options):
        curves = drawn_fundus.make_radial_curves(amplitudes)
        photo, retina_mask = drawn_fundus.draw_fundus(curves, widths, **options)
        return photo, retina_mask, drawn_fundus.draw_vessel_map(curves, widths)

    return draw_inputs


@pytest.fixture(scope="module")
def measure_arrays(drawn_fundus):
    def measure_arrays(arrays, disc=drawn_fundus.DISC, **options):
        return measure_drawing(*arrays, disc, drawn_fundus.DISC_DIAMETER, **options)

    return measure_arrays


@settings(max_examples=6, deadline=None)
@given(
    width=st.floats(3.5, 12),
    amplitude=st.floats(2, 12),
    blur_sigma=st.floats(0.6, 2),
    attenuation=st.floats(0.03, 0.08),
)
def test_measures_match_the_formulas_at_any_blur_and_contrast(
    drawn_fundus, draw_inputs, measure_arrays, width, amplitude, blur_sigma, attenuation
):
    widths = [width, 0.6 * width] * 4
    result = measure_arrays(
        draw_inputs([amplitude] * 8, widths, blur_sigma=blur_sigma, attenuation=attenuation)
    )
    expected = np.array([width, drawn_fundus.compute_mean_curvature(amplitude)])
    np.testing.assert_allclose(result[MEASURES], expected, rtol=0.08)
    diameter = drawn_fundus.DISC_DIAMETER
    np.testing.assert_allclose(
        result[["major_width_dd", "major_tortuosity_dd"]],
        expected * [1 / diameter, diameter],
        rtol=0.08,
    )


def test_width_comes_from_the_photograph(draw_inputs, measure_arrays):
    photo, retina_mask, _ = draw_inputs([4] * 8, [8] + [4] * 7)
    *_, uniform_map = draw_inputs([4] * 8, 4)
    result = measure_arrays((photo, retina_mask, uniform_map))
    assert result["major_width"] == pytest.approx(8, rel=0.08)


def test_measures_do_not_depend_on_the_thin_vessels_found(
    drawn_fundus, draw_inputs, measure_arrays
):
    amplitudes, widths = [3, 10, 10, 10] * 4, [6, 2, 2, 2] * 4
    photo, retina_mask, complete_map = draw_inputs(amplitudes, widths)
    major_map = drawn_fundus.draw_vessel_map(drawn_fundus.make_radial_curves(amplitudes)[::4], 6)
    complete, major_only = (
        measure_arrays((photo, retina_mask, vessel_map))[MEASURES]
        for vessel_map in (complete_map, major_map)
    )
    np.testing.assert_allclose(complete, major_only, rtol=0.03)


def test_widest_and_most_tortuous_vessels_weigh_most(drawn_fundus, draw_inputs, measure_arrays):
    assert measure_arrays(draw_inputs([4] * 4, [8, 5, 5, 5]))["major_width"] > 7
    amplitudes = [12, 2, 2, 2]
    mean_curvature = np.mean([drawn_fundus.compute_mean_curvature(a) for a in amplitudes])
    assert measure_arrays(draw_inputs(amplitudes, 5))["major_tortuosity"] > 1.1 * mean_curvature


@pytest.mark.parametrize("rotation_count", range(4))
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_quadrants_are_in_image_coordinates(
    drawn_fundus, draw_inputs, measure_arrays, rotation_count, is_mirrored
):
    def transform_array(array):
        return np.rot90(array[:, ::-1] if is_mirrored else array, rotation_count).copy()

    amplitudes, widths = np.array([2, 4, 6, 9]), np.array([7, 5, 6, 4.5])
    arrays = [transform_array(array) for array in draw_inputs(amplitudes, widths)]
    result = measure_arrays(arrays, disc=(319.5, 319.5))
    vessel_indices = transform_array(np.array([[2, 3], [1, 0]])).ravel()  # in reading order
    names = ["upper_left", "upper_right", "lower_left", "lower_right"]
    for name, index in zip(names, vessel_indices, strict=True):
        curvature = drawn_fundus.compute_mean_curvature(amplitudes[index])
        assert result[f"major_width_{name}"] == pytest.approx(widths[index], rel=0.05)
        assert result[f"major_tortuosity_{name}"] == pytest.approx(curvature, rel=0.1)


def test_quadrant_without_vessels_is_nan(draw_inputs, measure_arrays):
    result = measure_arrays(draw_inputs([4, 4], 5))
    is_defined = {name: result.filter(like=name).notna().tolist() for name in QUADRANTS}
    assert is_defined["upper_left"] == is_defined["lower_right"] == [True] * 4
    assert is_defined["upper_right"] == is_defined["lower_left"] == [False] * 4


def test_only_the_overall_measures_are_defined_without_a_disc(draw_inputs):
    result = measure_drawing(*draw_inputs([4] * 4, 5))
    assert list(result.dropna().index) == MEASURES
    assert result["major_width"] == pytest.approx(5, rel=0.05)


def test_vessels_outside_the_posterior_pole_are_unmeasurable(draw_inputs):
    with pytest.raises(Unmeasurable, match="no major vessel"):
        measure_drawing(*draw_inputs([4] * 4, 5), (10, 10), 24)


def test_vessels_absent_from_the_photograph_are_unmeasurable(draw_inputs, measure_arrays):
    with pytest.raises(Unmeasurable, match="no major vessel"):
        measure_arrays(draw_inputs([4] * 4, 5, attenuation=-0.03))


def test_empty_artery_mask_gives_nan(draw_inputs, measure_arrays):
    arrays = draw_inputs([4] * 4, 5)
    veins = arrays[2] > 0.5
    result = measure_arrays(arrays, artery_vein_masks=(np.zeros_like(veins), veins))
    assert result.filter(like="arterial").isna().all()
    assert result["venous_width"] == pytest.approx(5, rel=0.05)


@pytest.mark.parametrize("angle", [0.4, 2.0])
def test_width_allows_for_motion_blur_along_one_direction(draw_inputs, measure_arrays, angle):
    photo, *masks = draw_inputs([4] * 8, 4.5)
    arrays = (cv2.filter2D(photo, -1, build_motion_kernel(5, angle)), *masks)
    assert measure_arrays(arrays)["major_width"] != pytest.approx(4.5, rel=0.1)
    corrected = measure_arrays(arrays, motion=5 * np.exp(1j * angle))
    assert corrected["major_width"] == pytest.approx(4.5, rel=0.05)


def test_the_rim_of_a_missed_disc_is_not_measured_as_a_vessel(drawn_fundus):
    angles = np.linspace(1, 5, 600)
    rim = complex(*drawn_fundus.DISC) + drawn_fundus.DISC_DIAMETER / 2 * np.exp(1j * angles)
    curves = [curve[len(curve) // 8 :] for curve in drawn_fundus.make_radial_curves([4] * 8)]
    curves, widths = [*curves, rim], [4] * 8 + [10]
    photo, retina_mask = drawn_fundus.draw_fundus(curves, widths)
    coverage = drawn_fundus.draw_vessel_map(curves, widths)
    assert measure_drawing(photo, retina_mask, coverage)["major_width"] > 6
    vessel_map = VesselMap(np.uint8(255 * coverage), photo=photo, retina_mask=retina_mask)
    assert measure_major_features(vessel_map)["major_width"] == pytest.approx(4, rel=0.15)
