import cv2
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import ropml
from ropml.commands import measure, segment
from ropml.images import read_photo
from ropml.inference.user_masks import resample_mask
from ropml.inference.vessel_maps import VesselMap
from ropml.measures import Unmeasurable
from ropml.segmentation import Frame, load_segmenter
from ropml.segmentation.posterior_pole import detect_posterior_pole
from ropml.synthetic import draw_retina

RETCAM_DIRECTORY = "data/hvdropdb/HVDROPDB-BV/RetCam_Vessels_images"
RETINA_MASK = Frame((640, 640), 0, 0, 640, 640, (0, 0, 640, 640), True).retina_mask


def draw_spokes(origin):
    """Draw 14 straight vessels that radiate from a complex `origin`."""
    vessels = np.zeros(RETINA_MASK.shape, np.float32)
    for end in origin + 1200 * np.exp(2j * np.pi * np.arange(14) / 14):
        points = [(round(point.real), round(point.imag)) for point in (origin, end)]
        cv2.line(vessels, *points, 1, 3)
    return vessels * RETINA_MASK


@given(angle=st.floats(0, 6.3), distance=st.floats(0, 220) | st.floats(420, 700))
def test_detect_posterior_pole_locates_a_missed_disc_by_its_vessels(angle, distance):
    vessels = draw_spokes(320 + 320j + distance * np.exp(1j * angle))
    assert detect_posterior_pole(vessels, RETINA_MASK, None) == (distance < 320)


@pytest.mark.parametrize(
    ("disc", "expected"), [((320, 320), True), ((50, 320), True), ((320, 20), False)]
)
def test_detect_posterior_pole_needs_the_disc_inside_the_rim(disc, expected):
    assert detect_posterior_pole(draw_spokes(complex(*disc)), RETINA_MASK, disc) == expected


def test_detect_posterior_pole_is_false_without_vessels():
    assert not detect_posterior_pole(np.zeros(RETINA_MASK.shape), RETINA_MASK, None)


def test_detect_posterior_pole_accepts_severe_disease_without_a_disc(shared):
    photos = [
        read_photo(shared / "data/irop-examples/photos/plus.bmp"),
        ropml.edit_vessels(draw_retina(0.9, 0.9, seed=1).photo, 1.8, 3),
    ]
    for result in load_segmenter().segment_batch(photos):
        assert detect_posterior_pole(result.vessels, result.frame.retina_mask, None)


def test_peripheral_view_is_segmented_and_edited_but_not_measured(shared, tmp_path):
    paths = [shared / RETCAM_DIRECTORY / name for name in ("16.png", "42.png")]
    for command, output_name in ((segment.command, "out"), (measure.command, "measures.csv")):
        arguments = [*map(str, paths), "--out", str(tmp_path / output_name)]
        result = CliRunner().invoke(command, arguments)
        assert result.exit_code == 0 and "too little posterior pole" in result.output
    segmented = pd.read_csv(tmp_path / "out/segmentation.csv")
    measured = pd.read_csv(tmp_path / "measures.csv")
    assert segmented.problem.isna().all() and segmented["mask"].notna().all()
    assert measured.problem.fillna("").tolist() == ["", "too little posterior pole"]
    assert measured.major_width.notna().tolist() == [True, False]
    for table in (segmented, measured):
        assert table.shows_posterior_pole.tolist() == [True, False]
        assert table.quality_score.between(0.5, 1).all()

    photo = read_photo(paths[1])
    with pytest.raises(Unmeasurable, match="posterior pole"):
        ropml.measure_photo(photo)
    assert (ropml.edit_vessels(photo, 1.3) != photo).any()
    working = load_segmenter().segment_in_working_frame(photo)
    for vessel_map in (
        VesselMap.from_segmentation(working, require_posterior_pole=False),
        resample_mask(photo, working.to_photo_frame(photo.shape).vessels),
    ):
        assert (vessel_map.problem, vessel_map.shows_posterior_pole) == ("", False)
