"""Evaluate each classifier on images that its training and model selection never used."""

from pathlib import Path

import numpy as np
import pandas as pd

from ropml.classifier.decision_rules import DecisionRules
from ropml.classifier.held_out import HeldOutPredictions
from ropml.classifier.label_errors import rank_label_errors
from ropml.classifier.saved import load_classifier
from ropml.study import paths
from ropml.study.birth_data import check_birth_columns
from ropml.study.datasets import open_inputs
from ropml.study.decision_rules import write_decision_rules
from ropml.study.evaluate_settings import ClassifierEvaluateSettings
from ropml.study.evaluation import (
    REFERENCE_SCOPE,
    fit_rules,
    predict_baselines,
    summarize_predictions,
)
from ropml.study.protocol import (
    REFERENCE,
    get_final_split,
    list_evaluation_splits,
    select_evaluated_rows,
)
from ropml.study.settings import read_section
from ropml.study.subgroups import resolve_group_columns
from ropml.study.tables import to_json_float, write_json, write_tables


def run() -> None:
    settings = read_section("evaluate", ClassifierEvaluateSettings)
    usable, features = pd.read_parquet(paths.USABLE), pd.read_parquet(paths.FEATURES)
    groups = resolve_group_columns(select_evaluated_rows(usable), settings.by, "evaluate.by")
    check_birth_columns(usable, settings.gestational_age, settings.birth_weight)
    parts, comparators = [], []
    for split in list_evaluation_splits(usable):
        training_set, rows = split.training_set, split.evaluated_set
        rules, _ = fit_rules(training_set, split.tuning_directory, settings)
        parts.append(_predict_rows(split.classifier_path, rows, rules))
        scopes = {}
        if split.reference_path.exists():
            rules, _ = fit_rules(training_set, split.tuning_directory / REFERENCE, settings)
            scopes[REFERENCE_SCOPE] = _predict_rows(split.reference_path, rows, rules)
        baselines = predict_baselines(training_set, features, parts[-1], features, settings)
        comparators.append(scopes | baselines)
    tables = summarize_predictions(parts, comparators, groups, settings)

    final_split = get_final_split(usable)
    rules, training_probabilities = fit_rules(final_split.training_set, paths.TUNING, settings)
    write_decision_rules(rules)
    # Evaluated images have their evaluated probabilities; a holdout's training set has its folds'.
    probabilities = np.empty((len(usable), len(rules.classes)))
    probabilities[~final_split.is_evaluated] = training_probabilities
    for part in parts:
        probabilities[usable.index.get_indexer(part.rows.index)] = part.probabilities
    write_tables(paths.EVALUATION, **tables, label_errors=rank_label_errors(usable, probabilities))
    _write_metrics(tables)


def _predict_rows(path: Path, rows: pd.DataFrame, rules: DecisionRules) -> HeldOutPredictions:
    classifier = load_classifier(path)
    card = classifier.card
    probabilities = classifier.predict_probabilities(open_inputs(card.input_spec, rows["id"]))
    return HeldOutPredictions(rows, probabilities, card.thresholds, rules)


def _write_metrics(tables: dict[str, pd.DataFrame]) -> None:
    metrics = tables["evaluation"]
    auc_rows, overall_rows = metrics.query("metric == 'auc'"), metrics.query("label == ''")
    overall_metrics = {row.metric: to_json_float(row.value) for row in overall_rows.itertuples()}
    aucs = {row.label: to_json_float(row.value) for row in auc_rows.itertuples()}
    write_json(paths.EVALUATION / "metrics.json", {"auc": aucs, **overall_metrics})
