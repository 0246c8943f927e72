import numpy as np
import pandas as pd
import pytest

from ropml.errors import InputError
from ropml.study.birth_data import check_birth_columns, read_birth_data


def create_cohort(columns):
    table = pd.DataFrame(columns)
    return table.assign(patient=range(len(table)))


@pytest.mark.parametrize(
    ("age_header", "weight_header"),
    [
        ("GA", "BW"),
        ("gestational_age", "birth_weight"),
        ("Gestational Age at Birth (weeks)", "Birthweight [g]"),
        ("Gest. age (wks+days)", "Birth Wt (gms)"),
        ("BirthGA", "Weight at birth, kg"),
        ("GA in completed weeks", "B.W. (grams)"),
        ("SSW", "Geburtsgewicht (g)"),
        ("Âge gestationnel (SA)", "Poids de naissance"),
        ("Edad gestacional", "Peso al nacer"),
        ("Gebelik Haftası", "Doğum Ağırlığı"),
        ("Гестационный возраст", "Вес при рождении"),
        ("胎龄（周）", "出生体重（g）"),
        ("재태연령", "출생체중"),
    ],
)
def test_read_birth_data_recognises_headers(age_header, weight_header):
    data = read_birth_data(create_cohort({weight_header: [900], age_header: [27]}))
    assert data.to_dict("list") == {"gestational age": [27], "birth weight": [900]}


def test_read_birth_data_ignores_values_from_later_visits():
    ages = ["PMA", "GA at exam", "Corrected GA", "postconceptual_age", "age", "gain"]
    weights = ["Weight", "Weight at exam", "BW percentile", "Birth weight z-score"]
    cohort = create_cohort(dict.fromkeys(ages, (34,)) | dict.fromkeys(weights, (1800,)))
    assert read_birth_data(cohort).columns.empty
    assert read_birth_data(cohort, "age", "Weight").to_numpy().tolist() == [[34, 1800]]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"GA": [27.5, 196, 0, 99, 999]}, [27.5, 28, np.nan, np.nan, np.nan]),
        ({"GA weeks": [27, 30], "GA days": [3, np.nan]}, [27 + 3 / 7, 30]),
        ({"GA (days)": [189, 210]}, [27, 30]),
        ({"BW": [1.25, 950, 0, -1, 9999]}, [1250, 950, np.nan, np.nan, np.nan]),
        ({"BW (lb)": [2]}, [907.184]),
    ],
)
def test_read_birth_data_converts_units_and_drops_missing_codes(columns, expected):
    np.testing.assert_allclose(read_birth_data(create_cohort(columns)).squeeze(axis=1), expected)


def test_read_birth_data_fills_from_the_patients_other_rows():
    cohort = pd.DataFrame({"patient": list("aab"), "GA": [np.nan, 26, np.nan]}, index=[7, 3, 5])
    np.testing.assert_equal(read_birth_data(cohort)["gestational age"].to_numpy(), [26, 26, np.nan])


@pytest.mark.parametrize("name", ["absent", "camera"])
def test_check_birth_columns_names_the_setting(name):
    with pytest.raises(InputError, match=f"evaluate.birth_weight: .* received '{name}'"):
        check_birth_columns(create_cohort({"camera": ["Neo"]}), None, name)
