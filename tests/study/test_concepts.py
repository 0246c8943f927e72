from ropml.measures.catalogue import FAMILIES
from ropml.study.concepts import get_clinical_signs, get_magnitude_signs


def test_get_clinical_signs_maps_every_family_and_skips_sheet_columns():
    tortuosity_families = ["cti", "ic", "isc", "ic_lc", "isc_lc", "ic_lx", "isc_lx", "curvature"]
    expected = {f"{family}_mean": "tortuosity" for family in tortuosity_families}
    expected |= {"asd_mean": "dilation", "apd_mean": "dilation", "ddc_mean": "reach"}
    assert get_clinical_signs([*(f"{family}_mean" for family in FAMILIES), "camera"]) == expected


def test_get_magnitude_signs_maps_major_measures_and_imported_artery_vein_columns():
    expected = {
        "major_width": "dilation",
        "major_tortuosity_lower_left_dd": "tortuosity",
        "venous_width_dd": "dilation",
        "arterial_tortuosity": "tortuosity",
    }
    assert get_magnitude_signs([*expected, "venous_width_grade"]) == expected


def test_get_magnitude_signs_excludes_dispersion_statistics():
    concepts = ["ic_lc_median", "apd_max", "apd_moment2", "cti_gmm_weight"]
    assert get_magnitude_signs(concepts) == {"ic_lc_median": "tortuosity", "apd_max": "dilation"}
