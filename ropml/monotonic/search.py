"""Hyperparameter search with Optuna: one study per training set, run in lockstep."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
import pandas as pd
from pydantic import Field
from sklearn.base import clone
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from tqdm import tqdm

from ropml.errors import InputError
from ropml.monotonic.estimator import MonotonicClassifier, fit_together
from ropml.settings import Settings

TUNED_HYPERPARAMETERS = ("monotonic_layers", "free_layers", "merged_layers", "width", "penalty")


class SearchSettings(Settings):
    trials: int = Field(
        12, ge=1, description="Trials per outer fold. The first uses the default hyperparameters."
    )
    folds: int = Field(
        4, ge=2, description="Inner cross-validation folds, which score each trial by log loss."
    )


@dataclass(frozen=True)
class TabularDataset:
    """The arguments of `MonotonicClassifier.fit`."""

    X: pd.DataFrame
    y: np.ndarray
    groups: np.ndarray | None

    def take(self, rows: np.ndarray) -> "TabularDataset":
        groups = None if self.groups is None else self.groups[rows]
        return TabularDataset(self.X.iloc[rows], self.y[rows], groups)

    def split(self, folds: int, seed: int) -> list[tuple["TabularDataset", "TabularDataset"]]:
        """Return each stratified fold's training and test set, which have no group in common."""
        units = pd.Series(np.arange(len(self.y)) if self.groups is None else self.groups)
        counts = units.groupby(self.y).nunique()
        if counts.min() < folds:
            raise InputError(
                f"{folds} folds need as many {'rows' if self.groups is None else 'groups'} of each "
                f"class, but {counts.idxmin()} has {counts.min()} here. Use fewer folds."
            )
        splitter_class = StratifiedKFold if self.groups is None else StratifiedGroupKFold
        splits = splitter_class(folds, shuffle=True, random_state=seed).split(
            self.X, self.y, self.groups
        )
        pairs = [(self.take(train), self.take(test)) for train, test in splits if len(test)]
        if any(set(train.y) != set(self.y) for train, _ in pairs):
            raise InputError("One fold contains all groups of a class. Change `seed` or `folds`.")
        return pairs


def fit_clones(
    base: MonotonicClassifier,
    param_sets: Sequence[dict[str, Any]],
    datasets: Sequence[TabularDataset],
) -> list[MonotonicClassifier]:
    """Fit one clone of `base` per pair of hyperparameters and dataset."""
    models = [clone(base).set_params(**params) for params in param_sets]
    fit_together(models, [(data.X, data.y, data.groups) for data in datasets])
    return models


def search_hyperparameters(
    base: MonotonicClassifier,
    training_sets: Sequence[TabularDataset],
    settings: SearchSettings,
    seed: int,
) -> list[pd.DataFrame]:
    """Return each training set's trials, with their hyperparameters, sorted by `log_loss`.

    A study uses only its own training set, so the other rows give an unbiased test of its result.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # Single networks score the trials, so that the search's cost is independent of the ensemble.
    base = clone(base).set_params(ensemble_size=1)
    splits = [dataset.split(settings.folds, seed) for dataset in training_sets]
    studies = [
        optuna.create_study(
            sampler=optuna.samplers.TPESampler(n_startup_trials=6, seed=seed + index)
        )
        for index in range(len(splits))
    ]
    default_params = {name: getattr(base, name) for name in TUNED_HYPERPARAMETERS}
    histories: list[list[dict[str, Any]]] = [[] for _ in studies]
    for study in studies:
        study.enqueue_trial(default_params)
    for _ in tqdm(range(settings.trials), "Trials", leave=False):
        trials = [study.ask() for study in studies]
        suggested_params = [_suggest_hyperparameters(trial) for trial in trials]
        models = iter(
            fit_clones(
                base,
                [
                    params
                    for params, folds in zip(suggested_params, splits, strict=True)
                    for _ in folds
                ],
                [train for folds in splits for train, _ in folds],
            )
        )
        for study, trial, params, folds, history in zip(
            studies, trials, suggested_params, splits, histories, strict=True
        ):
            loss = float(
                np.hstack([_compute_log_losses(next(models), test) for _, test in folds]).mean()
            )
            study.tell(trial, loss)
            history.append({"trial": trial.number, **params, "log_loss": loss})
    return [pd.DataFrame(history).sort_values("log_loss", kind="stable") for history in histories]


def get_best_hyperparameters(trials: pd.DataFrame) -> dict[str, Any]:
    return trials[list(TUNED_HYPERPARAMETERS)].to_dict("records")[0]


def _suggest_hyperparameters(trial: optuna.Trial) -> dict[str, Any]:
    suggested_params = {name: trial.suggest_int(name, 1, 3) for name in TUNED_HYPERPARAMETERS[:3]}
    # As in Silva et al., the free stream is at least as deep as the monotonic one.
    suggested_params["monotonic_layers"] = min(
        suggested_params["monotonic_layers"], suggested_params["free_layers"]
    )
    return suggested_params | {
        "width": trial.suggest_int("width", 8, 16, step=8),
        "penalty": trial.suggest_float("penalty", 1, 16, log=True),
    }


def _compute_log_losses(model: MonotonicClassifier, test: TabularDataset) -> np.ndarray:
    is_label = test.y[:, None] == model.classes_
    return -np.log(model.predict_proba(test.X)[is_label].clip(1e-15))
