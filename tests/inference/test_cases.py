import numpy as np
import pytest

from ropml.classifier.inputs import InputSpec
from ropml.inference.cases import CaseResult, Classification, build_concept_results
from ropml.inference.measurement import Measurement
from ropml.inference.vessel_maps import VesselMap

CONCEPT_METADATA = {
    "classes": ["normal", "plus"],
    "encoded": {"cti_mean": True, "camera=old": False},
    "ranges": {"cti_mean": {"normal": [1.0, 1.1, 1.2, 1.3], "plus": [1.2, 1.4, 1.5, 1.6]}},
}
SENSITIVITY_MAPS = np.arange(16.0).reshape(2, 2, 2, 2)
PHOTO = np.zeros((2, 2, 3), np.uint8)


@pytest.mark.parametrize(
    ("value", "expected"), [(0.99, True), (1.0, False), (1.6, False), (1.61, True), (np.nan, False)]
)
def test_concept_result_is_out_of_range_beyond_all_classes(value, expected):
    feature, column = build_concept_results({"cti_mean": value}, SENSITIVITY_MAPS, CONCEPT_METADATA)
    assert (feature.is_out_of_range, column.is_out_of_range) == (expected, False)


@pytest.mark.parametrize(
    ("kind", "expected"), [("vessels", [[4, 5], [6, 7]]), ("fused", [[-1.5, -0.5], [0.5, 1.5]])]
)
def test_compute_display_map_removes_the_mean_only_for_a_fused_input(kind, expected):
    concept, _ = build_concept_results({}, SENSITIVITY_MAPS, CONCEPT_METADATA)
    assert concept.compute_display_map("plus", InputSpec(kind)).tolist() == expected
    assert concept.sensitivities["plus"] == 22


def test_to_row_lists_the_columns_of_a_gradable_photograph_in_order():
    features = {"cti_mean": 1.25, "apd_mean": 3.0}
    prediction = {"predicted": "normal", "p_normal": 0.75, "p_plus": 0.25}
    prediction |= {"flagged_normal": False, "flagged_plus": True}
    result = CaseResult(
        PHOTO,
        None,
        VesselMap(PHOTO[..., 0], disc=(1.0, 1.0), disc_diameter=1.0),
        Measurement(features=features),
        Classification.from_row(prediction, CONCEPT_METADATA["classes"]),
        build_concept_results(features, SENSITIVITY_MAPS, CONCEPT_METADATA),
    )
    expected = {
        "problem": "",
        **prediction,
        "in_training_set": False,
        "has_disc": True,
        "quality_score": 0,
        "shows_posterior_pole": False,
        "cti_mean": 1.25,
        "sensitivity_cti_mean_normal": 0 + 1 + 2 + 3,
        "sensitivity_cti_mean_plus": 4 + 5 + 6 + 7,
        "sensitivity_camera=old_normal": 8 + 9 + 10 + 11,
        "sensitivity_camera=old_plus": 12 + 13 + 14 + 15,
        "not_encoded": "camera=old",
    }
    assert list(result.to_row().items()) == list(expected.items())
    assert not result.has_disagreement


def test_to_row_has_no_class_for_an_ungradable_photograph():
    result = CaseResult(PHOTO, None, VesselMap(PHOTO[..., 0]), Measurement("blurred"))
    assert result.to_row() == {
        "problem": "blurred",
        "has_disc": False,
        "quality_score": 0,
        "shows_posterior_pole": False,
        "not_encoded": "",
    }
    assert result.compute_photo_vessel_map() is None
