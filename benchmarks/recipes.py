"""Training recipes on semi-synthetic cohorts. The figures are not clinical accuracy.

    python benchmarks/recipe_pool.py DIRECTORY
    python benchmarks/recipes.py DIRECTORY selection --weights inception-v1-9.onnx
    python benchmarks/recipes.py DIRECTORY final --weights inception-v1-9.onnx

The `standard` profile was chosen on `selection`, which shares no eye with `final`. An infant is one
edited photograph. Models train on noisy graders' grades, and are tested against the planted class,
on other eyes. Activations and finished recipes are stored in DIRECTORY, and are not recomputed.

The search is shorter than a study's. It tunes the last layer's penalty alone. Fine-tuning then uses
the middle of the other ranges, and one inner fold selects its epoch count.
"""

import argparse
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd
from optuna.storages import InMemoryStorage
from recipe_cohorts import CLASSES, INNER_FOLD_COUNT, add_grades, compute_errors, draw_cohorts
from recipe_pool import read_pool
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ropml.classifier.architecture import INCEPTION
from ropml.classifier.baseline import predict_feature_baseline
from ropml.classifier.calibration import Calibration
from ropml.classifier.inputs import FUSED_MEASURES
from ropml.classifier.registry import build_network, load_initial_weights
from ropml.classifier.settings import ClassifierSettings, Hyperparameters, SearchSpace, TuneSettings
from ropml.classifier.tuning import HYPERPARAMETERS_KEY, select_best_trial, tune_hyperparameters
from ropml.images import read_photo
from ropml.inference.vessel_editing import create_vessel_editor
from ropml.measures import CATALOGUE
from ropml.runtime.process import import_keras, prepare_environment
from ropml.stages.params import LARGE_COHORT_SETTINGS, PROFILES
from ropml.study.soft_labels import compute_soft_labels

DINOV2, EFFICIENTNET = "facebook/dinov2-small", "timm/efficientnet_b0.ra_in1k"
SEARCH = TuneSettings(trials=6, space=SearchSpace().restrict_to_head())
REPEAT_COUNT = 2


def jitter_photo(vessel_map, photo, rng):
    """Photometric augmentation: gamma, a gain for each channel, and blur."""
    levels = (photo / 255) ** rng.uniform(0.7, 1.4) * rng.uniform(0.7, 1.3, 3)
    levels = cv2.GaussianBlur(levels, (0, 0), rng.uniform(0.1, 1.5))
    return vessel_map, np.uint8(255 * levels.clip(0, 1))


def edit_vessel_map(_, photo, rng):
    """A vessel edit that is small enough to keep the class."""
    editor = create_vessel_editor(photo, require_posterior_pole=False)
    return editor.edit_map(rng.uniform(0.95, 1.05), rng.uniform(0.87, 1.15), 0), photo


class Recipe(NamedTuple):
    """Classifier settings, and a function that adds an augmented copy of each training image."""

    settings: dict
    augment: object = None


FROZEN = {"fine_tune": False}
AVERAGED = FROZEN | {"test_time_augmentations": 8}
ORDINAL = AVERAGED | {"ordinal": True}
SOFT = ORDINAL | {"soft_labels": True}
TWO_VIEWS = SOFT | {"views": 2, "test_time_augmentations": 2}  # which keeps the comparisons short
STANDARD = PROFILES["standard"]["classifier"]
BASELINES = {
    "default": Recipe({}),
    "forest": None,
    "measures": None,
    "probe": Recipe(FROZEN | {"network": DINOV2, "input": "colour", "views": 1}),
}
RECIPES = {
    "selection": BASELINES
    | {
        "frozen": Recipe(FROZEN),
        "+ 8 test-time views": Recipe(AVERAGED),
        "+ ordinal": Recipe(ORDINAL),
        "+ soft labels": Recipe(SOFT),
    }
    | {
        f"2 views, {Path(network).name}, {kind}": Recipe(
            TWO_VIEWS | {"network": network, "input": kind}
        )
        for network in (INCEPTION, EFFICIENTNET, DINOV2)
        for kind in ("vessels", "colour", "fused")
    }
    | {
        "2 views, colour, photometric": Recipe(TWO_VIEWS | {"input": "colour"}, jitter_photo),
        "2 views, fused, photometric": Recipe(TWO_VIEWS | {"input": "fused"}, jitter_photo),
        "2 views, vessels, vessel edits": Recipe(TWO_VIEWS, edit_vessel_map),
    },
    "final": BASELINES
    | {
        "standard": Recipe(STANDARD),
        "standard, 4 augmentations": Recipe(STANDARD | LARGE_COHORT_SETTINGS),
        "standard, 2 augmentations": Recipe(STANDARD | {"views": 2, "test_time_augmentations": 2}),
    },
}


def read_inputs(pool, spec, augment):
    inputs, rng = [], np.random.default_rng(0)
    for row in pool.to_dict("records"):
        vessel_map, photo = (
            read_photo(options.directory / kind / f"{row['id']}.png") for kind in ("maps", "photos")
        )
        images = np.ascontiguousarray(vessel_map[..., 0]), photo
        inputs.append(spec.prepare(*(augment(*images, rng) if augment else images), row))
    return np.stack(inputs)


@lru_cache(maxsize=1)
def build_model(network, spec):
    weights, _ = load_initial_weights(network, options.weights if network == INCEPTION else "auto")
    return build_network(network, weights, len(CLASSES), 0, spec=spec)


