"""Evaluating a study's classifier on its own held-out images or on an external cohort."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ropml.classifier.decision_rules import DecisionRules
from ropml.classifier.held_out import HeldOutPredictions, PooledPredictions
from ropml.classifier.label_errors import rank_label_errors
from ropml.classifier.saved import ModelCard
from ropml.study import paths
from ropml.study.birth_data import BIRTH_WEIGHT, GESTATIONAL_AGE, read_birth_data
from ropml.study.datasets import read_training_set
from ropml.study.decision_rules import read_decision_rules
from ropml.study.evaluate_settings import ClassifierEvaluateSettings
from ropml.study.protocol import read_out_of_fold_logits
from ropml.study.settings import read_section
from ropml.study.subgroups import assign_groups

BASELINE_SCOPE = "random forest on the 143 features"
REFERENCE_SCOPE = "Inception-V1 on vessel maps"
BIRTH_SCOPE_PREFIX = "logistic regression on "  # the names of its inputs follow
# The counterpart of that baseline, if some images have no birth data.
BIRTH_SUBSET_SCOPE = "the classifier, on photographs with birth data"

# Other models' predictions by scope. None is a model that could not be fitted for these images.
Comparators = Mapping[str, HeldOutPredictions | None]


def read_evaluate_settings(study_directory: Path) -> ClassifierEvaluateSettings:
    return read_section("evaluate", ClassifierEvaluateSettings, study_directory / paths.PARAMS)


def fit_rules(
    training_set: pd.DataFrame, tuning_directory: Path, settings: ClassifierEvaluateSettings
) -> tuple[DecisionRules, np.ndarray]:
    """Return a model's rules and its out-of-fold probabilities, calibrated as the model is."""
    from ropml.classifier.calibration import Calibration

    rows, logits = read_out_of_fold_logits(training_set, tuning_directory)
    calibration = Calibration.fit(logits, rows["label"].cat.codes.to_numpy(int))
    probabilities = calibration.compute_probabilities(logits)
    rules = DecisionRules.fit(probabilities, rows, settings.sensitivity, settings.coverage)
    return rules, probabilities


def evaluate_classifier(
    study_directory: Path,
    card: ModelCard,
    table: pd.DataFrame,
    probabilities: np.ndarray,
    features: pd.DataFrame,
    group_specifications: list[str],
    comparators: Mapping[str, HeldOutPredictions],
) -> dict[str, pd.DataFrame]:
    """Evaluate the predictions of a study's stored model on an external cohort.

    Args:
        study_directory: The study on whose training set the baselines are fitted.
        card: The classifier's model card.
        table: A row per graded image, with id, patient, a categorical label and any group columns.
        probabilities: Shape (image_count, class_count), in the order of `table`.
        features: The vessel features, with an `id` column that covers `table`.
        group_specifications: The result of `resolve_group_columns`.
        comparators: By scope, the predictions of other models than the baselines.

    Returns:
        The tables of `build_evaluation_tables`, and label_errors.
    """
    settings, rules = read_evaluate_settings(study_directory), read_decision_rules(study_directory)
    part = HeldOutPredictions(table.reset_index(drop=True), probabilities, card.thresholds, rules)
    training_features = pd.read_parquet(study_directory / paths.FEATURES)
    training_set = read_training_set(study_directory)
    baselines = predict_baselines(
        training_set, training_features, part, features, settings, is_external=True
    )
    scopes = {**comparators, **baselines}
    tables = summarize_predictions([part], [scopes], group_specifications, settings)
    label_errors = rank_label_errors(
        part.rows.drop(columns="split", errors="ignore"), probabilities
    )
    return tables | {"label_errors": label_errors}


def predict_baselines(
    training_set: pd.DataFrame,
    training_features: pd.DataFrame,
    part: HeldOutPredictions,
    features: pd.DataFrame,
    settings: ClassifierEvaluateSettings,
    is_external: bool = False,
) -> dict[str, HeldOutPredictions | None]:
    """Fit the baselines on `training_set`, and return their `Comparators` for `part`.

    The birth baseline has the same inputs in every split of a study. With `is_external`, it has
    those that both cohorts have.
    """
    from ropml.study.baselines import predict_forest, predict_from_birth_data

    rows = part.rows
    baselines: dict[str, HeldOutPredictions | None] = {
        BASELINE_SCOPE: predict_forest(training_set, training_features, rows, features)
    }
    training_data, data = (
        read_birth_data(table, settings.gestational_age, settings.birth_weight)
        for table in (training_set, rows)
    )
    training_data, data = training_data.align(data, "inner" if is_external else "outer", axis=1)
    names = [name for name in (GESTATIONAL_AGE, BIRTH_WEIGHT) if name in data]
    if data.notna().any(axis=None):
        baselines[BIRTH_SCOPE_PREFIX + " and ".join(names)] = predict_from_birth_data(
            training_set, training_data[names], rows, data[names], part.rules
        )
    return baselines


def summarize_predictions(
    parts: Sequence[HeldOutPredictions],
    comparators: Sequence[Comparators],
    group_specifications: list[str],
    settings: ClassifierEvaluateSettings,
) -> dict[str, pd.DataFrame]:
    """Pool the predictions of one or more models, and return `build_evaluation_tables`' result.

    Args:
        parts: One for each model. With several, each outer fold is also scored as a subgroup.
        comparators: For each of `parts`, other models' predictions. A model that could not be
            fitted for one part is omitted for all, since the other parts are a biased sample.
        group_specifications: The result of `resolve_group_columns`.
        settings: The study's.
    """
    from ropml.classifier.evaluation_tables import build_evaluation_tables

    comparator_parts = defaultdict(list)
    for scopes in comparators:
        for scope, part in scopes.items():
            comparator_parts[scope].append(part)
    predictions, fold_columns = PooledPredictions.from_parts(parts), ["fold"] if parts[1:] else []
    pooled_comparators = {}
    for scope, items in comparator_parts.items():
        if not all(items):
            continue
        pooled_comparators[scope] = pooled = PooledPredictions.from_parts([*filter(None, items)])
        is_scored = predictions.rows["id"].isin(pooled.rows["id"]).to_numpy()
        if scope.startswith(BIRTH_SCOPE_PREFIX) and not is_scored.all():
            pooled_comparators[BIRTH_SUBSET_SCOPE] = predictions.select_rows(
                predictions.rows[is_scored], predictions.probabilities[is_scored]
            )
    return build_evaluation_tables(
        predictions,
        pooled_comparators,
        assign_groups(predictions.rows, [*group_specifications, *fold_columns]),
        settings.kappa_margin,
    )
