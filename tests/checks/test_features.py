import numpy as np
import pandas as pd
import pytest

from ropml import vessel_features
from ropml.checks.features import check_features
from ropml.checks.suite import raise_if_failed
from ropml.errors import CheckFailed
from ropml.measures import DEFAULT_CONCEPTS
from ropml.measures.catalogue import MAJOR_CATALOGUE
from ropml.synthetic import draw_retina

CAMERA_WITH_QUOTES = 'Neo\'s "2" or `x`'


@pytest.fixture(scope="module")
def table():
    rows = []
    for index in range(16):
        retina = draw_retina(index / 15, index % 4 / 3, seed=index)
        disc = retina.disc if index >= 2 else None
        record = {
            "id": f"i{index}",
            "has_disc": index >= 2,
            "camera": CAMERA_WITH_QUOTES if index % 2 else "RetCam",
        }
        record |= {
            name: np.nan if measure.needs_disc and disc is None else 0.1 + index / 100
            for name, measure in MAJOR_CATALOGUE.items()
        }
        rows.append(record | vessel_features(retina.vessels, disc, retina.disc_diameter).to_dict())
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def failed_results(table):
    """The check results for a table that violates each rule once."""
    invalid_table = table.astype({"isc_max2": object}).set_index("id", drop=False).rename_axis(None)
    for image_id, column, value in [
        ("i0", "ddc_mean", 100.0),
        ("i1", "major_width_dd", 0.1),
        ("i1", "major_width", np.nan),
        ("i2", "major_tortuosity", -0.01),
        ("i2", "ddc_max2", np.nan),
        ("i3", "ic_max2", np.nan),
        ("i4", "apd_max2", np.inf),
        ("i5", "cti_min", 0.99),
        ("i6", "asd_gmm_weight", 1.01),
        ("i7", "ic_median", 1e4),
        ("i8", "isc_mean", 0.0),
        ("i9", "apd_gmm_mean1", 500.0),
        ("i10", "isc_max2", "text"),
        ("i12", "id", "i11"),
        ("i13", "id", "unexpected"),
        ("i14", "id", None),
    ]:
        invalid_table.loc[image_id, column] = value
    invalid_table["cti_max2"] = 1.5
    invalid_table["ic_moment2"] = (
        np.where(invalid_table["camera"] == CAMERA_WITH_QUOTES, 9, 1) + np.arange(16) / 16
    )
    return check_features(
        invalid_table, table["id"], ["cti_max2", "ic_moment2", "major_width"], ["camera"]
    )


def test_check_features_passes_a_valid_table_without_output(table, capfd):
    results = check_features(table, table["id"], DEFAULT_CONCEPTS, ["camera"])
    assert list(results.columns) == ["rule", "column", "level", "passed", "images", "detail"]
    assert results["passed"].all() and len(results) > 2 * 143
    assert capfd.readouterr() == ("", "")
    raise_if_failed(results)


def test_check_features_reports_exactly_the_violated_rules(failed_results):
    failed = failed_results[~failed_results["passed"]]
    assert set(failed[["rule", "column", "images"]].itertuples(index=False, name=None)) == {
        ("every row has an id", "id", "nan"),
        ("no image has two rows", "id", "i11"),
        ("every row is a usable image", "id", "unexpected"),
        ("every usable image has a row", "id", "i12 i13 i14"),
        ("ddc is missing without a disc", "ddc_mean", "i0"),
        ("a quadrant's or DD measure is missing without a disc", "major_width_dd", "i1"),
        ("major-vessel concepts are defined", "major_width", "i1"),
        ("values are finite and in range", "major_tortuosity", "i2"),
        ("no value is missing", "ddc_max2", "i2"),
        ("no value is missing", "ic_max2", "i3"),
        ("no value is missing", "isc_max2", "i10"),
        ("values are finite and in range", "apd_max2", "i4"),
        ("values are finite and in range", "cti_min", "i5"),
        ("values are finite and in range", "asd_gmm_weight", "i6"),
        ("min ≤ median ≤ max", "ic_max, ic_median", "i7"),
        ("min ≤ mean ≤ max", "isc_mean, isc_min", "i8"),
        ("mixture components are ordered by mean", "apd_gmm_mean2, apd_gmm_mean1", "i9"),
        ("no concept is constant", "cti_max2", ""),
        ("concepts don't drift by camera", "ic_moment2", ""),
    }


def test_raise_if_failed_names_the_rule_and_the_image(failed_results):
    with pytest.raises(CheckFailed, match=r"min ≤ median ≤ max\s+columns: .*\s+images: i7"):
        raise_if_failed(failed_results)


def test_raise_if_failed_ignores_drift_warnings(failed_results):
    drift = failed_results[failed_results["rule"].str.contains("drift") & ~failed_results["passed"]]
    assert CAMERA_WITH_QUOTES in drift["detail"].item()
    raise_if_failed(drift)


def test_check_features_names_a_missing_column(table):
    with pytest.raises(CheckFailed, match="missing: apd_mean"):
        raise_if_failed(
            check_features(table.drop(columns="apd_mean"), table["id"], DEFAULT_CONCEPTS)
        )


def test_check_features_fails_an_empty_table(table):
    with pytest.raises(CheckFailed, match="some image was measured"):
        raise_if_failed(check_features(table[:0], [], DEFAULT_CONCEPTS, ["camera"]))


def test_check_features_passes_real_masks_without_a_disc(shared):
    paths = sorted(shared.glob("data/irop-examples/vessels-*/*"))
    paths.append(shared / "data/hrf/manual1/01_dr.png")
    table = pd.DataFrame(map(vessel_features, paths)).assign(id=list("abcdefg"), has_disc=False)
    table = table.assign(**dict.fromkeys(MAJOR_CATALOGUE, np.nan))
    assert check_features(table, table["id"], DEFAULT_CONCEPTS)["passed"].all()
