import pytest

from ropml.measures.catalogue import CATALOGUE, MAJOR_CATALOGUE, FeatureFamily
from ropml.measures.major_vessels import list_measure_names


def test_catalogue_derives_units_from_family_and_statistic():
    expected_units = {
        "cti_moment3": "",
        "apd_mean": "px",
        "apd_gmm_var1": "px²",
        "apd_gmm_weight": "",
        "ic_lc_max": "1/px",
        "isc_lx_moment3": "1/px⁶",
    }
    assert {name: CATALOGUE[name].unit for name in expected_units} == expected_units


def test_feature_family_requires_a_clinical_sign():
    with pytest.raises(TypeError, match="clinical_sign"):
        FeatureFamily("branching angle", "angle between branches", "segments", 0, 0, 3.2)


def test_major_catalogue_defines_each_major_measure_with_its_unit():
    assert sorted(MAJOR_CATALOGUE) == sorted(list_measure_names(has_masks=False))
    expected_units = {
        "major_width": "px",
        "major_tortuosity_upper_left": "rad/px",
        "major_width_lower_right_dd": "DD",
        "major_tortuosity_dd": "rad/DD",
    }
    assert {name: MAJOR_CATALOGUE[name].unit for name in expected_units} == expected_units
