import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ropml.study import paths
from ropml.web.catalogue import Catalogue, read_study_catalogue
from ropml.web.gallery import Gallery, GalleryQuery


@pytest.fixture(scope="module")
def gallery(study_template):
    return Gallery(read_study_catalogue(study_template[0]))


@pytest.mark.parametrize(
    ("condition", "expected_indices"),
    [
        ({"column": "grade", "equals": "plus"}, {2, 5, 8}),
        ({"column": "predicted", "equals": "plus"}, {4, 5, 6}),
        ({"column": "is_error", "equals": "yes"}, {2, 4, 6}),
        ({"column": "is_error", "equals": "no"}, {0, 1, 3, 5, 7}),
        ({"column": "has_disagreement", "equals": "yes"}, {2, 3}),
        ({"column": "is_likely_error", "equals": "yes"}, {6}),
        ({"column": "quality_score", "maximum": 0.25}, {7, 8}),
        ({"column": "severity", "minimum": 4, "maximum": 8}, {1, 4, 6, 7}),
        ({"column": "sheet:severity", "minimum": 98}, {8}),
        ({"column": "sheet:camera", "equals": "<b>old</b>"}, {0, 1, 2, 3}),
        ({"column": "major_width", "minimum": 8}, {5, 6}),
        ({"column": "problem", "equals": "glare"}, {8}),
        ({"column": "prediction_source", "equals": "out of fold"}, {6, 7}),
        ({"column": "patient", "equals": "0042"}, {0}),
        ({"column": "patient", "equals": "p1"}, {1}),
        ({"column": "name", "contains": "1+1"}, {2}),
    ],
)
def test_filter_selects_expected_photographs(gallery, ids, condition, expected_indices):
    keys = gallery.select_keys(GalleryQuery(filters=[condition]))
    assert set(map(ids.index, keys)) == expected_indices


def test_sort_by_grade_follows_class_order(gallery):
    rows = gallery.get_rows(gallery.select_keys(GalleryQuery(sort="predicted", descending=True)))
    expected = ["plus"] * 3 + ["pre-plus"] * 2 + ["normal"] * 3 + [None]
    assert [row.get("predicted") for row in rows] == expected


@given(st.lists(st.none() | st.integers(-3, 3), min_size=1), st.booleans())
def test_sort_matches_python_with_missing_values_last(values, descending):
    values = [*values, 0]
    keys = [f"{index:04}" for index in range(len(values))]
    details = pd.DataFrame({"name": keys, "patient": "", "grade": ""}, keys)
    results = pd.DataFrame({"severity": np.array(values, float)}, keys)
    gallery = Gallery(Catalogue(None, ["normal"], details, results))
    pairs = [(value, key) for value, key in zip(values, keys, strict=True) if value is not None]
    expected = [key for _, key in sorted(pairs, key=lambda pair: pair[0], reverse=descending)]
    expected += sorted(set(keys) - set(expected))
    assert gallery.select_keys(GalleryQuery(sort="severity", descending=descending)) == expected


def test_earlier_study_has_no_prediction_for_training_photographs(directory, ids):
    (directory / paths.EVALUATION / "label_errors.parquet").unlink()
    rows = Gallery(read_study_catalogue(directory)).get_rows(ids)
    assert ["predicted" in row for row in rows] == [True] * 6 + [False] * 3


def test_cross_validated_study_shows_out_of_fold_predictions(directory, ids):
    cohort = pd.DataFrame({"id": ids, "split": "train", "fold": [0, 1, 2] * 3})
    cohort.to_parquet(directory / paths.COHORT)
    (row,) = Gallery(read_study_catalogue(directory)).get_rows([ids[4]])
    assert (row["p_plus"], row["prediction_source"], row["outer_fold"]) == (0.7, "out of fold", 1)
