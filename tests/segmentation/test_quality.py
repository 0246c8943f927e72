import cv2
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import ropml
from ropml.commands.segment import command
from ropml.images import read_photo, write_png
from ropml.segmentation import WORKING_SIZE, find_frame
from ropml.segmentation.motion_blur import estimate_motion
from ropml.segmentation.quality import (
    MAX_MOTION_LENGTH,
    assess_quality,
    compute_glare_fraction,
    compute_quality_score,
    compute_shadow_fraction,
)
from ropml.synthetic import draw_retina

RETCAM_PATH = "hvdropdb/HVDROPDB-BV/RetCam_Vessels_images/16.png"
NEO_PATH = "hvdropdb/HVDROPDB-BV/Neo_Vessels_images/20.jpg"
RETINA_COLOUR = (200, 110, 60)


def replace_field(photo, pixels):
    """Take the field of view from `pixels`, and the surround from `photo`."""
    field_mask = photo.max(axis=2, keepdims=True) > 15
    return np.where(field_mask, np.rint(pixels).clip(0, 255), photo).astype(np.uint8)


def add_motion_blur(photo, length, angle, noise_std=0):
    kernel = np.zeros((41, 41), np.float32)
    kernel[20, 20 - length // 2 : 21 + length // 2] = 1
    kernel = ndimage.rotate(kernel, angle, reshape=False, order=1)
    noise = np.random.default_rng(0).normal(0, noise_std, photo.shape)
    return replace_field(photo, cv2.filter2D(photo, cv2.CV_32F, kernel / kernel.sum()) + noise)


def blend_circle(photo, level, radius):
    alpha = cv2.circle(np.zeros(photo.shape[:2], np.float32), (360, 240), radius, 1, -1)
    alpha = cv2.GaussianBlur(alpha, (0, 0), 15)[..., None]
    return replace_field(photo, photo * (1 - alpha) + level * alpha)


def rotate_photo(photo, angle):
    matrix = cv2.getRotationMatrix2D((320, 240), angle, 1)
    return cv2.warpAffine(photo, matrix, (640, 480), flags=cv2.INTER_CUBIC)


def estimate_photo_motion(photo):
    frame = find_frame(photo)
    return estimate_motion(frame.to_working(photo), frame.retina_mask)


@pytest.fixture(scope="module")
def retcam_photo(shared):
    return read_photo(shared / "data" / RETCAM_PATH)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(seed=st.integers(100, 10_000), length=st.integers(9, 35), angle=st.floats(0, 180))
def test_estimate_motion_separates_blurred_from_severe_disease(seed, length, angle):
    photo = draw_retina(1, 1, seed).photo
    blurred = add_motion_blur(photo, length, angle, noise_std=1.5)
    assert abs(estimate_photo_motion(photo)) < 2.5
    assert abs(estimate_photo_motion(blurred)) > MAX_MOTION_LENGTH


@pytest.mark.parametrize(("length", "angle"), [(7, 0), (7, 40), (9, 100), (9, 150)])
def test_estimate_motion_recovers_short_motion_under_noise(shared, length, angle):
    photo = read_photo(shared / "data/irop-examples/photos/plus.bmp")
    motion = estimate_photo_motion(add_motion_blur(photo, length, angle, noise_std=1.5))
    assert abs(motion) == pytest.approx(length, rel=0.3)
    # SciPy rotates anticlockwise, and y points down. Squaring removes the sign.
    error = np.angle((motion * np.exp(1j * np.radians(angle))) ** 2, deg=True) / 2
    assert abs(error) < 15


def test_estimate_motion_ignores_jpeg_blocks_in_a_smooth_photograph(shared):
    photo = read_photo(shared / "data/hvdropdb/HVDROPDB-OD/Retcam_OpticDisc_images/45.png")
    encoded = cv2.imencode(".jpg", photo[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 50])[1]
    decoded = cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)
    assert abs(estimate_photo_motion(decoded)) < MAX_MOTION_LENGTH


@pytest.mark.parametrize("colour", [(0, 0, 0), RETINA_COLOUR])
def test_estimate_motion_is_small_without_detail(colour):
    photo = np.full((WORKING_SIZE, WORKING_SIZE, 3), colour, np.uint8)
    assert abs(estimate_motion(photo, np.ones(photo.shape[:2], bool))) < MAX_MOTION_LENGTH


@pytest.mark.parametrize(
    ("majority_colour", "minority_colour", "expected_shadow", "expected_glare"),
    [
        (RETINA_COLOUR, (25, 14, 8), 0.3, 0),
        (RETINA_COLOUR, (100, 55, 30), 0, 0),
        ((50, 28, 15), (25, 14, 8), 0, 0),  # underexposed
        (RETINA_COLOUR, (230, 220, 210), 0, 0.3),
        (RETINA_COLOUR, (255, 255, 120), 0, 0.3),  # the green channel is clipped
        (RETINA_COLOUR, (255, 150, 80), 0, 0),  # only the red channel is clipped
        ((120, 120, 120), (210, 210, 210), 0, 0),  # greyscale
        ((120, 120, 120), (255, 255, 255), 0, 0.3),
    ],
)
def test_shadow_and_glare_fractions_match_known_areas(
    majority_colour, minority_colour, expected_shadow, expected_glare
):
    colours = np.array([majority_colour] * 70 + [minority_colour] * 30, np.uint8)
    assert compute_shadow_fraction(colours) == pytest.approx(expected_shadow)
    assert compute_glare_fraction(colours) == pytest.approx(expected_glare)


