"""Hyperparameter search with Optuna, by cross-validation over patient-grouped folds."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState
from scipy.stats import rankdata
from tqdm import tqdm

from ropml.classifier.settings import Hyperparameters, SearchRange, SearchSpace, TuneSettings
from ropml.errors import InputError

FINISHED_STATES = (TrialState.COMPLETE, TrialState.PRUNED)
MIN_TRIALS_FOR_IMPORTANCE = 8
# Keys of a trial's user attributes in Optuna's storage.
TRIAL_INDEX_KEY = "turn"  # unlike Optuna's trial number, it does not count killed trials
HYPERPARAMETERS_KEY = "chosen"
COMBINATION_KEY = "combination"

# Takes the hyperparameters, the validation fold, and a keyword argument for each of `choices`.
# Returns the fold's loss after each epoch, and the selected epoch count.
FitFold = Callable[..., tuple[list[float], int]]


def tune_hyperparameters(
    fit_fold: FitFold,
    folds: Sequence[int],
    settings: TuneSettings,
    storage: str | optuna.storages.BaseStorage,
    study_name: str,
    choices: Mapping[str, Sequence[str]] | None = None,
    is_adaptive: bool = True,
) -> list[FrozenTrial]:
    """Run or resume a search that minimises the mean validation loss over `folds`.

    Args:
        fit_fold: Trains on all folds but one.
        folds: The fold indices.
        settings: The trial count, seed and search space.
        storage: Optuna's storage, or its URL.
        study_name: The Optuna study. Its finished trials are not repeated.
        choices: The values of each categorical parameter. The first trials take each combination
            with the middle of each range and are never pruned, even beyond `settings.trials`.
        is_adaptive: Whether the sampler learns from the losses. If not, a trial's values depend
            only on the seed and its index, so that searches over different folds can share fits.

    Returns:
        The trials in order. Their user attributes hold HYPERPARAMETERS_KEY, COMBINATION_KEY, and
        each fold's losses (`curves`) and selected `epochs`. A trial that `diverged` is pruned, so
        that the sampler avoids its values.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=2)
    study = optuna.create_study(
        storage=storage, study_name=study_name, load_if_exists=True, pruner=pruner
    )
    for killed_trial in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(killed_trial.number, state=TrialState.FAIL)
    midpoints = {
        name: value.midpoint for name, value in settings.space if isinstance(value, SearchRange)
    }
    choices = choices or {}
    combinations = [
        dict(zip(choices, values, strict=True)) for values in product(*choices.values())
    ]

    def get_finished_trials() -> dict[int, FrozenTrial]:
        return {
            trial.user_attrs[TRIAL_INDEX_KEY]: trial
            for trial in study.get_trials(states=FINISHED_STATES)
        }

    def run_trial(trial_index: int) -> None:
        # Seeding by `trial_index` makes a resumed search identical to an uninterrupted one.
        seed = int(np.random.SeedSequence([settings.seed, trial_index]).generate_state(1)[0])
        study.sampler = (
            optuna.samplers.TPESampler(seed=seed, n_startup_trials=5)
            if is_adaptive
            else optuna.samplers.RandomSampler(seed)
        )
        # So that even a short search tries each combination with moderate values.
        if is_initial := trial_index < len(combinations):
            study.sampler = optuna.samplers.PartialFixedSampler(
                midpoints | combinations[trial_index], study.sampler
            )
        trial = study.ask()
        trial.set_user_attr(TRIAL_INDEX_KEY, trial_index)
        hyperparameters = _suggest_hyperparameters(trial, settings.space)
        combination = _suggest_combination(trial, choices)
        fit = partial(fit_fold, hyperparameters, **combination)
        loss = _run_cross_validation(trial, fit, folds, can_prune=not is_initial)
        study.tell(trial, loss, TrialState.PRUNED if loss is None else TrialState.COMPLETE)

    # A search space without ranges has only one distinct trial per combination.
    trial_count = max(len(combinations), settings.trials if midpoints else 1)
    pending_indices = sorted(set(range(trial_count)) - set(get_finished_trials()))
    finished_count = trial_count - len(pending_indices)
    for index in tqdm(pending_indices, "Tuning", trial_count, initial=finished_count, unit="trial"):
        run_trial(index)
    trials = get_finished_trials()
    return [trials[index] for index in range(trial_count)]


