"""The label check, on models whose response to each preprocessing is specified."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from ropml import InputError
from ropml.inference.external_model.agreement import Agreement
from ropml.inference.external_model.label_check import LabelChecker
from ropml.inference.external_model.preprocessing import Preprocessing
from ropml.inference.external_model.settings import ModelSettings

CLASSES = ["normal", "pre-plus", "plus"]
LABELS = np.arange(60) // 2 % 3
NOISE = np.random.default_rng(0).normal(size=(60, 3))
LOGITS = 3 * np.eye(3)[LABELS] + NOISE
TRUE = Preprocessing("photo", "imagenet")


def check_model(responses, classes=CLASSES, **settings):
    """`responses` maps a preprocessing to logits. Under any other, the model returns noise."""
    sample = pd.DataFrame({"label": np.take(classes, LABELS), "patient": np.arange(60) // 2})
    checker = LabelChecker(
        ModelSettings(**settings),
        lambda candidates: [responses.get(candidate, NOISE) for candidate in candidates],
        sample,
        list(dict.fromkeys(classes)),
    )
    return checker.check_model(channel_count=3, searches_alternatives=True)


def test_agreement_matches_scikit_learn():
    logits = LOGITS - 2 * np.eye(3)[LABELS]
    agreement = Agreement.measure(logits[:, ::-1], LABELS, np.arange(60), None)
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    assert agreement.outputs == (2, 1, 0)
    assert agreement.auc[0] == pytest.approx(
        roc_auc_score(LABELS, probabilities, multi_class="ovr")
    )
    assert agreement.accuracy[0] == pytest.approx(balanced_accuracy_score(LABELS, logits.argmax(1)))


@pytest.mark.parametrize("order", list(permutations(range(3)))[2:5])
@pytest.mark.parametrize(
    "expected", [Preprocessing("vessel-map", "0-1"), Preprocessing("photo", "caffe", "bgr")]
)
def test_check_infers_preprocessing_and_class_order(order, expected):
    result = check_model({expected: LOGITS[:, order]})
    assert (result.preprocessing, result.outputs) == (expected, [CLASSES[i] for i in order])


@pytest.mark.parametrize("rival_logits", [255 * LOGITS, LOGITS / 4, LOGITS + np.array([3, 0, 0])])
def test_check_needs_the_scaling_if_another_only_transforms_the_logits(rival_logits):
    responses = {TRUE: LOGITS, Preprocessing("photo", "0-1"): rival_logits}
    with pytest.raises(InputError, match="Give --scaling as in its training"):
        check_model(responses)
    assert check_model(responses, scaling="imagenet").preprocessing == TRUE


@pytest.mark.parametrize(
    ("responses", "settings", "message"),
    [
        ({}, {}, "Give --input and --scaling and --outputs"),
        ({}, {"input": "photo", "scaling": "0-1", "outputs": CLASSES}, "better than chance"),
        ({TRUE: LOGITS}, {"input": "photo", "scaling": "0-1"}, "better with another --scaling"),
        (
            {Preprocessing("photo", "0-1", "bgr"): LOGITS},
            {"input": "photo", "scaling": "0-1"},
            "better with another --channel-order",
        ),
        (
            {TRUE: LOGITS},
            {"input": "photo", "scaling": "imagenet", "outputs": ["normal", "plus", "pre-plus"]},
            "contradict --outputs.*in the order normal, pre-plus, plus",
        ),
        (
            {TRUE: LOGITS + np.array([9, 0, 0])},
            {"input": "photo", "scaling": "imagenet"},
            "Give it, as in --outputs",
        ),
        ({}, {"outputs": ["normal", "plus"]}, "include the labels'"),
        ({}, {"classes": ["normal", "normal", "plus"]}, "3 classes, but the labels have 2"),
        ({}, {"skip_label_check": True, "input": "photo"}, "Give --scaling and --outputs"),
        ({}, {"classes": ["normal"] * 3}, "only one class"),
    ],
)
def test_check_names_the_option_to_give(responses, settings, message):
    with pytest.raises(InputError, match=message):
        check_model(responses, **settings)


def test_check_accepts_outputs_that_the_labels_lack_in_any_spelling():
    result = check_model(
        {TRUE: LOGITS + np.array([0, -9, 0]) + np.outer(LABELS == 1, [3, 0, 0])},
        ["normal", "normal", "plus"],
        outputs=["Normal", "Pre_Plus", "PLUS"],
    )
    assert result.outputs == ["normal", "Pre_Plus", "plus"]


def test_skipped_check_accepts_a_model_that_ignores_the_labels():
    settings = {"input": "photo", "scaling": "0-1", "outputs": CLASSES, "skip_label_check": True}
    assert check_model({}, **settings).preprocessing == Preprocessing("photo", "0-1")
