"""Resized photographs, and images that are not one field, through the user's entry points."""

import cv2
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import ropml
from ropml.commands.segment import command
from ropml.images import write_png
from ropml.inference.measurement import measure_features
from ropml.inference.user_masks import resample_mask
from ropml.inference.vessel_maps import VesselMap
from ropml.segmentation import Frame, WorkingSegmentation, load_segmenter
from ropml.segmentation.scores import compute_dice
from ropml.synthetic import draw_retina


@pytest.fixture(scope="module")
def retina():
    return draw_retina(0.6, 0.5, seed=7)


@pytest.fixture(scope="module")
def invalid_photos(retina):
    x, y = np.rint(retina.disc).astype(int)
    crop = retina.photo[y - 90 : y + 90, x - 90 : x + 90]
    return [
        ("multiple fields", np.hstack([retina.photo, retina.photo[::-1]])),
        ("small field", np.pad(retina.photo[::3, ::3], ((220, 220), (300, 300), (0, 0)))),
        ("cropped field", crop),
        ("cropped field", np.pad(crop, ((40, 40), (40, 40), (0, 0)))),
        ("cropped field", np.pad(crop, ((20, 20), (60, 60), (0, 0)), constant_values=255)),
    ]


@pytest.mark.parametrize("size", [(512, 512), (1280, 640)])
def test_segment_returns_a_resized_photograph_in_its_own_pixels(retina, size):
    segmentation = ropml.segment(cv2.resize(retina.photo, size, interpolation=cv2.INTER_CUBIC))
    scale = np.divide(size, (640, 480))
    assert segmentation.problem is None
    assert compute_dice(segmentation.vessels > 0.5, cv2.resize(retina.vessels, size) > 0.5) > 0.8
    assert segmentation.disc == pytest.approx(scale * retina.disc, abs=5 * scale.max())
    expected_diameter = retina.disc_diameter * np.sqrt(scale.prod())
    assert segmentation.disc_diameter == pytest.approx(expected_diameter, rel=0.15)


def test_to_photo_frame_draws_dashes_along_a_stretched_line():
    frame = Frame((1280, 3840), 0, 0, 3840, 1280, (0, 0, 3840, 1280), True)
    steps = np.arange(100.0, 200)
    dashes = np.c_[steps, steps, np.tile([0.5**0.5, 0.5**0.5, 1], (100, 1))]
    blank = np.zeros((640, 640), np.float32)
    working = WorkingSegmentation(blank, blank, None, None, None, frame, blank, dashes)
    vessels = working.to_photo_frame(frame.shape).vessels
    rows, columns = np.nonzero(vessels > 0.5)
    assert np.abs((columns + 0.5) / 6 - (rows + 0.5) / 2).max() < 1
    assert cv2.connectedComponents((vessels > 0.5).view(np.uint8))[0] == 2
    assert vessels.sum() == pytest.approx(100 * 2**0.5 * 6 * 2, rel=0.05)


def test_features_are_invariant_to_the_aspect_ratio(retina):
    segmentations = load_segmenter().segment_batch(
        [retina.photo, cv2.resize(retina.photo, (640, 640), interpolation=cv2.INTER_CUBIC)]
    )
    expected, actual = (
        measure_features(VesselMap.from_segmentation(item)).features for item in segmentations
    )
    for name in ("apd_mean", "curvature_mean"):
        assert actual[name] == pytest.approx(expected[name], rel=0.05)


def test_segment_and_resample_mask_name_the_same_problem(invalid_photos):
    for expected, photo in invalid_photos:
        assert ropml.segment(photo).problem == expected
        assert resample_mask(photo, photo[..., 0] > 0).problem == expected


def test_segment_command_names_the_problem_and_writes_no_mask(invalid_photos, tmp_path):
    for index, (_, photo) in enumerate(invalid_photos):
        write_png(tmp_path / f"photos/{index}.png", photo)
    result = CliRunner().invoke(command, [str(tmp_path / "photos"), "--out", str(tmp_path / "out")])
    assert result.exit_code == 0
    table = pd.read_csv(tmp_path / "out/segmentation.csv")
    assert table.problem.tolist() == [problem for problem, _ in invalid_photos]
    assert not list(tmp_path.glob("out/masks/*"))
