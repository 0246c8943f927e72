"""Explaining a classifier with a known rule: the vessel area in the map's upper left quadrant."""

import base64
import re
from dataclasses import replace
from io import BytesIO
from types import SimpleNamespace

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import softmax

from ropml.classifier.inputs import InputSpec
from ropml.inference.case_explanation import explain_case
from ropml.inference.cases import CaseResult, Classification
from ropml.inference.local_measures import compute_local_measures
from ropml.inference.measurement import Measurement, measure_features
from ropml.inference.user_masks import resample_mask
from ropml.inference.vessel_maps import VesselMap
from ropml.measures.catalogue import MAJOR_CATALOGUE
from ropml.segmentation import find_frame
from ropml.study.sign_reference import SignReference
from ropml.synthetic import draw_retina
from ropml.views.case_explanation import MARK_COLOUR
from ropml.views.case_page import CaseView, write_case_page

CLASSES = ["normal", "plus"]
SLOPE = 20  # log-odds per unit of relative area
NORMAL_WIDTH_RATIO = 0.7  # the reference median, relative to the photograph's width


@pytest.fixture(scope="module")
def result():
    retina = draw_retina(0.1, 0.8, seed=0)
    vessel_map = resample_mask(retina.photo, retina.vessels)
    classification = Classification("plus", {"normal": 0.1, "plus": 0.9}, {}, 8.0)
    classification = replace(classification, flags=dict.fromkeys(CLASSES, False))
    frame, measurement = find_frame(retina.photo), measure_features(vessel_map)
    return CaseResult(retina.photo, frame, vessel_map, measurement, classification)


def create_predictor(result, threshold):
    """The class is plus if the quadrant's area, relative to the original's, exceeds `threshold`."""

    def compute_area(vessel_map):
        return InputSpec().prepare(vessel_map.pixels)[:112, :112].sum()

    def classify_map(vessel_map):
        area = compute_area(vessel_map) / compute_area(result.vessel_map)
        return softmax([0, SLOPE * (area - threshold)])

    values = result.measurement.features
    features = pd.DataFrame(
        {
            "major_width": values["major_width"] * np.array([0.6, NORMAL_WIDTH_RATIO, 0.8, 1.2]),
            "major_tortuosity": values["major_tortuosity"] * np.array([0.5, 1, 1.5, 2]),
        },
        columns=list(MAJOR_CATALOGUE),
    )
    labels = pd.Series(pd.Categorical.from_codes([0, 0, 0, 1], CLASSES, ordered=True))
    signs = SignReference.from_training_set(features, labels).model_dump()
    return SimpleNamespace(
        card=SimpleNamespace(
            classes=CLASSES,
            ordered=True,
            synthetic=False,
            segmenter_sha256=None,
            uses_masks=True,
            input_spec=InputSpec(),
        ),
        concept_metadata={"signs": signs},
        classify_map=classify_map,
    )


def render_case(predictor, result, directory):
    view = CaseView(result, "eye", explanation=explain_case(predictor, result))
    write_case_page(directory / "eye.html", view, predictor.card, predictor.concept_metadata)
    return view.explanation, (directory / "eye.html").read_text(encoding="utf-8")


def test_explain_case_recovers_the_sign_the_quadrant_and_the_boundary(result, tmp_path):
    explanation, page = render_case(create_predictor(result, 0.85), result, tmp_path)
    edits, expected = explanation.edits, SLOPE * (1 - NORMAL_WIDTH_RATIO)
    assert edits.contributions == {
        "major_width": pytest.approx(expected, rel=0.25),
        "major_tortuosity": 0,
    }
    assert edits.quadrant_contributions == pytest.approx(
        dict.fromkeys(["upper_right", "lower_left", "lower_right"], 0)
        | {"upper_left": edits.contributions["major_width"]}
    )
    edit = edits.smallest_edit
    assert (edit.predicted_class, edit.factors) == ("normal", (pytest.approx(0.85, abs=0.05), 1))
    assert f"normal if its main vessels were {1 - edit.factors[0]:.0%} narrower." in page
    assert "raised most by the upper left quadrant." in page
    assert re.search(r"above all 3<.*\+\d\.\d<", page, re.DOTALL)
    for kind, is_marked in (("Original", False), ("Edited", True)):
        (data,) = re.findall(rf'base64,([^"]+)" alt="{kind} mask"', page)
        corner = np.asarray(Image.open(BytesIO(base64.b64decode(data))).convert("RGB"))[2, -20]
        assert np.allclose(corner, MARK_COLOUR, atol=12) == is_marked


def test_explain_case_says_when_no_edit_in_range_changes_the_grade(result, tmp_path):
    explanation, page = render_case(create_predictor(result, 0.3), result, tmp_path)
    assert explanation.edits.smallest_edit is None
    assert "No edit in range changes its grade" in page
    assert re.search(r"width changed by -(39|40)% or \+(19|20)%", page)
    assert 'alt="Edited' not in page


def test_explain_case_colours_the_vessels_for_a_model_without_a_reference(result, tmp_path):
    predictor = create_predictor(result, 0.85)
    predictor.concept_metadata.clear()
    explanation, page = render_case(predictor, result, tmp_path)
    assert explanation.edits is None
    assert 'alt="Vessels coloured by width"' in page
    assert "ropml run" in page
    assert "Percentile" not in page


def test_explain_case_names_a_missing_measure(result, tmp_path):
    unmeasured = replace(result, measurement=Measurement(features={}))
    _, page = render_case(create_predictor(result, 0.85), unmeasured, tmp_path)
    assert "could not be edited: no major vessel was measured" in page


def test_compute_local_measures_gives_each_vessel_its_own_width_and_curvature():
    large = np.zeros((2560, 2560), np.uint8)  # drawn at four times the size
    cv2.line(large, (200, 400), (2300, 700), 255, 4 * 7)
    cv2.ellipse(large, (1200, 1600), (400, 400), 0, 10, 170, 255, 4 * 3)
    pixels = cv2.resize(large, (640, 640), interpolation=cv2.INTER_AREA)
    images = compute_local_measures(VesselMap(pixels))
    line, arc = (
        [np.nanmedian(images[name][rows]) for name in ("major_width", "major_tortuosity")]
        for rows in (slice(320), slice(320, None))
    )
    assert line == pytest.approx([7, 0], rel=0.1, abs=1e-3)
    assert arc == pytest.approx([3, 1 / 100], rel=0.15)
    assert np.isnan(images["major_width"][pixels == 0]).all()


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_compute_local_measures_reuses_a_measurements_segments(result, is_mirrored):
    vessel_map = replace(result.vessel_map, is_mirrored=is_mirrored)
    segments = measure_features(vessel_map).segments
    assert segments is not None
    expected = compute_local_measures(vessel_map)["major_width"]
    actual = compute_local_measures(vessel_map, segments)["major_width"]
    assert np.isclose(actual, expected, rtol=0.05)[np.isfinite(expected)].mean() > 0.9
