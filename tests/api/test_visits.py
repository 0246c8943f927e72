"""`Study.summarize_visits` on the out-of-fold predictions of a cross-validated study."""

import pandas as pd
import pytest

import ropml
from ropml.classifier.saved import ModelCard
from ropml.study import paths

THRESHOLDS = {
    paths.MODEL_CARD: 0.5,
    paths.EVALUATED_MODELS / "fold-0/classifier.json": 0.2,
    paths.EVALUATED_MODELS / "fold-1/classifier.json": 0.8,
}
PREDICTIONS = pd.DataFrame(
    {"id": ["a", "b"], "patient": ["p0", "p1"], "p_plus": [0.3, 0.7], "p_normal": [0.7, 0.3]}
).assign(eye="right", visit="1", predicted=["normal", "plus"])


@pytest.fixture
def cross_validated_study(tmp_path):
    for path, threshold in THRESHOLDS.items():
        card = ModelCard(
            **dict.fromkeys(["network", "training_set", "device", "precision"], ""),
            classes=["normal", "plus"],
            ordered=False,
            synthetic=True,
            start={"kind": "random"},
            segmenter_sha256=None,
            thresholds=[1 - threshold, threshold],
        )
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(card.model_dump_json())
    (tmp_path / paths.USABLE).parent.mkdir()
    PREDICTIONS.assign(fold=[0, 1], split="train").to_parquet(tmp_path / paths.USABLE)
    return ropml.load_study(tmp_path)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (PREDICTIONS, [True, False]),
        (PREDICTIONS.drop(columns="id"), [True, False]),
        (PREDICTIONS.assign(patient=["007", "008"]), [True, False]),
        (PREDICTIONS.assign(trained_on="synthetic"), [False, True]),
    ],
)
def test_summarize_visits_uses_the_scoring_models_thresholds(
    cross_validated_study, table, expected
):
    assert cross_validated_study.summarize_visits(table)["flagged_plus"].tolist() == expected


def test_summarize_visits_rejects_two_models_for_one_patient(cross_validated_study):
    new_rows = PREDICTIONS.assign(id=["c", "d"], visit="2", trained_on="synthetic")
    with pytest.raises(ropml.InputError, match="several models"):
        cross_validated_study.summarize_visits(pd.concat([PREDICTIONS, new_rows]))
