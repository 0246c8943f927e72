import numpy as np
import pandas as pd
import pytest

from ropml import InputError
from ropml.classifier.breakdown import iterate_subgroups
from ropml.study.subgroups import assign_groups, resolve_group_columns


def test_assign_groups_bands_measurements_by_patient():
    ages = [24, 25, 26, 27, 28, 29, 30, 31, 32, np.nan]
    cohort = pd.DataFrame({"patient": list("abcdefghij"), "GA": ages, "site": range(10)})
    cohort = pd.concat([cohort, *[cohort[:1]] * 20], ignore_index=True).assign(
        stage=[*range(5)] * 6
    )
    groups = assign_groups(cohort, ["GA", "site", "stage"])
    expected = ["under 27", "27 to under 30", "30 or more"]
    assert groups["GA"][:9].tolist() == np.repeat(expected, 3).tolist()
    assert pd.isna(groups["GA"][9])
    assert groups["site"].equals(cohort.site) and groups["stage"].equals(cohort.stage)
    subgroups = iterate_subgroups(cohort.assign(**groups), np.zeros((30, 2)), ["GA"])
    assert [name for name, _, _ in subgroups] == [f"GA: {band}" for band in [*expected, "unknown"]]
    bands = assign_groups(cohort, resolve_group_columns(cohort, ("GA<28",), "evaluate.by"))["GA"]
    assert bands.value_counts().to_dict() == {"under 28": 24, "28 or more": 5}
    with pytest.raises(InputError, match="numeric cut points"):
        resolve_group_columns(cohort, ("GA<x",), "evaluate.by")


@pytest.mark.parametrize(("name", "step"), [("diagnosis_code", 1), ("xq", 1), ("ICD code", 100)])
def test_assign_groups_keeps_numeric_codes_as_categories(name, step):
    cohort = pd.DataFrame({"patient": range(14), name: np.arange(14) * step})
    assert assign_groups(cohort, [name])[name].equals(cohort[name])
