import numpy as np
import pytest
from optuna.storages import InMemoryStorage

from ropml import InputError
from ropml.classifier.settings import Hyperparameters, SearchSpace, TuneSettings
from ropml.classifier.tuning import (
    COMBINATION_KEY,
    compute_importances,
    select_best_trial,
    select_learning_rate,
    select_out_of_fold_epochs,
    tune_hyperparameters,
)
from ropml.study.model_search import build_trial_tables


def test_select_out_of_fold_epochs_ignores_each_folds_own_best():
    assert select_out_of_fold_epochs([1, 5, 9]) == [7, 5, 3]
    assert select_out_of_fold_epochs([40, 5, 9])[0] == 7


def fit_quadratic_loss(hyperparameters, fold):
    """Return a loss curve with its minimum at a learning rate of 3e-5, after two epochs."""
    min_loss = (np.log10(hyperparameters.learning_rate / 3e-5)) ** 2 + fold / 10
    return [min_loss + 1, min_loss, min_loss + 0.5], 2


def test_tune_hyperparameters_finds_the_minimum_prunes_and_resumes(tmp_path):
    settings, storage = TuneSettings(trials=12), f"sqlite:///{tmp_path / 'optuna.db'}"
    trials = tune_hyperparameters(fit_quadratic_loss, [0, 1], settings, storage, "uninterrupted")
    best, epochs = select_best_trial(trials)
    assert trials[0].params["learning_rate"] == pytest.approx(1e-5)
    assert best is min(trials, key=lambda trial: abs(np.log(trial.params["learning_rate"] / 3e-5)))
    assert epochs == 2
    assert any(len(trial.user_attrs["curves"]) == 1 for trial in trials)
    assert compute_importances(trials)["learning_rate"] > 0.5
    assert compute_importances(trials[:5]) == {}

    def interrupt_trial(hyperparameters, fold):
        if hyperparameters.learning_rate == trials[7].params["learning_rate"]:
            raise KeyboardInterrupt
        return fit_quadratic_loss(hyperparameters, fold)

    with pytest.raises(KeyboardInterrupt):
        tune_hyperparameters(interrupt_trial, [0, 1], settings, storage, "killed")
    resumed = tune_hyperparameters(fit_quadratic_loss, [0, 1], settings, storage, "killed")
    assert [(trial.params, trial.state) for trial in resumed] == [
        (trial.params, trial.state) for trial in trials
    ]


def test_select_best_trial_raises_if_every_trial_diverged(tmp_path):
    storage = f"sqlite:///{tmp_path / 'optuna.db'}"
    trials = tune_hyperparameters(
        lambda *_: ([1.0, np.nan], 1), [0, 1], TuneSettings(trials=2), storage, "all"
    )
    assert build_trial_tables(trials, best_trial=None)["trials"].state.tolist() == ["diverged"] * 2
    with pytest.raises(InputError, match="diverged"):
        select_best_trial(trials)


def test_tune_hyperparameters_tries_every_combination_and_finds_the_best():
    def fit_fold(hyperparameters, fold, network, input):
        curve, epochs = fit_quadratic_loss(hyperparameters, fold)
        return [loss + 9 * (network != "c") + 9 * (input != "y") for loss in curve], epochs

    choices = {"network": ["a", "b", "c"], "input": ["x", "y"]}
    storage = InMemoryStorage()
    for trial_count in (1, 9):
        settings = TuneSettings(trials=trial_count)
        trials = tune_hyperparameters(fit_fold, [0, 1], settings, storage, "", choices=choices)
        assert len(trials) == max(6, trial_count)
        assert len({str(trial.user_attrs[COMBINATION_KEY]) for trial in trials[:6]}) == 6
        assert all(trial.state.name == "COMPLETE" for trial in trials[:6])
        best, _ = select_best_trial(trials)
        assert best.user_attrs[COMBINATION_KEY] == {"network": "c", "input": "y"}


def test_non_adaptive_search_draws_the_same_values_whatever_the_losses():
    def draw_values(fit_fold):
        trials = tune_hyperparameters(
            fit_fold, [0, 1], TuneSettings(trials=9), InMemoryStorage(), "", is_adaptive=False
        )
        return [trial.params for trial in trials]

    assert draw_values(fit_quadratic_loss) == draw_values(
        lambda hyperparameters, _: ([hyperparameters.head_penalty], 1)
    )


def test_select_learning_rate_takes_the_best_rate_that_does_not_diverge():
    def fit_fold(hyperparameters, fold):
        diverges = hyperparameters.learning_rate > 2e-5
        return ([0.0, np.nan], 1) if diverges else fit_quadratic_loss(hyperparameters, fold)

    initial = Hyperparameters(learning_rate=1, head_penalty=7, label_smoothing=0)
    selected = select_learning_rate(fit_fold, 0, initial, SearchSpace().learning_rate.list_grid(5))
    assert (selected.learning_rate, selected.head_penalty) == (pytest.approx(1e-5), 7)
