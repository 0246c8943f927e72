"""`ropml.attribute_by_intervention` with the real editor and segmenter."""

import threading

import cv2
import numpy as np
import pandas as pd
import pytest

import ropml
from ropml.classifier.inputs import InputSpec
from ropml.editing import UneditablePhotoError
from ropml.inference.edited_responses import (
    MEASURES,
    ModelPipeline,
    SegmentedPhoto,
    collect_responses,
    measure_signs,
)
from ropml.inference.user_masks import resample_mask
from ropml.intervention import MeasureRange, analyze_responses
from ropml.intervention.design import plan_edits
from ropml.runtime.workers import Workers
from ropml.segmentation import find_frame
from ropml.synthetic import draw_retina

CLASSES = ["normal", "plus"]
LEVELS = [(0.1, 0.2), (0.35, 0.3), (0.7, 0.65), (0.9, 0.85)]


@pytest.fixture(scope="module")
def photos():
    return [draw_retina(*levels, seed=seed).photo for seed, levels in enumerate(LEVELS)]


def test_effect_of_a_model_of_width_has_the_unit_of_the_cohorts_measure(
    photos, caplog, monkeypatch
):
    monkeypatch.setattr(  # this model is slow, so it gets only the edits that the effects need
        "ropml.inference.edited_responses.plan_edits",
        lambda values, ranges, limits, _, rng: plan_edits(values, ranges, limits, False, rng),
    )
    widths = [ropml.measure_photo(photo)["major_width"] for photo in photos]
    calling_threads = set()

    def predict_logits(batch):
        calling_threads.add(threading.current_thread())
        return [predict_logit(photo) for photo in batch]

    def predict_logit(photo):
        try:
            return 2 * (ropml.measure_photo(photo)["major_width"] - np.mean(widths))
        except ropml.InputError:
            return 0.0

    result = ropml.attribute_by_intervention(
        predict_logits, [*photos, np.zeros_like(photos[0])], classes=CLASSES
    )
    effects = result.effects.query("label == 'plus'").set_index("concept")
    expected = 2 * np.std(widths, ddof=1)
    assert effects["effect"].tolist() == pytest.approx([0, expected], abs=0.02 * expected)
    assert effects.loc["dilation", "p_value"] < 0.05 < effects.loc["tortuosity", "p_value"]
    assert result.photos["problem"].tolist() == [""] * 4 + ["no retina"]
    assert "1 of 5 photographs cannot be edited (no retina: 1)" in caplog.text
    assert calling_threads == {threading.current_thread()}


def test_stamp_in_the_surround_survives_erasure(photos):
    stamped = [
        cv2.rectangle(photo.copy(), (2, 2), (12, 12), (255, 255, 255), -1) if index % 2 else photo
        for index, photo in enumerate(photos)
    ]
    result = ropml.attribute_by_intervention(
        lambda batch: batch[:, 5, 5, 1] / 30 - 4, stamped, classes=CLASSES, groups=list("abcd")
    )
    fractions = result.separation.query("label == 'plus'").set_index("quantity")["fraction"]
    assert fractions.to_dict() == pytest.approx(
        {"survives_erasure": 1, "survives_surround": 0, "explained_by_signs": 0}
    )
    assert (result.effects["p_value"] == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["plus"]}, "classes must list at least 2"),
        ({"groups": [1]}, "groups must have a value for each of the 2"),
        ({"groups": [1, None]}, "1 are missing"),
        ({"photos": "photo.png"}, "is a single one"),
        ({"photos": []}, "at least 2 editable photographs: received 0"),
        ({"photos": np.zeros((2, 64, 64, 3), np.uint8)}, "2 of 2 photographs cannot be edited"),
        ({"predict_logits": lambda batch: np.zeros((len(batch), 3))}, r"shape \(8, 2\)"),
        ({"predict_logits": lambda batch: np.full((len(batch), 2), 0.5)}, "are probabilities"),
        ({"predict_logits": lambda batch: np.full(len(batch), 0.3)}, "before the sigmoid"),
    ],
)
def test_invalid_input_is_named(photos, options, message):
    defaults = {"predict_logits": len, "photos": photos[:2], "classes": CLASSES}
    with pytest.raises(ropml.InputError, match=message):
        ropml.attribute_by_intervention(**defaults | options)


@pytest.fixture(scope="module")
def mask_cohort():
    """A pipeline whose logit is the log of the mask's area, its photographs and their ranges."""
    retinas = [draw_retina(0.4, dilation, seed) for seed, dilation in enumerate((0.1, 0.5, 0.9))]
    photos = [
        SegmentedPhoto(r.photo, find_frame(r.photo), resample_mask(r.photo, r.vessels))
        for r in retinas
    ]
    table = pd.DataFrame(measure_signs(photo.vessel_map) for photo in photos)
    table = table.reindex(columns=["problem", *MEASURES]).assign(photo=range(3), patient=range(3))
    ranges = {name: MeasureRange.from_values(table[name]) for name in MEASURES}

    def predict_log_area(maps):
        return np.c_[np.zeros(len(maps)), np.log1p(maps.sum(axis=(1, 2)))]

    pipeline = ModelPipeline(None, predict_log_area, InputSpec(size=640))
    return pipeline, photos, table, ranges


def test_edits_of_users_masks_reach_a_model_of_the_map(mask_cohort):
    pipeline, segmented_photos, table, ranges = mask_cohort
    table, edits, logits = collect_responses(
        pipeline, segmented_photos.__getitem__, table, range(3), ranges, 3, seed=0
    )
    result = analyze_responses(table, edits, np.array(logits), ranges, CLASSES)
    effects = result.effects.query("label == 'plus'").set_index("concept")["effect"]
    # Area is proportional to width, so its logarithm changes by the coefficient of variation.
    expected = table["dilation"].std() / table["dilation"].mean()
    assert effects["dilation"] == pytest.approx(expected, rel=0.3)
    assert result.nuisances["effect"].isna().all()
    assert (result.edits.query("kind == 'erased'")["log_odds_plus"] == 0).all()


def test_concurrent_tasks_match_serial_tasks_and_skip_an_uneditable_photo(mask_cohort):
    pipeline, segmented_photos, table, ranges = mask_cohort

    def load_photo(index):
        if index == 0:
            raise UneditablePhotoError("no retina")
        return segmented_photos[index]

    arguments = pipeline, load_photo, table, [2, 0, 1], ranges, 0, 0
    _, expected_edits, expected_logits = collect_responses(*arguments)
    photos, edits, logits = collect_responses(*arguments, Workers())
    assert photos["is_edited"].tolist() == [False, True, True]
    assert photos.loc[0, "problem"] == "no retina"
    assert edits["photo"].unique().tolist() == [2, 1]
    pd.testing.assert_frame_equal(edits, expected_edits, check_exact=True)
    np.testing.assert_array_equal(logits, expected_logits)