def create_trainer(pool, settings, augment=None):
    from ropml.classifier.training import Trainer

    name = f"{Path(settings.network).name}-{settings.input}-{settings.input_size}-{settings.views}"
    suffix = f"-{augment.__name__}" if augment else ""
    labels = pool["label"].cat.codes.to_numpy(int)
    return Trainer(
        build_model(settings.network, settings.input_spec),
        read_inputs(pool, settings.input_spec, augment),
        labels,
        np.zeros(len(pool), int),
        settings,
        options.directory / "cache" / options.part / f"{name}{suffix}",
        targets=compute_soft_labels(pool) if settings.soft_labels else None,
    )


def search_head(trainer):
    """Return the best hyperparameters, and the calibration of their out-of-fold logits."""
    folds, logits = range(INNER_FOLD_COUNT), {}

    def fit_fold(hyperparameters, fold):
        history = trainer.fit(fold, hyperparameters, 1)
        logits[hyperparameters, fold] = history.logits[0]
        return history.losses, 1

    trials = tune_hyperparameters(fit_fold, folds, SEARCH, InMemoryStorage(), "")
    best = Hyperparameters(**select_best_trial(trials)[0].user_attrs[HYPERPARAMETERS_KEY])
    labels = np.concatenate([trainer.labels[trainer.folds == fold] for fold in folds])
    return best, Calibration.fit(np.vstack([logits[best, fold] for fold in folds]), labels)


def predict_with_network(pool, cohorts, recipe):
    settings = ClassifierSettings(**recipe.settings)
    frozen_settings = settings.model_copy(update=FROZEN)
    trainer = create_trainer(pool, settings)
    frozen = create_trainer(pool, frozen_settings) if settings.fine_tune else trainer
    if recipe.augment:
        augmented = create_trainer(pool, settings, recipe.augment).pooled
        trainer.pooled = np.concatenate([trainer.pooled, augmented], axis=1)
        trainer.settings = settings.model_copy(update={"views": 2 * settings.views})
    for cohort in cohorts:
        trainer.folds = frozen.folds = cohort.folds
        hyperparameters, calibration = search_head(frozen)
        losses = trainer.fit(0, hyperparameters, settings.epochs).losses
        trainer.fit(None, hyperparameters, settings.select_epoch_count(losses))
        yield calibration.compute_probabilities(trainer.predict(cohort.test_rows))
    if settings.fine_tune:  # the model's weights have changed
        build_model.cache_clear()


def predict_with_forest(pool, cohorts):
    features, labels = pool[list(CATALOGUE)].to_numpy(float), pool["label"].cat.codes.to_numpy(int)
    for cohort in cohorts:
        rows = cohort.folds >= 0
        yield predict_feature_baseline(
            features[rows], labels[rows], cohort.folds[rows], features[cohort.test_rows]
        )[0]


def predict_with_measures(pool, cohorts):
    """Logistic regression on a fused input's measures, two of which the forest does not have."""
    levels = np.column_stack(
        [pool[name].map(encoding.encode_value) for name, encoding in FUSED_MEASURES.items()]
    )
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
    for cohort in cohorts:
        rows = cohort.folds >= 0
        model.fit(levels[rows], pool["label"].cat.codes[rows])
        yield model.predict_proba(levels[cohort.test_rows])


def get_errors(pool, cohorts, name):
    """Return the result of `compute_errors` for each scenario, and their mean."""
    path, recipe = options.directory / options.part / f"{name}.npz", RECIPES[options.part][name]
    if not path.exists():
        predict = predict_with_forest if name == "forest" else predict_with_measures
        predictions = (
            predict_with_network(pool, cohorts, recipe) if recipe else predict(pool, cohorts)
        )
        path.parent.mkdir(exist_ok=True)
        np.savez(path, *predictions)
    results = pd.DataFrame({"cohort": cohorts, "probabilities": list(np.load(path).values())})
    errors = {
        scenario: compute_errors(pool, rows["cohort"], rows["probabilities"])
        for scenario, rows in results.groupby([cohort.scenario for cohort in cohorts], sort=False)
    }
    return errors | {"mean": np.mean(list(errors.values()), axis=0)}


def format_estimate(values, digits):
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return f"{values[0]:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def main():
    pool = add_grades(read_pool(options.directory, options.part))
    cohorts, errors = list(draw_cohorts(pool, REPEAT_COUNT)), {}
    sizes = sorted({int((cohort.folds >= 0).sum()) for cohort in cohorts})
    print(f"{len(pool)} photographs of {pool['patient'].nunique()} eyes; cohort sizes {sizes}")
    for name in options.recipes or RECIPES[options.part]:
        errors[name] = get_errors(pool, cohorts, name)
        for scenario, values in errors[name].items():
            ratios = (
                f"ratio to {other} {format_estimate(values / errors[other][scenario], 2)}"
                for other in options.recipes or BASELINES
                if other != name and other in errors
            )
            print(name, scenario, f"1 - AUC {format_estimate(values, 3)}", *ratios, sep="; ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("part", choices=RECIPES)
    parser.add_argument("--weights", type=Path, required=True, help="Inception-V1's ONNX file")
    parser.add_argument(
        "--recipes", nargs="+", help="the names to run, each compared with those before it"
    )
    options = parser.parse_args()
    prepare_environment()
    import_keras()
    main()
