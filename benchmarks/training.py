"""Tuning and training, compared with a baseline Keras script, on synthetic vessel maps.

    python benchmarks/training.py search|layers|precision|trials|images --weights WEIGHTS

Each implementation runs in a separate process, so that the baseline has TensorFlow's defaults.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from ropml.classifier.architecture import INPUT_SIZE
from ropml.classifier.backbones.inception_weights import read_onnx
from ropml.classifier.inputs import (
    InputSpec,
    augment_image,
    iterate_augmentations,
    to_network_batch,
)
from ropml.classifier.settings import ClassifierSettings, Hyperparameters, SearchSpace, TuneSettings
from ropml.runtime.process import DEFAULT_VARIABLES, import_keras, prepare_environment
from ropml.synthetic import CLASSES, SyntheticSettings, Trait, draw_cohort, draw_retina

TRIAL_COUNT, FOLD_COUNT, EPOCH_COUNT, BATCH_SIZE = 3, 3, 6, 16
# The `standard` profile's recipe on vessel maps, with four of its eight augmentations.
SEARCH_SETTINGS = {"fine_tune": False, "ordinal": True, "views": 4, "test_time_augmentations": 4}
ALL_LAYERS = {"frozen_through": None, "fit_head_first": False, "batch_size": BATCH_SIZE}


def draw_dataset(infant_count, seed, size=INPUT_SIZE):
    """Return maps, labels and folds. The traits are noisy, so that no classifier is perfect."""
    trait = Trait(correlation=0.9)
    plan = draw_cohort(
        SyntheticSettings(
            infants=infant_count, photographs=1, seed=seed, tortuosity=trait, dilation=trait
        )
    )
    retinas = (draw_retina(row.tortuosity, row.dilation, row.seed) for row in plan.itertuples())
    maps = [
        InputSpec(size=size).prepare(np.pad(np.uint8(255 * retina.vessels), ((80, 80), (0, 0))))
        for retina in retinas
    ]
    labels = plan.label.map(CLASSES.index).to_numpy(int)
    return np.stack(maps), labels, plan.groupby("label").cumcount().to_numpy() % FOLD_COUNT


def build_baseline_model(weights_path, learning_rate):
    """Build the same network, with TensorFlow's local response normalisation."""
    import keras
    import tensorflow as tf

    import ropml
    from ropml.classifier.backbones.inception import LocalResponseNorm

    LocalResponseNorm.call = lambda _, x: tf.nn.local_response_normalization(x, 2, 1, 2e-5, 0.75)
    model = ropml.inception_v1(weights_path, classes=3)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(learning_rate), loss)
    return model


def fit_baseline_model(model, maps, labels, epoch_count, validation_data=None):
    rng, losses = np.random.default_rng(0), []
    for _ in range(epoch_count):
        images = to_network_batch(np.stack([augment_image(item, rng.integers(8)) for item in maps]))
        history = model.fit(
            images, labels, BATCH_SIZE, validation_data=validation_data, verbose=0
        ).history
        losses += history.get("val_loss", [])
    return losses


def run_baseline_search(weights_path, maps, labels, folds):
    results = []
    for rate in np.geomspace(1e-5, 3e-4, TRIAL_COUNT):
        curves = []
        for fold in range(FOLD_COUNT):
            mask, model = folds == fold, build_baseline_model(weights_path, rate)
            validation_data = to_network_batch(maps[mask]), labels[mask]
            curves.append(
                fit_baseline_model(model, maps[~mask], labels[~mask], EPOCH_COUNT, validation_data)
            )
        mean_curve = np.mean(curves, axis=0)
        results.append((mean_curve.min(), rate, mean_curve.argmin() + 1))
    _, rate, epoch_count = min(results)
    fit_baseline_model(model := build_baseline_model(weights_path, rate), maps, labels, epoch_count)
    return model


def create_trainer(weights_path, maps, labels, folds, directory, **settings):
    from ropml.classifier.registry import build_network
    from ropml.classifier.training import Trainer

    settings = ClassifierSettings(**{"precision": options.precision} | settings)
    weights, precision = read_onnx(Path(weights_path)), settings.resolve_precision("cpu")
    model = build_network("inception_v1", weights, 3, 0, precision, settings.input_spec)
    return Trainer(model, maps, labels, folds, settings, Path(directory))


def run_ropml_search(trainer, folds, trial_count, after_fold=lambda: None):
    from ropml.classifier.tuning import HYPERPARAMETERS_KEY, select_best_trial, tune_hyperparameters

    def fit_fold(hyperparameters, fold):
        history = trainer.fit(fold, hyperparameters, trainer.settings.epochs)
        after_fold()
        return history.losses, trainer.settings.select_epoch_count(history.losses)

    storage = f"sqlite:///{trainer.cache_directory}/optuna.db"
    space = SearchSpace() if trainer.settings.fine_tune else SearchSpace().restrict_to_head()
    settings = TuneSettings(trials=trial_count, space=space)
    trials = tune_hyperparameters(fit_fold, range(folds.max() + 1), settings, storage, "benchmark")
    best_trial, epoch_count = select_best_trial(trials)
    trainer.fit(None, Hyperparameters(**best_trial.user_attrs[HYPERPARAMETERS_KEY]), epoch_count)
    return trainer.model