def test_compute_quality_score_halves_for_each_statistic_at_its_limit():
    assert compute_quality_score((0, 1, 3), (9, 8, 4)) == 1
    assert compute_quality_score((3, 1, 3), (9, 8, 4)) == 0.5
    assert compute_quality_score((3, 1, 3), (4, 8, 4)) == 0.25


DEGRADATIONS = {
    "blurred": lambda photo, x: replace_field(photo, cv2.GaussianBlur(photo, (0, 0), 4 * x)),
    "motion blur": lambda photo, x: add_motion_blur(photo, 1 + 2 * round(6 * x), 30),
    "heavy shadow": lambda photo, x: blend_circle(photo, 15, round(200 * x)),
    "glare": lambda photo, x: blend_circle(photo, 250, round(160 * x)),
    "too dark": lambda photo, x: replace_field(photo, photo * 0.1**x),
    "noisy": lambda photo, x: replace_field(
        photo, photo + np.random.default_rng(0).normal(0, 30 * x, photo.shape)
    ),
}


@pytest.mark.parametrize("problem", DEGRADATIONS)
def test_assess_quality_scores_stronger_degradation_lower(problem):
    retina = draw_retina(0.5, 0.5, seed=3)
    frame = find_frame(retina.photo)
    photos = [retina.photo, *(DEGRADATIONS[problem](retina.photo, x) for x in (0.3, 0.6, 1))]
    vessels = frame.to_working(retina.vessels)
    results = [assess_quality(frame.to_working(photo), frame, vessels) for photo in photos]
    scores = [result.score for result in results]
    assert (np.diff(scores) <= 0.01).all() and scores[0] > 0.8 and scores[-1] <= 0.5
    assert (results[0].problem, results[-1].problem) == (None, problem)


def test_segment_command_reports_each_degradation_and_writes_no_mask(retcam_photo, tmp_path):
    cases = [
        ("", retcam_photo),
        ("motion blur", add_motion_blur(retcam_photo, 25, 0)),
        ("motion blur", add_motion_blur(retcam_photo, 13, 55, noise_std=1.5)),
        ("blurred", replace_field(retcam_photo, cv2.GaussianBlur(retcam_photo, (0, 0), 4))),
        ("heavy shadow", blend_circle(retcam_photo, 15, radius=190)),
        ("", blend_circle(retcam_photo, 15, radius=70)),
        ("glare", blend_circle(retcam_photo, 250, radius=150)),
        ("", blend_circle(retcam_photo, 250, radius=50)),
    ]
    paths = [tmp_path / f"{index}.png" for index in range(len(cases))]
    for path, (_, photo) in zip(paths, cases, strict=True):
        write_png(path, photo)
    result = CliRunner().invoke(command, [*map(str, paths), "--out", str(tmp_path / "out")])
    assert result.exit_code == 0, result.output
    table = pd.read_csv(tmp_path / "out/segmentation.csv")
    assert table.problem.fillna("").tolist() == [problem for problem, _ in cases]
    assert table["mask"].isna().tolist() == [bool(problem) for problem, _ in cases]


@pytest.mark.parametrize("path", [RETCAM_PATH, "irop-examples/photos/plus.bmp"])
def test_segment_accepts_compression_slight_blur_mirroring_and_rotation(shared, path):
    photo = read_photo(shared / "data" / path)
    copies = [
        cv2.imdecode(cv2.imencode(".jpg", photo, [cv2.IMWRITE_JPEG_QUALITY, 50])[1], 1),
        cv2.GaussianBlur(photo, (0, 0), 1),
        cv2.flip(photo, 1),
        rotate_photo(photo, 7),
        rotate_photo(photo, 30),
        rotate_photo(photo, 90),
    ]
    assert [ropml.segment(copy).problem for copy in copies] == [None] * len(copies)


def test_segment_distinguishes_dilated_vessels_from_noisy_defocus(shared):
    photo = read_photo(shared / "data" / NEO_PATH)
    photo = cv2.resize(photo, (680, 680), interpolation=cv2.INTER_AREA)
    assert ropml.segment(ropml.edit_vessels(photo, 1.5, 2.5)).problem is None
    noise = np.random.default_rng(0).normal(0, 1.5, photo.shape)
    defocused = replace_field(photo, cv2.GaussianBlur(photo, (0, 0), 3) + noise)
    assert ropml.segment(defocused).problem == "blurred"


def test_segment_finds_a_borderline_disc_in_a_mirror_image(shared):
    photo = read_photo(shared / "data/hvdropdb/HVDROPDB-OD/Neo_OpticDisc_images/44.jpg")
    photo = cv2.resize(photo, (720, 720), interpolation=cv2.INTER_AREA)
    x, y = ropml.segment(photo).disc
    assert ropml.segment(cv2.flip(photo, 1)).disc == pytest.approx((719 - x, y), abs=5)
