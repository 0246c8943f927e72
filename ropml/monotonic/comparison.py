"""Table 1 of Silva et al.: the network and its baselines, cross-validated on the same folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from sklearn.base import clone
from sklearn.metrics import average_precision_score, roc_auc_score

from ropml.monotonic.baselines import (
    ModelPredictions,
    run_logistic_baseline,
    run_nearest_neighbour_baseline,
    run_tree_baseline,
)
from ropml.monotonic.coding import Ordinal
from ropml.monotonic.estimator import MonotonicClassifier
from ropml.monotonic.explanations import EXPLANATION_KINDS, compute_mean_scores
from ropml.monotonic.search import (
    SearchSettings,
    TabularDataset,
    fit_clones,
    get_best_hyperparameters,
    search_hyperparameters,
)
from ropml.settings import Settings

TUNED_MODEL = "tuned network"
# A stored params.yaml that omits these keeps the defaults of `ComparisonSettings`.
NEW_PROJECT_SETTINGS: dict[str, Any] = {"ensemble_size": 5, "penalty": 6.0}


class ComparisonSettings(Settings):
    folds: int = Field(
        10, ge=2, description="Stratified outer cross-validation folds, which give all metrics."
    )
    repeats: int = Field(1, ge=1, description="Repetitions of cross-validation with new folds.")
    seed: int = Field(
        0, ge=0, lt=2**31, description="Seed of the folds, searches and initial weights."
    )
    depth: float = Field(
        0.95, gt=0, le=1, description="Fraction of the features' impact that an explanation keeps."
    )
    ensemble_size: int = Field(
        1, ge=1, le=100, description="Networks whose log-odds are averaged, in each model."
    )
    penalty: float = Field(
        4.0, ge=1, le=16, description="L2 penalty of the default network, and of the first trial."
    )
    tree_levels: int = Field(4, ge=1, description="Maximum depth of the baseline decision tree.")
    search: SearchSettings = Field(
        SearchSettings(), description="Hyperparameter search on each outer fold's training rows."
    )


@dataclass(frozen=True)
class ModelComparison:
    """Every table has a `repeat` column. `choices` and `cases` describe the tuned network."""

    predictions: pd.DataFrame  # model, roc, pr, pooled_roc
    explanations: pd.DataFrame  # model, kind, correctness, completeness, compactness, empty
    choices: pd.DataFrame  # fold, and its selected hyperparameters
    cases: pd.DataFrame  # each held-out row's prediction and explanation texts


def build_classification_tasks(
    y: np.ndarray, ordered: list[Any] | None
) -> dict[str, tuple[np.ndarray, Any]]:
    """Return (labels, class order) by task name: each ordinal binarisation, then all classes."""
    tasks = {}
    if ordered and len(ordered) > 2:
        for cut in range(1, len(ordered)):
            names = [" or ".join(map(str, subset)) for subset in (ordered[:cut], ordered[cut:])]
            tasks[" vs ".join(names)] = (np.where(np.isin(y, ordered[:cut]), *names), names)
    classes = ordered or np.unique(y).tolist()
    name = " vs ".join(map(str, classes)) if len(classes) == 2 else "all classes"
    return tasks | {name: (y, ordered)}


def compare_models(
    base: MonotonicClassifier, dataset: TabularDataset, settings: ComparisonSettings
) -> ModelComparison:
    """Run repeated nested cross-validation of `base`, its tuned clones and the baselines."""
    base = clone(base).set_params(ensemble_size=settings.ensemble_size, penalty=settings.penalty)
    repeats = [
        _cross_validate_models(base, dataset, settings, repeat)
        for repeat in range(settings.repeats)
    ]
    return ModelComparison(
        *(
            pd.concat(
                [table.assign(repeat=index) for index, table in enumerate(tables)],
                ignore_index=True,
            )
            for tables in zip(*repeats, strict=True)
        )
    )


def _cross_validate_models(
    base: MonotonicClassifier, dataset: TabularDataset, settings: ComparisonSettings, repeat: int
) -> list[pd.DataFrame]:
    """Return the tables of `ModelComparison` for one repetition."""
    seed, depth = settings.seed + repeat, settings.depth
    train_sets, test_sets = zip(*dataset.split(settings.folds, seed), strict=True)
    best_params = [
        get_best_hyperparameters(trials)
        for trials in search_hyperparameters(base, train_sets, settings.search, seed)
    ]
    networks = {
        "default network": fit_clones(base, [{"random_state": seed}] * len(train_sets), train_sets),
        TUNED_MODEL: fit_clones(
            base, [{"random_state": seed, **params} for params in best_params], train_sets
        ),
    }
    folds = []
    for fold_index, test in enumerate(test_sets):
        cases, values = networks[TUNED_MODEL][fold_index].cases_, test.X.to_numpy(float)
        folds.append(
            {
                "tree": run_tree_baseline(cases, values, settings.tree_levels),
                "1-NN": run_nearest_neighbour_baseline(cases, values, depth),
                "logistic regression": run_logistic_baseline(cases, values),
                **{
                    name: _run_network(fold_networks[fold_index], test, depth)
                    for name, fold_networks in networks.items()
                },
            }
        )
    classes = np.unique(dataset.y)
    # With two classes, the higher one is positive. With more, each is scored against the rest.
    coding = networks[TUNED_MODEL][0].coding_
    positive = (
        coding.ranks > 0 if isinstance(coding, Ordinal) and len(classes) == 2 else slice(None)
    )
    targets = [(test.y[:, None] == classes)[:, positive] for test in test_sets]
    predictions = [
        {
            "model": name,
            **_compute_aucs(targets, [fold[name].probabilities[:, positive] for fold in folds]),
        }
        for name in folds[0]
    ]
    explanations = [
        {"model": name, "kind": kind}
        | compute_mean_scores([item for fold in folds for item in fold[name].explanations[kind]])
        for name, model_predictions in folds[0].items()
        for kind in model_predictions.explanations
    ]
    case_tables = [
        pd.DataFrame(
            {
                "row": test.X.index,
                "fold": fold_index,
                "label": test.y,
                "predicted": classes[fold[TUNED_MODEL].probabilities.argmax(axis=1)],
                "probability": fold[TUNED_MODEL].probabilities.max(axis=1),
                **{
                    kind: list(map(str, fold[TUNED_MODEL].explanations[kind]))
                    for kind in EXPLANATION_KINDS
                },
            }
        )
        for fold_index, (test, fold) in enumerate(zip(test_sets, folds, strict=True))
    ]
    choices = pd.DataFrame(best_params).reset_index(names="fold")
    return [pd.DataFrame(predictions), pd.DataFrame(explanations), choices, pd.concat(case_tables)]


def _run_network(
    network: MonotonicClassifier, test: TabularDataset, depth: float
) -> ModelPredictions:
    explanations = network.explain(test.X, test.groups, depth)
    by_kind = {kind: [getattr(item, kind) for item in explanations] for kind in EXPLANATION_KINDS}
    narrow = network.explain(test.X, test.groups, depth, broaden=False)
    by_kind = {"rule": by_kind["rule"], "narrow rule": [item.rule for item in narrow]} | by_kind
    return ModelPredictions(network.predict_proba(test.X), by_kind)


def _compute_aucs(targets: list[np.ndarray], probabilities: list[np.ndarray]) -> dict[str, float]:
    """Average each AUC over the folds with both target values, then over the positive classes."""

    def compute_mean(metric: Any, folds: list[tuple[np.ndarray, np.ndarray]]) -> float:
        scores = [
            [
                metric(target, score) if target.any() and not target.all() else np.nan
                for target, score in zip(*fold, strict=True)
            ]
            for fold in ((y_true.T, y_score.T) for y_true, y_score in folds)
        ]
        return float(pd.DataFrame(scores).mean().mean(skipna=False))

    # Rounding makes equal rows tie regardless of their position in a batch.
    folds = [
        (y_true, y_score.round(12)) for y_true, y_score in zip(targets, probabilities, strict=True)
    ]
    pooled = [(np.vstack(targets), np.vstack(probabilities).round(12))]
    return {
        "roc": compute_mean(roc_auc_score, folds),
        "pr": compute_mean(average_precision_score, folds),
        "pooled_roc": compute_mean(roc_auc_score, pooled),
    }
