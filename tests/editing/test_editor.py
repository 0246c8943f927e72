"""The editor on vessels drawn from formulas, and measured without the segmenter or the tracer."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

from ropml import InputError
from ropml.editing import TracedVessel, VesselEditor

SHAPE = (160, 400)
BLUR_SIGMA = 1.0
DENSITY = np.array([0.1, 0.3, 0.15])
COLUMNS = slice(80, 320)
THIN_LINE = np.arange(20, 380) + 145j


def create_wave(amplitude, wavelength=60):
    x = np.linspace(20, 380, 4000)
    points = x + 1j * (70 + amplitude * np.sin(2 * np.pi * x / wavelength))
    arc = np.r_[0, np.abs(np.diff(points)).cumsum()]
    return np.interp(np.arange(arc[-1]), arc, points)


def draw_photo(vessels, noise=0.0):
    pixels = np.argwhere(np.ones(SHAPE))[:, ::-1]
    coverage = np.zeros(SHAPE)
    for vessel in vessels:
        indices = np.arange(len(vessel.points))
        points = np.interp(np.arange(0, indices[-1], 0.2), indices, vessel.points)
        distances = KDTree(np.c_[points.real, points.imag]).query(pixels, distance_upper_bound=9)[0]
        coverage = np.maximum(
            coverage, (vessel.width / 2 + 0.5 - distances).clip(0, 1).reshape(SHAPE)
        )
    blurred = cv2.GaussianBlur(coverage, (0, 0), BLUR_SIGMA)
    levels = 220 * np.exp(-blurred[..., None] * DENSITY)
    return np.uint8(np.rint(levels + np.random.default_rng(0).normal(0, noise, levels.shape)))


def create_editor(vessels, disc_mask=None, noise=0.0):
    """A thin vessel is added, since the editor estimates the blur from the thinnest ones."""
    vessels = [*vessels, TracedVessel(THIN_LINE, 1.0)]
    photo = draw_photo(vessels, noise)
    disc_mask = np.zeros(SHAPE, bool) if disc_mask is None else disc_mask
    return photo, VesselEditor(photo, vessels, np.ones(SHAPE, bool), disc_mask, spacing=1.0)


def measure_vessel(photo):
    """Return the mean width (area over length) and the mean curvature of the upper vessel."""
    coverage = -np.log(photo[:130, COLUMNS, 1] / 220) / DENSITY[1]
    centroids = (coverage * np.arange(130)[:, None]).sum(0) / coverage.sum(0)
    rows = gaussian_filter1d(centroids, 3)  # or rounding to 8 bits would count as curvature
    steps = np.diff(np.arange(len(rows)) + 1j * rows)[5:-5:3]
    length = 3 * np.abs(steps).sum()
    width = coverage[:, 5 : 5 + 3 * len(steps)].sum() / length
    return np.array([width, np.abs(np.diff(np.angle(steps))).sum() / length])


@pytest.fixture(autouse=True)
def disable_vein_bias(monkeypatch, request):
    if "veins" not in request.node.name:
        monkeypatch.setattr("ropml.editing.editor.VEIN_BIAS", 0.0)


@pytest.mark.parametrize("width", [2.5, 5.0])
@pytest.mark.parametrize("factors", [(1, 1), (0.7, 1), (1.5, 1), (1, 0.5), (1, 2), (1.3, 1.5)])
def test_edit_scales_each_sign_by_its_own_factor(width, factors):
    photo, editor = create_editor([TracedVessel(create_wave(3), width)])
    ratios = measure_vessel(editor.edit(*factors, seed=0)) / measure_vessel(photo)
    assert ratios[0] == pytest.approx(factors[0], rel=0.04)
    assert ratios[1] == pytest.approx(factors[1], rel=0.08)


def test_edit_matches_a_vessel_that_was_drawn_wider(monkeypatch):
    monkeypatch.setattr("ropml.editing.centrelines.JITTER_AMPLITUDE", 0.0)
    photo, editor = create_editor([TracedVessel(create_wave(3), 3.0)])
    expected = draw_photo([TracedVessel(create_wave(3), 4.5)])
    edited_error, original_error = (
        np.linalg.norm((image - expected.astype(float))[:130, COLUMNS])
        for image in (editor.edit(1.5, 1, seed=0), photo)
    )
    assert edited_error < 0.25 * original_error


def test_edit_does_not_brighten_the_halo_of_a_sharpened_photograph():
    vessels = [TracedVessel(create_wave(3), 3.0), TracedVessel(THIN_LINE, 1.0)]
    blurred = draw_photo(vessels)
    photo = cv2.addWeighted(blurred, 2, cv2.GaussianBlur(blurred, (0, 0), 1.5), -1, 0)
    editor = VesselEditor(photo, vessels, np.ones(SHAPE, bool), np.zeros(SHAPE, bool), spacing=1.0)
    original_halo, edited_halo = (
        image[:130, COLUMNS, 1].max() - 220.0 for image in (photo, editor.edit(1.4, 1, 0))
    )
    assert 0 < edited_halo <= original_halo + 1  # one grey level, for rounding


def test_edit_keeps_a_branch_joined_to_its_parent():
    parent = create_wave(4)
    branch = parent[np.abs(parent.real - 195).argmin()] - 1j * np.arange(3, 55)
    _, editor = create_editor([TracedVessel(parent, 5.0), TracedVessel(branch, 3.0)])
    for curvature_factor in (0.3, 3):
        is_vessel = editor.edit(1, curvature_factor, seed=0)[:130, :, 1] < 200
        assert cv2.connectedComponents(is_vessel.view(np.uint8))[0] == 2  # with the background


def test_edit_widens_veins_most():
    lines = [np.arange(20, 380) + 1j * row for row in (30, 100)]
    photo, editor = create_editor([TracedVessel(lines[0], 5.0), TracedVessel(lines[1], 2.0)])
    before, after = (
        -np.log(image[:130, COLUMNS, 1] / 220).reshape(2, -1).sum(axis=1)
        for image in (photo, editor.edit(1.5, 1, seed=0))
    )
    assert after[0] / before[0] > 1.55 > after[1] / before[1]


@settings(max_examples=8)
@given(st.floats(0.5, 2), st.floats(0.25, 4), st.integers(0, 99))
def test_edit_is_seeded_and_leaves_the_disc_and_the_background(
    width_factor, curvature_factor, seed
):
    disc_mask = cv2.circle(np.zeros(SHAPE, np.uint8), (200, 70), 20, 1, -1).view(bool)
    photo, editor = create_editor([TracedVessel(create_wave(3), 4.0)], disc_mask, noise=2)
    edited = editor.edit(width_factor, curvature_factor, seed)
    is_changed = (edited != photo).any(axis=2)
    assert is_changed.any()
    assert not is_changed[disc_mask].any() and not is_changed[:35].any()
    assert np.array_equal(edited, editor.edit(width_factor, curvature_factor, seed))


@pytest.mark.parametrize("factors", [(0, 1), (np.nan, 1), (1, 5)])
def test_edit_rejects_a_factor_outside_its_range(factors):
    with pytest.raises(InputError, match="_factor must be from"):
        create_editor([])[1].edit(*factors, seed=0)


def create_editor_with_map(mark_radius=0):
    vessels = [TracedVessel(create_wave(3), 4.0), TracedVessel(THIN_LINE, 1.0)]
    photo = draw_photo(vessels, noise=2)
    coverage = (-np.log(draw_photo(vessels)[..., 1] / 220) / DENSITY[1]).clip(0, 1)
    vessel_map = np.uint8(np.rint(255 * coverage))
    if mark_radius:
        cv2.circle(photo, (200, 110), mark_radius, (0, 0, 0), -1)
        cv2.circle(vessel_map, (200, 110), mark_radius, 255, -1)
    masks = np.ones(SHAPE, bool), np.zeros(SHAPE, bool)
    return photo, vessel_map, VesselEditor(photo, vessels, *masks, 1.0, vessel_map)


@pytest.mark.parametrize("factors", [(0.7, 1), (1.5, 1), (1, 2)])
def test_edit_map_scales_each_sign_by_its_own_factor(factors):
    _, vessel_map, editor = create_editor_with_map()
    before, after = (
        measure_vessel(220 * np.exp(-pixels[..., None] / 255 * DENSITY))
        for pixels in (vessel_map.astype(float), editor.edit_map(*factors, seed=0).astype(float))
    )
    assert after / before == pytest.approx(factors, rel=0.08)


def test_compute_edited_vessels_follows_the_rendered_vessel():
    _, _, editor = create_editor_with_map()
    vessel = editor.compute_edited_vessels(1.5, 3, seed=0)[0]
    rows, columns = np.rint([vessel.points.imag, vessel.points.real]).astype(int)[:, 10:-10]
    assert editor.edit_map(1.5, 3, seed=0)[rows, columns].min() > 200
    assert vessel.width == pytest.approx(6, rel=0.02)


def test_erase_removes_vessels_and_keeps_noise_and_a_solid_mark():
    photo, vessel_map, editor = create_editor_with_map(mark_radius=14)
    erased, under_vessel = editor.erase(), vessel_map[:90] > 128
    assert erased[:90][under_vessel].mean() == pytest.approx(220, abs=0.5)
    assert erased[:90][under_vessel].std() == pytest.approx(2, rel=0.25)
    assert np.array_equal(erased[95:125], photo[95:125])
    assert not editor.erase_map()[:90].any()
    assert np.array_equal(editor.erase_map()[95:125], vessel_map[95:125])