def select_learning_rate(
    fit_fold: FitFold, fold: int, hyperparameters: Hyperparameters, rates: Sequence[float]
) -> Hyperparameters:
    """Return `hyperparameters` with the one of `rates` that has the lowest loss on `fold`."""

    def compute_loss(values: Hyperparameters) -> float:
        curve, epoch_count = fit_fold(values, fold)
        return curve[epoch_count - 1] if np.isfinite(curve).all() else np.inf

    return min(
        (hyperparameters.model_copy(update={"learning_rate": rate}) for rate in rates),
        key=compute_loss,
    )


def select_out_of_fold_epochs(best_epochs: Sequence[int]) -> list[int]:
    """Return, for each fold, the median of the other folds' best epochs.

    A fold's logits at its own best epoch were selected on its labels, and would bias calibration.
    """
    return [round(np.median(np.delete(best_epochs, index))) for index in range(len(best_epochs))]


def select_best_trial(trials: list[FrozenTrial]) -> tuple[FrozenTrial, int]:
    """Return the complete trial with the lowest loss, and the median of its folds' epoch counts.

    Raises:
        InputError: If no trial is complete.
    """
    complete_trials = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    if not complete_trials:
        raise InputError(
            "Every trial diverged to a non-finite loss. "
            "Lower tune.space.learning_rate in params.yaml."
        )
    best_trial = min(complete_trials, key=lambda trial: trial.values[0])
    return best_trial, round(np.median(best_trial.user_attrs["epochs"]))


def compute_importances(trials: list[FrozenTrial]) -> dict[str, float]:
    """Return each hyperparameter's fANOVA importance for the trials' ranks on the first fold.

    Pruned trials also ran that fold. The result is empty below MIN_TRIALS_FOR_IMPORTANCE distinct
    ranks, where fANOVA often selects the wrong hyperparameter, as Optuna's default method does.
    """
    scored_trials = [trial for trial in trials if trial.intermediate_values]
    ranks = rankdata([trial.intermediate_values[0] for trial in scored_trials])
    if len(set(ranks)) < MIN_TRIALS_FOR_IMPORTANCE:
        return {}
    study = optuna.create_study()
    for trial, rank in zip(scored_trials, ranks, strict=True):
        study.add_trial(
            optuna.create_trial(value=rank, params=trial.params, distributions=trial.distributions)
        )
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.FanovaImportanceEvaluator(seed=0)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _suggest_hyperparameters(trial: optuna.Trial, space: SearchSpace) -> Hyperparameters:
    values = {
        name: trial.suggest_float(name, **dict(value)) if isinstance(value, SearchRange) else value
        for name, value in space
    }
    trial.set_user_attr(HYPERPARAMETERS_KEY, values)
    return Hyperparameters(**values)


def _suggest_combination(
    trial: optuna.Trial, choices: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    combination = {
        name: trial.suggest_categorical(name, values) if len(values) > 1 else values[0]
        for name, values in choices.items()
    }
    trial.set_user_attr(COMBINATION_KEY, combination)
    return combination


def _run_cross_validation(
    trial: optuna.Trial, fit_fold: FitFold, folds: Sequence[int], can_prune: bool
) -> float | None:
    """Return the mean validation loss, or None if `trial` diverges or is pruned."""
    curves, epoch_counts, losses = [], [], []
    for step, fold in enumerate(folds):
        curve, epoch_count = fit_fold(fold)
        if not np.isfinite(curve).all():
            trial.set_user_attr("diverged", True)
            return None
        curves.append(curve)
        epoch_counts.append(epoch_count)
        losses.append(curve[epoch_count - 1])
        trial.set_user_attr("curves", curves)
        trial.set_user_attr("epochs", epoch_counts)
        mean_loss = float(np.mean(losses))
        trial.report(mean_loss, step)
        if can_prune and fold != folds[-1] and trial.should_prune():
            return None
    return mean_loss
