"""Is a planted cause named, and an ignored sign left out? On real backgrounds, through the U-Net.

    python benchmarks/intervention_planted.py --weights inception-v1-9.onnx --cache DIRECTORY

A run trains a head on frozen features of a random 70% of the training backgrounds, where the signs
are independent, and explains it on a random sample of a pool of other backgrounds. Runs share their
pool, so they are not independent. Empty the cache after changing the editor, measures or U-Net.
--development tests on a third of the training backgrounds, with other seeds.
"""

import argparse
import warnings
from itertools import product

import joblib
import numpy as np
import pandas as pd
from intervention_pool import DEVELOPMENT_STRIDE, build_test_pool, build_training_set
from planted_signs import STAMPS
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from ropml.checks.intervention import assess_intervention
from ropml.intervention import analyze_responses
from ropml.intervention.design import SIGNS, order_photos

CLASSES = ["normal", "pre-plus", "plus"]
CAUSES = {"tortuosity": SIGNS[:1], "dilation": SIGNS[1:], "both": SIGNS, "ring": [], "square": []}
TRAINING_FRACTION = 0.7
DEVELOPMENT_SEED = 1000  # the first; reported runs count from 0


def assign_grades(photos, cause):
    """Return class indices: thirds of the planted level, or plus for a stamp."""
    if cause in STAMPS:
        return np.where(photos["is_stamped"], 2, photos.index % 2)
    levels = photos[[f"planted_{sign}" for sign in CAUSES[cause]]].mean(axis=1)
    return np.digitize(levels, (0.41, 0.59) if cause == "both" else (1 / 3, 2 / 3))


def train_head(features, grades, seed):
    """Return the weights of a one-hidden-layer network, which gives Br a varying gradient."""
    head = MLPClassifier((16,), "tanh", alpha=10, max_iter=60, batch_size=64, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        head.fit(features, grades)
    return [head.coefs_[0], head.intercepts_[0], head.coefs_[1], head.intercepts_[1]]


def apply_head(weights, features):
    return np.tanh(features @ weights[0] + weights[1]) @ weights[2] + weights[3]


def iterate_runs(options):
    """Yield each run's description, head, training set and test pool, on standardised features."""
    memory = joblib.Memory(options.cache, verbose=0)
    for cause, run in product(options.causes, range(options.runs)):
        stamp = cause if cause in STAMPS else None
        training, features = memory.cache(build_training_set)(options.weights, stamp or "ring")
        scaler = StandardScaler().fit(features)
        if options.development:
            is_used = training["patient"] % DEVELOPMENT_STRIDE > 0
            training, features = training[is_used], features[is_used]
        seed = run + DEVELOPMENT_SEED * options.development
        patients = training["patient"].drop_duplicates()
        is_used = training["patient"].isin(
            patients.sample(frac=TRAINING_FRACTION, random_state=seed)
        )
        is_used &= ~training["is_stamped"] | bool(stamp)
        rows, x = training[is_used], scaler.transform(features[is_used])
        rows = rows.assign(grade=assign_grades(rows, cause))
        head = train_head(x, rows["grade"], seed)
        for correlation in options.correlations:
            photos, edits, edit_features, ranges = memory.cache(build_test_pool)(
                options.weights, correlation, stamp, options.development
            )
            photos["grade"] = assign_grades(photos, cause)
            photos["label"] = np.take(CLASSES, photos["grade"])
            pool = photos, edits, scaler.transform(edit_features), ranges
            yield {"cause": cause, "correlation": correlation, "seed": seed}, head, (rows, x), pool


def run_intervention(head, pool, photo_count, seed):
    """Analyse a sample of the pool, drawn as a study's stage draws it."""
    photos, edits, features, ranges = pool
    edited = photos[photos["is_edited"]]
    sample = edited["photo"].iloc[order_photos(edited["patient"], edited["label"], seed)]
    is_used = edits["photo"].isin(sample[:photo_count])
    return analyze_responses(
        photos.assign(is_edited=photos["photo"].isin(sample[:photo_count])),
        edits[is_used],
        apply_head(head, features[is_used]),
        ranges,
        CLASSES,
    )


def score_names(cause, names, has_shortcut=np.nan):
    """Compare the signs that a method `names`, each with its direction, with the planted ones."""
    ignored_signs = [sign for sign in SIGNS if sign not in CAUSES[cause]]
    is_cause_named = all(names.get(sign, 0) > 0 for sign in CAUSES[cause])
    return {
        "cause named": has_shortcut if cause in STAMPS else is_cause_named,
        "ignored sign named": any(sign in names for sign in ignored_signs)
        if ignored_signs
        else np.nan,
        "false shortcut": np.nan if cause in STAMPS else has_shortcut,
    }


def score_runs(options):
    for run, head, training, pool in iterate_runs(options):
        for photo_count in options.photographs:
            result = run_intervention(head, pool, photo_count, run["seed"])
            findings = assess_intervention(result, CLASSES[-1:])
            names = findings.signs.set_index("concept")["effect"].to_dict()
            scores = score_names(run["cause"], names, len(findings.shortcuts) > 0)
            yield run | {"method": f"intervention, {photo_count} photographs"} | scores
        if run["seed"] % DEVELOPMENT_SEED < options.peer_runs:
            from intervention_peers import name_signs_by_peers

            for method, names in name_signs_by_peers(head, training, pool, run["seed"]).items():
                yield run | {"method": method} | score_names(run["cause"], names)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", required=True)
    parser.add_argument("--cache", required=True, help="a directory for the pools' features")
    parser.add_argument("--causes", nargs="+", choices=CAUSES, default=list(CAUSES))
    parser.add_argument("--correlations", type=float, nargs="+", default=[0, 0.6, 0.95])
    parser.add_argument("--runs", type=int, default=20, help="for each cause and correlation")
    parser.add_argument("--photographs", type=int, nargs="+", default=[12, 36])
    parser.add_argument(
        "--peer-runs", type=int, default=0, help="also scored by concept vectors; needs Xplique"
    )
    parser.add_argument("--development", action="store_true")
    return parser.parse_args()


if __name__ == "__main__":
    runs = pd.DataFrame(score_runs(parse_options())).drop(columns="seed")
    counts = (
        runs.set_index(["method", "cause", "correlation"]).astype(float).groupby(level=[0, 1, 2])
    )
    print(counts.sum(min_count=1).unstack().to_string(float_format="%.0f", na_rep="–"))
    print(counts.size().groupby("method").max().rename("Runs at each correlation").to_frame())
