"""A cross-validated study's metrics on FARFUM-RoP, each defined as a published figure is."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from ropml.classifier.breakdown import select_votes
from ropml.classifier.intervals import Estimate, estimate_auc, estimate_kappa

CLASSES = ["normal", "pre-plus", "plus"]
IMAGE_COUNT, PATIENT_COUNT = 1533, 68
MIN_PAIR_IMAGE_COUNT = 21  # as in ROP-Bench, for the kappa of two graders

THREE_CLASS_AUC = "Three-class AUC"
PLUS_AUC = "Plus AUC"
LOWEST_GRADER_AUC = "Plus AUC against one grader, lowest"
HIGHEST_GRADER_AUC = "Plus AUC against one grader, highest"
MODEL_KAPPA = "Plus kappa, model and graders"
GRADER_KAPPA = "Plus kappa, pairs of graders"

ROP_BENCH = "foye80/rop-bench"
BIOMARKER_STUDY = "nikimahdian/vascular-biomarker-guided-rop-classification"


class PublishedFigure(NamedTuple):
    """A repository's own figure, and how its protocol differs from ropml's."""

    metric: str
    published: float
    model: str
    source: str
    protocol_difference: str


_EXTERNAL = (
    "External validation: trained on 7,334 photographs of two other cohorts, one from the same "
    "hospital, and tested on 1,528 of FARFUM-RoP."
)
_HOLDOUT = "One split with 12 test infants, and a binary model of plus against the rest."
_COLOUR_MODEL = "EfficientNet-B5 and XGBoost, colour"
_FUSED_MODEL = f"{_COLOUR_MODEL} and vessel maps"
_PROBE_MODEL = "DINOv2 linear probe"
PUBLISHED_FIGURES = (
    PublishedFigure(
        THREE_CLASS_AUC,
        0.713,
        _COLOUR_MODEL,
        BIOMARKER_STUDY,
        "The nearest protocol: pooled cross-validation by infant on 1,528 photographs, but with "
        "three folds of its own and no hyperparameter search.",
    ),
    PublishedFigure(THREE_CLASS_AUC, 0.788, _COLOUR_MODEL, BIOMARKER_STUDY, _EXTERNAL),
    PublishedFigure(THREE_CLASS_AUC, 0.810, _FUSED_MODEL, BIOMARKER_STUDY, _EXTERNAL),
    PublishedFigure(PLUS_AUC, 0.959, _COLOUR_MODEL, BIOMARKER_STUDY, _EXTERNAL),
    PublishedFigure(PLUS_AUC, 0.962, _FUSED_MODEL, BIOMARKER_STUDY, _EXTERNAL),
    PublishedFigure(LOWEST_GRADER_AUC, 0.930, _PROBE_MODEL, ROP_BENCH, _HOLDOUT),
    PublishedFigure(HIGHEST_GRADER_AUC, 0.996, _PROBE_MODEL, ROP_BENCH, _HOLDOUT),
    PublishedFigure(
        MODEL_KAPPA,
        0.784,
        _PROBE_MODEL,
        ROP_BENCH,
        "Computed on all photographs, including those it was trained on, with a threshold set to "
        "match the test set's prevalence. Both favour it.",
    ),
    PublishedFigure(
        GRADER_KAPPA,
        0.806,
        "None",
        ROP_BENCH,
        "The same votes, but on all photographs. A large gap means that ropml's exclusions have "
        "changed the task.",
    ),
)


def compare_with_published(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return a row per published figure, with ropml's value, low and high for the same metric.

    Args:
        predictions: A row per image, with patient, label, p_CLASS, flagged_plus and the graders'
            votes.
    """
    estimates = _estimate_metrics(predictions)
    return pd.DataFrame(
        figure._asdict() | estimates[figure.metric]._asdict() for figure in PUBLISHED_FIGURES
    )


def _estimate_metrics(predictions: pd.DataFrame) -> dict[str, Estimate]:
    patient_indices = pd.factorize(predictions["patient"])[0]
    class_aucs = [
        estimate_auc(
            predictions[f"p_{name}"].to_numpy(),
            (predictions["label"] == name).to_numpy(bool),
            patient_indices,
        )
        for name in CLASSES
    ]
    scores, flags = predictions["p_plus"].to_numpy(), predictions["flagged_plus"].to_numpy(int)
    # For each grader, a mask of the images graded, and whether each was graded plus.
    readings = [
        (votes.isin(CLASSES).to_numpy(), votes.isin(["plus"]).to_numpy(int))
        for _, votes in select_votes(predictions).items()
    ]
    readings = [(mask, votes) for mask, votes in readings if len(set(votes[mask])) == 2]
    grader_aucs = sorted(
        estimate_auc(scores[mask], votes[mask] == 1, patient_indices[mask])
        for mask, votes in readings
    ) or [Estimate(np.nan)]
    # With two classes, quadratic weights give Cohen's unweighted kappa.
    model_kappas = [
        estimate_kappa(votes[mask], flags[mask], patient_indices[mask]) for mask, votes in readings
    ]
    grader_kappas = [
        estimate_kappa(first[mask], second[mask], patient_indices[mask])
        for (first_mask, first), (second_mask, second) in combinations(readings, 2)
        if (mask := first_mask & second_mask).sum() >= MIN_PAIR_IMAGE_COUNT
        and np.ptp(first[mask])
        and np.ptp(second[mask])
    ]
    return {
        THREE_CLASS_AUC: _average_estimates(class_aucs),
        PLUS_AUC: class_aucs[-1],
        LOWEST_GRADER_AUC: grader_aucs[0],
        HIGHEST_GRADER_AUC: grader_aucs[-1],
        MODEL_KAPPA: _average_estimates(model_kappas),
        GRADER_KAPPA: _average_estimates(grader_kappas),
    }


def _average_estimates(estimates: list[Estimate]) -> Estimate:
    """Average the bounds too. That assumes perfectly correlated errors, so it is conservative."""
    return Estimate(*np.mean(estimates, axis=0)) if estimates else Estimate(np.nan)
