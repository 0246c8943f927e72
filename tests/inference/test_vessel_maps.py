from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest

from ropml.inference.measurement import Measurement, measure_features
from ropml.inference.user_masks import resample_mask
from ropml.inference.vessel_maps import DISC_COLUMNS, VesselMap
from ropml.segmentation import WORKING_SIZE, find_frame
from ropml.synthetic import draw_retina


@pytest.fixture(scope="module")
def retina():
    return draw_retina(0.5, 0.5, 0)


@pytest.mark.parametrize(("disc", "diameter"), [((10.5, 20.0), 60.0), (None, None)])
def test_from_row_restores_a_stored_row(disc, diameter):
    pixels = np.zeros((2, 2), np.uint8)
    table = pd.DataFrame([VesselMap(pixels, "blurred", disc, diameter).to_row()])
    (row,) = table.astype(dict.fromkeys(DISC_COLUMNS, float)).to_dict("records")
    restored = VesselMap.from_row(pixels, row)
    assert (restored.problem, restored.disc, restored.disc_diameter) == ("blurred", disc, diameter)


@pytest.mark.parametrize("angle", [0, 25])
def test_from_row_restores_the_frame_from_parquet(retina, angle, tmp_path):
    rotation = cv2.getRotationMatrix2D((320, 240), angle, 0.8)
    frame = find_frame(cv2.warpAffine(retina.photo, rotation, (640, 480)))
    assert bool(frame.oblique_edges) == bool(angle)
    pixels = np.zeros((2, 2), np.uint8)
    table = pd.DataFrame([VesselMap(pixels, frame=item).to_row() for item in (frame, None)])
    table.to_parquet(tmp_path / "rows.parquet")
    rows = pd.read_parquet(tmp_path / "rows.parquet").to_dict("records")
    assert [VesselMap.from_row(pixels, row).frame for row in rows] == [frame, None]


def test_find_frame_fits_the_frame_that_an_earlier_study_did_not_store(retina):
    stored_map = VesselMap.from_row(np.zeros((2, 2), np.uint8), {"problem": "", "disc_x": None})
    assert stored_map.find_frame(retina.photo) == find_frame(retina.photo)


def test_resample_mask_returns_a_measurable_map_in_the_working_frame(retina):
    vessel_map = resample_mask(retina.photo, retina.vessels)
    assert (vessel_map.pixels.shape, vessel_map.pixels.dtype) == ((WORKING_SIZE,) * 2, np.uint8)
    measurement = measure_features(vessel_map)
    assert not measurement.problem
    assert measurement.features["cti_mean"] > 1  # arc length over chord length
    assert "ddc_mean" not in measurement.features  # a mask shows no optic disc


def test_resample_mask_reports_an_unusable_mask_or_photograph(retina):
    for photo, mask, expected in [
        (retina.photo, None, "no mask"),
        (retina.photo, retina.vessels[1:], "mask of another size"),
        (np.zeros_like(retina.photo), retina.vessels, "no retina"),
    ]:
        vessel_map = resample_mask(photo, mask)
        assert not vessel_map.pixels.any()
        assert measure_features(vessel_map) == Measurement(expected)


@pytest.mark.parametrize(("photo_width", "mask_width"), [(6, 6), (9, 9), (None, 6), (None, 9)])
def test_measure_features_recovers_a_drawn_arc_with_or_without_its_photograph(
    photo_width, mask_width
):
    """With `photo_width` None, the photograph is a blank field."""
    rows, columns = np.indices((WORKING_SIZE, WORKING_SIZE)) - (WORKING_SIZE - 1) / 2
    offsets, radius = np.hypot(rows + 60, columns) - 150, 150
    is_arc = rows > -40
    mask = np.clip(mask_width / 2 + 0.5 - np.abs(offsets), 0, 1) * is_arc
    chords = np.sqrt(np.clip(1 - (2 * offsets / photo_width) ** 2, 0, 1)) if photo_width else 0
    transmission = np.exp(-0.4 * cv2.GaussianBlur(chords * is_arc * 1.0, (0, 0), 1))
    is_lit = np.hypot(rows, columns) < WORKING_SIZE / 2
    photo = ((transmission * is_lit)[..., None] * [210, 130, 60]).astype(np.uint8)
    features = measure_features(resample_mask(photo, mask.astype(np.float32))).features
    assert features["major_width"] == pytest.approx(mask_width, rel=0.2)
    assert features["major_tortuosity"] == pytest.approx(1 / radius, rel=0.2)
    assert "major_width_upper_left" not in features  # a mask shows no optic disc


def test_measure_features_gives_a_stored_map_the_same_values_with_its_photograph(retina):
    vessel_map = resample_mask(retina.photo, retina.vessels)
    stored_map = VesselMap.from_row(vessel_map.pixels, vessel_map.to_row())
    assert "major_width" not in measure_features(stored_map).features
    restored_map = stored_map.attach_photo(retina.photo, find_frame(retina.photo))
    assert measure_features(restored_map) == measure_features(vessel_map)


def test_measure_features_estimates_motion_again_for_a_replaced_photograph(retina):
    vessel_map = resample_mask(retina.photo, retina.vessels)
    assert vessel_map.mirror().mirror().motion_estimate.motion == vessel_map.motion_estimate.motion
    blurred_photo = cv2.blur(vessel_map.photo, (7, 1))
    expected = VesselMap(vessel_map.pixels, photo=blurred_photo, retina_mask=vessel_map.retina_mask)
    assert measure_features(replace(vessel_map, photo=blurred_photo)) == measure_features(expected)
