import cv2
import numpy as np
import pytest
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from ropml.segmentation import WORKING_SIZE, Frame, find_frame
from ropml.synthetic import draw_retina

RETINA_PHOTO = draw_retina(0.5, 0.5, seed=0).photo


def draw_field(shape, centre, diameter):
    y, x = np.ogrid[: shape[0], : shape[1]]
    inside = np.hypot(x - centre[0], y - centre[1]) <= diameter / 2
    return inside[..., None] * np.array([190, 110, 50], np.uint8)


@given(
    shape=st.sampled_from([(480, 640), (640, 480), (300, 300), (900, 1200)]),
    diameter_fraction=st.floats(0.6, 1.25),
    shift=st.tuples(st.floats(-0.03, 0.03), st.floats(-0.03, 0.03)),
)
def test_find_frame_fits_a_truncated_circle(shape, diameter_fraction, shift):
    centre, diameter = (0.5 + np.array(shift)) * shape[::-1], diameter_fraction * min(shape)
    frame = find_frame(draw_field(shape, centre, diameter))
    assert frame.is_round and frame.problem is None
    assert frame.width == frame.height == pytest.approx(diameter, rel=0.01)
    assert frame.point_to_photo((319.5, 319.5)) == pytest.approx(centre, abs=3 / frame.scale)


def test_find_frame_ignores_a_shadow_and_corner_text():
    clean = draw_field((480, 640), (320, 240), 620)
    marked = clean.copy()
    cv2.circle(marked, (40, 240), 130, (0, 0, 0), -1)
    cv2.putText(marked, "Doe", (570, 470), 0, 1, (255, 255, 255), 2)
    frame = find_frame(marked)
    assert frame.width == frame.height == pytest.approx(620, abs=2)
    assert frame.to_working(marked)[..., 2].max() < 100


@pytest.mark.parametrize("side", [400, 1500])
def test_frame_round_trip_preserves_mask_position_and_area(side):
    frame = find_frame(draw_field((side, side + 90), (side / 2 + 50, side / 2), side - 20))
    mask = np.zeros(frame.shape, bool)
    mask[250:271, 280:340] = True
    working = frame.to_working(mask)
    assert working.shape == (WORKING_SIZE, WORKING_SIZE)
    assert working.max() == pytest.approx(1) and working.max() <= 1
    assert working.sum() == pytest.approx(mask.sum() * frame.scale**2, rel=0.01)
    rows, columns = np.nonzero(frame.to_photo(working) > 0.5)
    assert (columns.mean(), rows.mean()) == pytest.approx((309.5, 260), abs=0.5)


def test_to_working_does_not_alias():
    frame = find_frame(draw_field((2000, 2000), (1000, 1000), 1990))
    stripes = np.indices(frame.shape)[1] % 2 == 0
    assert frame.to_working(stripes)[frame.retina_mask] == pytest.approx(0.5, abs=0.17)


@pytest.mark.parametrize(
    "photo", [draw_field((480, 640), (0, 0), 0), draw_field((4, 4), (2, 2), 4)]
)
def test_find_frame_returns_none_for_a_black_or_tiny_image(photo):
    assert find_frame(photo) is None


def test_to_working_rejects_an_array_of_another_size():
    with pytest.raises(ValueError, match="array: expected size"):
        find_frame(draw_field((480, 640), (320, 240), 600)).to_working(np.zeros((640, 480)))


@given(
    aspect_ratio=st.floats(0.55, 1.8),
    diameter=st.sampled_from([440, 620]),
    surround=st.sampled_from([0, 128, 255]),
)
def test_find_frame_fits_a_resized_field_on_any_surround(aspect_ratio, diameter, surround):
    photo = draw_field((480, 640), (319.5, 239.5), diameter)
    photo[~photo.any(axis=2)] = surround
    width = round(640 * aspect_ratio)
    photo = np.pad(
        cv2.resize(photo, (width, 480)), ((20, 20), (60, 60), (0, 0)), constant_values=surround
    )
    frame = find_frame(photo)
    assert frame.problem is None
    tolerance = 0.06 if abs(np.log(aspect_ratio)) < 0.08 else 0.015  # may be fitted as a circle
    expected_size = diameter * width / 640, diameter
    assert (frame.width, frame.height) == pytest.approx(expected_size, rel=tolerance)
    expected_centre = width / 2 + 59.5, 259.5
    centre = frame.point_to_photo((319.5, 319.5))
    assert centre == pytest.approx(expected_centre, abs=tolerance * diameter / 2)


