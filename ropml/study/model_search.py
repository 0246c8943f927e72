"""Selecting a network, an input and hyperparameters by cross-validation, and fitting the result."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock
from optuna.trial import FrozenTrial

from ropml.batching import split_into_batches
from ropml.classifier.history import FitHistory, extract_history, flatten_histories
from ropml.classifier.settings import (
    ClassifierSettings,
    Hyperparameters,
    SearchRange,
    SearchSpace,
    TuneSettings,
    get_reference,
    list_candidates,
)
from ropml.classifier.tuning import (
    COMBINATION_KEY,
    HYPERPARAMETERS_KEY,
    FitFold,
    compute_importances,
    select_best_trial,
    select_learning_rate,
    select_out_of_fold_epochs,
    tune_hyperparameters,
)
from ropml.files import write_atomically
from ropml.runtime.fingerprints import compute_fingerprint
from ropml.runtime.source_dependencies import find_source_dependencies
from ropml.runtime.workers import Workers, open_workers
from ropml.study.optuna_storage import open_storage
from ropml.study.settings import read_section
from ropml.study.training_job import (
    ClassifierTrainingJob,
    FittedModel,
    fit_folds,
    fit_model,
    validate_heads,
)

CHOICE_NAMES = ("network", "input")
MAX_JOINT_HEADS = 10  # the pairs of five folds
MIN_VALIDATED_FOLDS = 2  # the other folds select each fold's epoch count

# For each validation fold, in order, the folds that its fit does not train on.
HeldOutSets = dict[int, tuple[int, ...]]


@dataclass(frozen=True, eq=False)
class ModelRecipe:
    """Everything that determines one trained model. It trains on all folds but `held_out`."""

    held_out: tuple[int, ...]
    settings: ClassifierSettings
    hyperparameters: Hyperparameters
    epoch_count: int

    def to_json(self) -> dict[str, Any]:
        """Return the content of best.json, which `ModelSearch.restore` reads."""
        combination = _get_combination(self.settings)
        return {"epochs": self.epoch_count, **dict(self.hyperparameters), **combination}


@dataclass(frozen=True, eq=False)
class ModelSelection(ModelRecipe):
    """The result of a search.

    Attributes:
        logits: Uncalibrated out-of-fold logits for each row of the table. They are NaN in
            `held_out`, and in the folds that `tune.reference_patients` leaves unvalidated.
    """

    trials: list[FrozenTrial]
    best_trial: FrozenTrial
    logits: np.ndarray


class ModelSearch:
    """Searches over the folds of one table. All of them share its cached activations and fits.

    Args:
        table: Rows of the usable images, with `fold`.
        workers: Where the fits run.
        is_adaptive: As in `tune_hyperparameters`.
    """

    def __init__(self, table: pd.DataFrame, workers: Workers, is_adaptive: bool = True) -> None:
        classifier = read_section("classifier", ClassifierSettings)
        self.settings = read_section("tune", TuneSettings)
        self.candidates = list_candidates(classifier, self.settings)
        self.reference = get_reference(classifier, self.settings)
        self.has_reference = self.reference is not None
        self.table, self.workers, self.is_adaptive = table, workers, is_adaptive
        self.labels, self.folds = (
            table["label"].cat.codes.to_numpy(int),
            table["fold"].to_numpy(int),
        )
        self.class_count = len(table["label"].cat.categories)
        self._jobs: dict[ClassifierSettings, tuple[ClassifierTrainingJob, Any]] = {}

    def select(
        self,
        held_out: tuple[int, ...] = (),
        reference: bool = False,
        candidate: ClassifierSettings | None = None,
        reuse_pairs: bool = False,
    ) -> ModelSelection:
        """Run or resume the search on the folds that are not in `held_out`.

        Args:
            held_out: The folds whose labels the result must not depend on.
            reference: Whether to search only Inception-V1 on vessel maps.
            candidate: If given, the best trial is chosen among this candidate's.
            reuse_pairs: Whether each trial's fit also leaves out the next fold. Nested searches
                have cached those fits. The result's `logits` never use them.
        """
        all_folds = np.unique(self.folds).tolist()
        # In this order, two outer folds start with the same pair, so pruned trials share fits.
        folds = sorted(
            set(all_folds) - set(held_out), key=lambda fold: (fold + sum(held_out)) % len(all_folds)
        )
        if reference and self.settings.reference_patients:
            folds = _select_first_folds(self.table, folds, self.settings.reference_patients)
        candidates = self._get_candidates(reference)
        held_out_sets = {
            fold: _add_fold((*held_out, next_fold) if reuse_pairs else held_out, fold)
            for fold, next_fold in zip(folds, [*folds[1:], folds[0]], strict=True)
        }
        space, is_frozen = self.settings.space, not candidates[0].fine_tune
        rate_count = self.settings.reference_learning_rates
        if reference and rate_count and candidates[0].fit_head_first:
            space = self._tune_in_stages(candidates[0], held_out_sets, rate_count)
        trials = self._run_trials(space, candidates, held_out_sets, is_frozen)
        best_trial, best_epoch_count = select_best_trial(
            [
                trial
                for trial in trials
                if not candidate or trial.user_attrs[COMBINATION_KEY] == _get_combination(candidate)
            ]
        )
        settings = _find_candidate(candidates, best_trial.user_attrs[COMBINATION_KEY])
        hyperparameters = Hyperparameters(**best_trial.user_attrs[HYPERPARAMETERS_KEY])
        logits = np.full((len(self.table), self.class_count), np.nan)
        epoch_counts = select_out_of_fold_epochs(best_trial.user_attrs["epochs"])
        for fold, epoch_count in zip(folds, epoch_counts, strict=True):
            fit = (settings, hyperparameters, [_add_fold(held_out, fold)], fold, is_frozen)
            by_epoch = [] if reuse_pairs and not is_frozen else self._get_history(*fit).logits
            if len(by_epoch) < epoch_count:  # this fold stopped earlier than the others
                by_epoch = self._get_history(*fit, epoch_count).logits
            logits[self.folds == fold] = by_epoch[epoch_count - 1]
        return ModelSelection(
            held_out, settings, hyperparameters, best_epoch_count, trials, best_trial, logits
        )

    def restore(
        self, best: dict[str, Any], held_out: tuple[int, ...] = (), reference: bool = False
    ) -> ModelRecipe:
        """Return the recipe whose `to_json` is `best`."""
        combination = {name: best[name] for name in CHOICE_NAMES if name in best}
        return ModelRecipe(
            held_out,
            _find_candidate(self._get_candidates(reference), combination),
            Hyperparameters(**{name: best[name] for name in Hyperparameters.model_fields}),
            best["epochs"],
        )

    def refit(self, recipe: ModelRecipe) -> FittedModel:
        """Train on every fold but `recipe.held_out`."""
        _, handle = self._get_job(recipe.settings)
        return self.workers.call(
            fit_model, handle, recipe.hyperparameters, recipe.held_out, recipe.epoch_count
        )

    def _get_candidates(self, reference: bool) -> list[ClassifierSettings]:
        return [self.reference] if reference and self.reference else self.candidates

    def _get_job(self, settings: ClassifierSettings) -> tuple[ClassifierTrainingJob, Any]:
        """Return the job of one candidate, and the workers' handle of it."""
        if settings not in self._jobs:
            job = ClassifierTrainingJob(self.table, settings)
            self._jobs[settings] = job, self.workers.broadcast(job)
        return self._jobs[settings]

    def _tune_in_stages(
        self, candidate: ClassifierSettings, held_out_sets: HeldOutSets, rate_count: int
    ) -> SearchSpace:
        """Select the penalty with frozen layers, then the learning rate on the first fold.

        Returns:
            A space with only those values, and the middle of the label smoothing's range.
        """
        space = self.settings.space
        best_trial, _ = select_best_trial(self._run_trials(space, [candidate], held_out_sets, True))
        hyperparameters = Hyperparameters(**best_trial.user_attrs[HYPERPARAMETERS_KEY])
        if isinstance(space.learning_rate, SearchRange):
            hyperparameters = select_learning_rate(
                self._create_fit_function([candidate], held_out_sets, False),
                next(iter(held_out_sets)),
                hyperparameters,
                space.learning_rate.list_grid(rate_count),
            )
        return SearchSpace(**dict(hyperparameters))

    def _create_fit_function(
        self, candidates: list[ClassifierSettings], held_out_sets: HeldOutSets, is_frozen: bool
    ) -> FitFold:
        def fit_fold(
            hyperparameters: Hyperparameters, fold: int, **combination: str
        ) -> tuple[list[float], int]:
            settings = _find_candidate(candidates, combination)
            pending_sets = list(held_out_sets.values())[list(held_out_sets).index(fold) :]
            history = self._get_history(settings, hyperparameters, pending_sets, fold, is_frozen)
            return history.losses, settings.select_epoch_count(history.losses)

        return fit_fold

    def _run_trials(
        self,
        space: SearchSpace,
        candidates: list[ClassifierSettings],
        held_out_sets: HeldOutSets,
        is_frozen: bool,
    ) -> list[FrozenTrial]:
        """Run one Optuna study. With `is_frozen`, its fits train only the last layer."""
        space = space.restrict_to_head() if is_frozen else space
        settings = self.settings.model_copy(update={"space": space})
        directories = [self._get_job(candidate)[0].cache_directory for candidate in candidates]
        # The key omits `settings.trials`, so that increasing it extends the existing search.
        key = compute_fingerprint(
            [directory.name for directory in directories],
            (settings.seed, settings.space, self.is_adaptive),
            (self.folds.tolist(), held_out_sets, is_frozen),
            *find_source_dependencies(__name__),
        )
        choices = {
            name: list(dict.fromkeys(getattr(candidate, name) for candidate in candidates))
            for name in CHOICE_NAMES
        }
        database_path = directories[0] / "optuna-studies.db"  # one, since creating tables is slow
        with FileLock(database_path.with_suffix(".lock")), open_storage(database_path) as storage:
            return tune_hyperparameters(
                self._create_fit_function(candidates, held_out_sets, is_frozen),
                list(held_out_sets),
                settings,
                storage,
                f"ropml-{key}",
                choices,
                self.is_adaptive,
            )

    def _get_history(
        self,
        settings: ClassifierSettings,
        hyperparameters: Hyperparameters,
        held_out_sets: Sequence[tuple[int, ...]],
        fold: int,
        is_frozen: bool,
        epoch_count: int | None = None,
    ) -> FitHistory:
        """Validate on `fold`, without training on `held_out_sets[0]`. Fits are cached by that set.

        Further workers meanwhile fit the next sets. Trials themselves run in order, so the result
        depends neither on the number of workers nor on which of them finishes first.
        """
        job, handle = self._get_job(settings)

        def get_path(held_out: tuple[int, ...]) -> Path:
            fit = (hyperparameters, held_out, is_frozen, epoch_count)
            key = compute_fingerprint(self.folds.tolist(), fit)
            return job.cache_directory / f"fold-{key}.npz"

        if not get_path(held_out_sets[0]).exists():
            if is_frozen:
                batch = self._find_head_batch(held_out_sets[0])
                penalty = hyperparameters.head_penalty
                results = iter(self.workers.call(validate_heads, handle, penalty, batch))
            else:
                missing_sets = [item for item in held_out_sets if not get_path(item).exists()]
                batch = missing_sets[: self.workers.count]
                calls = [(handle, hyperparameters, held_out, epoch_count) for held_out in batch]
                results = self.workers.starmap(fit_folds, calls)
            for held_out, histories in zip(batch, results, strict=True):
                with write_atomically(get_path(held_out)) as temporary_path:
                    np.savez(temporary_path, **flatten_histories(histories))
        with np.load(get_path(held_out_sets[0])) as arrays:
            return extract_history(arrays, fold)

    def _find_head_batch(self, held_out: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Return the sets whose heads are fitted with `held_out`'s, whatever is already cached."""
        sets = list(combinations(np.unique(self.folds).tolist(), len(held_out)))
        batches = split_into_batches(sets, MAX_JOINT_HEADS)
        return next(batch for batch in batches if held_out in batch)


@contextmanager
def open_model_search(table: pd.DataFrame, is_adaptive: bool = True) -> Iterator[ModelSearch]:
    """Yield a `ModelSearch` on the local or remote workers."""
    with open_workers() as workers:
        yield ModelSearch(table, workers, is_adaptive)


def build_trial_tables(
    trials: list[FrozenTrial], best_trial: FrozenTrial
) -> dict[str, pd.DataFrame]:
    """Return the tables trials, curves and importances."""
    rows, curve_points = [], []
    for trial_index, trial in enumerate(trials):
        curves = trial.user_attrs.get("curves", [])
        state = "diverged" if trial.user_attrs.get("diverged") else trial.state.name.lower()
        rows.append(
            {
                "trial": trial_index,
                "state": "best" if trial is best_trial else state,
                "folds": len(curves),
                "loss": trial.intermediate_values.get(len(curves) - 1, np.nan),
                **trial.user_attrs[HYPERPARAMETERS_KEY],
                **trial.user_attrs[COMBINATION_KEY],
            }
        )
        for fold, curve in enumerate(curves):
            curve_points += [
                (trial_index, fold, epoch, loss) for epoch, loss in enumerate(curve, 1)
            ]
    return {
        "trials": pd.DataFrame(rows),
        "curves": pd.DataFrame(curve_points, columns=["trial", "fold", "epoch", "loss"]),
        "importances": pd.DataFrame(
            compute_importances(trials).items(), columns=["name", "importance"]
        ),
    }


def _select_first_folds(table: pd.DataFrame, folds: list[int], patient_count: int) -> list[int]:
    """Return the shortest prefix of `folds` with `patient_count` patients of each class, or all."""
    for fold_count in range(MIN_VALIDATED_FOLDS, len(folds)):
        rows = table[table["fold"].isin(folds[:fold_count])]
        if rows.groupby("label", observed=False)["patient"].nunique().min() >= patient_count:
            return folds[:fold_count]
    return folds


def _add_fold(folds: tuple[int, ...], fold: int) -> tuple[int, ...]:
    return tuple(sorted({*folds, fold}))


def _get_combination(settings: ClassifierSettings) -> dict[str, str]:
    return {name: getattr(settings, name) for name in CHOICE_NAMES}


def _find_candidate(
    candidates: list[ClassifierSettings], combination: dict[str, str]
) -> ClassifierSettings:
    return next(
        settings
        for settings in candidates
        if combination.items() <= _get_combination(settings).items()
    )