def measure_search(implementation, weights_path, directory):
    maps, labels, folds = draw_dataset(150, seed=11)
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    if implementation == "baseline":
        model, view_count = run_baseline_search(weights_path, maps, labels, folds), 1
    else:
        trainer = create_trainer(weights_path, maps, labels, folds, directory, **SEARCH_SETTINGS)
        model = run_ropml_search(trainer, folds, TRIAL_COUNT)
        view_count = trainer.settings.test_time_augmentations
    times = {"seconds": time.perf_counter() - wall_start, "cpu": time.process_time() - cpu_start}
    maps, labels, _ = draw_dataset(450, seed=12)
    batches = map(to_network_batch, iterate_augmentations(maps, view_count))
    logits = np.mean([model.predict(batch, verbose=0) for batch in batches], axis=0)
    return times | compute_aucs(logits, labels)


def compute_aucs(logits, labels):
    probabilities = softmax(logits, axis=1)
    return {
        f"auc {CLASSES[index]}": roc_auc_score(labels == index, probabilities[:, index])
        for index in (0, 2)
    }


def measure_precision(_, weights_path, directory):
    """Train all layers on small maps. JAX emulates bfloat16 on a CPU that lacks it."""
    maps, labels, _ = draw_dataset(450, seed=13, size=96)
    is_test = np.arange(len(maps)) >= 160
    folds = np.where(is_test, -1, 0)
    hyperparameters = Hyperparameters(learning_rate=1e-4, head_penalty=1, label_smoothing=0)
    metrics = {}
    for precision in ("float32", "mixed_bfloat16"):
        settings = ALL_LAYERS | {"precision": precision, "input_size": maps.shape[1]}
        trainer = create_trainer(weights_path, maps, labels, folds, directory, **settings)
        for seed in range(2):
            trainer.settings = trainer.settings.model_copy(update={"seed": seed})
            trainer.fit(None, hyperparameters, EPOCH_COUNT)
            aucs = compute_aucs(trainer.predict(np.flatnonzero(is_test)), labels[is_test])
            metrics |= {f"{precision}, seed {seed}, {name}": auc for name, auc in aucs.items()}
    return metrics


def measure_throughput(implementation, weights_path, directory):
    """Train all layers."""
    maps, labels, folds = draw_dataset(96, seed=11)
    if implementation == "baseline":
        model = build_baseline_model(weights_path, 1e-5)
    else:
        trainer = create_trainer(weights_path, maps, labels, folds, directory, **ALL_LAYERS)
    hyperparameters = Hyperparameters(learning_rate=1e-5, head_penalty=1, label_smoothing=0)
    for epoch_count in (1, 3):  # the first fit compiles
        start_time = time.perf_counter()
        if implementation == "baseline":
            fit_baseline_model(model, maps, labels, epoch_count)
        else:
            trainer.fit(None, hyperparameters, epoch_count)
    return {"images per second": epoch_count * len(maps) / (time.perf_counter() - start_time)}


def measure_memory_growth(_, weights_path, directory):
    maps, labels, folds = draw_dataset(36, seed=11)
    gigabytes, process = [], psutil.Process()
    trainer = create_trainer(weights_path, maps, labels, folds, directory, views=1, epochs=1)
    run_ropml_search(trainer, folds, 50, lambda: gigabytes.append(process.memory_info().rss / 1e9))
    return {"GB after 3 trials": gigabytes[3 * FOLD_COUNT - 1], "GB after 50": gigabytes[-1]}


def measure_peak_memory(_, weights_path, directory):
    maps, labels, folds = (np.concatenate([array] * 50) for array in draw_dataset(100, seed=11))
    trainer = create_trainer(weights_path, maps, labels, folds % 2, directory, epochs=1)
    run_ropml_search(trainer, folds % 2, 1)
    return {"peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}


BENCHMARKS = {
    "search": measure_search,
    "layers": measure_throughput,
    "precision": measure_precision,
    "trials": measure_memory_growth,
    "images": measure_peak_memory,
}
IMPLEMENTATIONS = ("ropml", "baseline")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("--weights", required=True)
    parser.add_argument("--precision", default="fastest", help="ropml's classifier.precision")
    parser.add_argument("--implementation", choices=IMPLEMENTATIONS, help="run only this one")
    options = parser.parse_args()
    if options.implementation:
        if options.implementation == "ropml":
            prepare_environment()
        else:  # importing ropml selected the CPU kernels
            os.environ.pop("TF_ENABLE_ONEDNN_OPTS", None)
        import_keras()
        with tempfile.TemporaryDirectory() as cache_directory:
            measure = BENCHMARKS[options.benchmark]
            metrics = measure(options.implementation, options.weights, cache_directory)
        rounded_metrics = {name: round(value, 3) for name, value in metrics.items()}
        print(options.implementation, json.dumps(rounded_metrics))
    else:
        environment = {
            name: value for name, value in os.environ.items() if name not in DEFAULT_VARIABLES
        }
        has_baseline = options.benchmark in ("search", "layers")
        for implementation in IMPLEMENTATIONS if has_baseline else ["ropml"]:
            command = [sys.executable, *sys.argv, "--implementation", implementation]
            subprocess.run(command, env=environment, check=True)