@pytest.mark.parametrize("size", [(512, 512), (500, 900), (1400, 700)])
def test_frame_restores_the_aspect_ratio_and_maps_back(size):
    frame = find_frame(cv2.resize(draw_field((640, 640), (319.5, 319.5), 640)[80:560], size))
    mask = cv2.resize(draw_field((480, 640), (450, 150), 80)[..., 0], size) > 95
    working = frame.to_working(mask)
    box = cv2.boundingRect((working > 0.5).view(np.uint8))
    assert box == pytest.approx((410, 190, 81, 81), abs=2)
    assert ((frame.to_photo(working) > 0.5) != mask).sum() < 0.01 * mask.sum()
    expected_centre = np.argwhere(mask).mean(axis=0)[::-1]
    points = np.argwhere(working > 0.5)[:, ::-1]
    assert frame.points_to_photo(points).mean(axis=0) == pytest.approx(expected_centre, abs=0.3)


def test_widths_to_photo_scales_across_the_vessel():
    frame = Frame((640, 1280), 0, 0, 1280, 640, (0, 0, 1280, 640), True)
    assert frame.widths_to_photo(np.array([3, 3]), np.eye(2)) == pytest.approx([3, 6])


@settings(max_examples=60)
@given(
    angle=st.integers(-180, 180),
    expand=st.booleans(),
    surround=st.sampled_from([0, 255]),
    zoom=st.sampled_from([1, 2]),
)
def test_find_frame_fits_a_rotated_truncated_field(angle, expand, surround, zoom):
    # As on a RetCam, the field is off centre, so the image truncates it on three sides.
    field = draw_field((480 * zoom, 640 * zoom), (342 * zoom, 244 * zoom), 624 * zoom)
    rotated = Image.fromarray(field).rotate(
        angle, Image.Resampling.BILINEAR, expand, fillcolor=(surround,) * 3
    )
    frame = find_frame(photo := np.asarray(rotated))
    assert frame.problem is None
    assert frame.width == frame.height == pytest.approx(624 * zoom, rel=0.015)
    is_field = frame.to_working(np.abs(photo[..., 0].astype(int) - 190) < 20)
    assert is_field[frame.retina_mask].mean() > 0.995


@pytest.mark.parametrize("angle", [0, 10, 45])
def test_find_frame_scales_a_rectangular_field_by_its_longer_side(angle):
    image = Image.fromarray(RETINA_PHOTO[90:390, 120:520])
    frame = find_frame(np.asarray(image.rotate(angle, Image.Resampling.BILINEAR, expand=True)))
    assert frame.is_rectangular
    assert frame.width == frame.height == pytest.approx(400, rel=0.015)


def test_find_frame_does_not_fit_an_ellipse_to_a_soft_shadow():
    y, x = np.ogrid[:480, :640]
    illumination = np.clip((310 - np.hypot(x - 440, y - 240)) / 60, 0, 1)[..., None]
    frame = find_frame((draw_field((480, 640), (320, 240), 620) * illumination).astype(np.uint8))
    assert frame.problem is None
    assert frame.width == frame.height == pytest.approx(620, rel=0.02)


def test_find_frame_fits_a_field_on_a_noisy_surround():
    noise = np.random.default_rng(0).integers(0, 30, (480, 640, 3), np.uint8)
    frame = find_frame(draw_field((480, 640), (320, 240), 460) + noise)
    assert frame.problem is None
    assert frame.width == frame.height == pytest.approx(460, rel=0.01)


@given(distance=st.floats(0.35, 1.1), angle=st.floats(0, 6.3), field_count=st.integers(2, 4))
def test_find_frame_rejects_overlapping_and_separate_fields(distance, angle, field_count):
    angles = angle + 2.1 * np.arange(field_count - 1)
    centres = 320 + 190 * distance * np.r_[[[0, 0]], np.c_[np.cos(angles), np.sin(angles)]]
    photo = np.max([draw_field((640, 640), centre, 190) for centre in centres], axis=0)
    assert find_frame(photo).problem == "multiple fields"


def test_find_frame_rejects_two_elliptical_fields():
    photo = np.hstack([draw_field((480, 640), (320, 240), 600)] * 2)
    assert find_frame(cv2.resize(photo, (640, 400))).problem == "multiple fields"


@pytest.mark.parametrize("exposure", [0, 0.15, 0.6])
def test_find_frame_rejects_a_small_circle_in_a_scene(exposure):
    photo = (cv2.resize(skimage.data.astronaut(), (640, 480)) * exposure).astype(np.uint8)
    cv2.circle(photo, (350, 220), 84, (0, 0, 0), -1)
    frame = find_frame(photo | draw_field((480, 640), (350, 220), 150))
    assert (frame.problem, frame.width) == ("small field", pytest.approx(150, abs=10))


@given(left=st.integers(0, 340), top=st.integers(0, 180), side=st.integers(120, 300))
def test_find_frame_rejects_a_crop_with_or_without_part_of_the_rim(left, top, side):
    crop = RETINA_PHOTO[top : top + side, left : left + side]
    assert find_frame(crop).problem in ("cropped field", "irregular field")


def test_find_frame_rejects_an_irregular_region():
    photo = np.zeros((480, 640, 3), np.uint8)
    cv2.fillPoly(photo, [np.array([(20, 460), (620, 460), (320, 20)])], (190, 110, 50))
    assert find_frame(photo).problem == "irregular field"
