import numpy as np
import pandas as pd
import pytest

from ropml.measures.catalogue import MAJOR_CATALOGUE
from ropml.study.sign_reference import SignReference


def build_reference(classes, ordered):
    """The first class has widths 0 to 10, and the second 11 to 21. No image has a disc."""
    features = pd.DataFrame({"major_width": np.arange(22.0)}, columns=list(MAJOR_CATALOGUE))
    labels = pd.Categorical.from_codes(np.arange(22) // 11, classes, ordered=ordered)
    return SignReference.from_training_set(features, pd.Series(labels, index=range(100, 122)))


@pytest.mark.parametrize(
    ("classes", "ordered", "expected_class", "expected_median"),
    [
        (["1", "2"], True, "1", 5),
        (["glaucoma", "Healthy"], False, "Healthy", 16),
        (["left", "right"], False, None, 10.5),
    ],
)
def test_from_training_set_selects_the_reference_class(
    classes, ordered, expected_class, expected_median
):
    reference = build_reference(classes, ordered)
    assert reference.class_name == expected_class
    assert list(reference.measures) == ["major_width"]
    measure = reference.measures["major_width"]
    assert measure.median == expected_median
    assert (measure.training_range.low, measure.training_range.high) == (0, 21)


def test_compute_percentile_survives_storage():
    stored = build_reference(["normal", "plus"], ordered=True).model_dump_json()
    measure = SignReference.model_validate_json(stored).measures["major_width"]
    percentiles = [measure.compute_percentile(value) for value in (-1, 2.5, 9, 15)]
    assert percentiles == pytest.approx([0, 25, 90, 100])
