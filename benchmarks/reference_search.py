"""The reference's staged search against fine-tuning in every trial, on synthetic vessel maps.

python benchmarks/reference_search.py WEIGHTS
"""

import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from optuna.storages import InMemoryStorage
from training import FOLD_COUNT, compute_aucs, draw_dataset

from ropml.classifier.backbones.inception_weights import read_onnx
from ropml.classifier.registry import build_network
from ropml.classifier.settings import ClassifierSettings, Hyperparameters, SearchSpace, TuneSettings
from ropml.classifier.tuning import (
    HYPERPARAMETERS_KEY,
    select_best_trial,
    select_learning_rate,
    tune_hyperparameters,
)
from ropml.runtime.process import import_keras, prepare_environment

TRAINING_COUNT, TEST_COUNT, LEARNING_RATE_COUNT = 150, 300, 3
SETTINGS = ClassifierSettings(test_time_augmentations=2, views=2)


def run_search(fit_fold, space):
    """Return the best trial's hyperparameters and epoch count."""
    settings = TuneSettings(space=space)
    trials = tune_hyperparameters(fit_fold, range(FOLD_COUNT), settings, InMemoryStorage(), "")
    best_trial, epoch_count = select_best_trial(trials)
    return Hyperparameters(**best_trial.user_attrs[HYPERPARAMETERS_KEY]), epoch_count


def main(weights_path, cache_directory):
    from ropml.classifier.training import Trainer

    maps, labels, folds = draw_dataset(TRAINING_COUNT + TEST_COUNT, seed=14)
    is_test = np.arange(len(maps)) >= TRAINING_COUNT
    model = build_network(SETTINGS.network, read_onnx(weights_path), 3, 0)
    trainer = Trainer(model, maps, labels, np.where(is_test, -1, folds), SETTINGS, cache_directory)

    @cache
    def fine_tune_fold(hyperparameters, fold):
        losses = trainer.fit(fold, hyperparameters, SETTINGS.epochs).losses
        return losses, SETTINGS.select_epoch_count(losses)

    def fit_head(hyperparameters, fold):
        (histories,) = trainer.validate_heads([(fold,)], hyperparameters.head_penalty)
        return histories[fold].losses, 1

    space = SearchSpace()
    rates = space.learning_rate.list_grid(LEARNING_RATE_COUNT)
    frozen, _ = run_search(fit_head, space.restrict_to_head())
    staged = select_learning_rate(fine_tune_fold, 0, frozen, rates)
    for name, search_space in (("staged", SearchSpace(**dict(staged))), ("every trial", space)):
        hyperparameters, epoch_count = run_search(fine_tune_fold, search_space)
        fit_count = fine_tune_fold.cache_info().currsize
        fine_tune_fold.cache_clear()
        trainer.fit(None, hyperparameters, epoch_count)
        aucs = compute_aucs(trainer.predict(np.flatnonzero(is_test)), labels[is_test])
        print(f"{name}: {fit_count} fine-tuning runs; {hyperparameters}; {aucs}", flush=True)


if __name__ == "__main__":
    prepare_environment()
    import_keras()
    with TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), Path(directory))
