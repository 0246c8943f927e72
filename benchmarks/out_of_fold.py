"""Planted label errors, and the decision rules, on a real model's out-of-fold predictions.

    python benchmarks/out_of_fold.py STUDY inception-v1-9.onnx [--repeats COUNT] [--cache FILE.npy]

The model is a logistic regression on the frozen Inception-V1's features of the study's vessel
maps. It is retrained on each set of noisy labels, in five folds by infant.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.preprocessing import scale

from ropml.classifier.calibration import Calibration
from ropml.classifier.decision_rules import DecisionRules
from ropml.classifier.held_out import HeldOutPredictions, PooledPredictions
from ropml.classifier.inputs import InputSpec, to_network_batch
from ropml.classifier.label_errors import rank_label_errors
from ropml.runtime.process import import_keras
from ropml.study import paths
from ropml.study.datasets import read_inputs

NOISE = 0.05
GRADER_NOISE = 0.135  # the median of three such votes is wrong about as often as NOISE
COMPONENT_COUNT = 64  # principal components, which only make the fits faster
MODEL = LogisticRegression(C=0.01)


def extract_features(study: Path, image_ids: pd.Series, weights: Path) -> np.ndarray:
    import_keras()
    import keras

    from ropml import inception_v1

    network = inception_v1(weights)
    extractor = keras.Model(network.input, network.get_layer("pooled").output)
    inputs = to_network_batch(read_inputs(InputSpec(), image_ids, study))
    return extractor.predict(inputs, batch_size=8, verbose=0)


def split_infants(rows: pd.DataFrame, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    splitter = StratifiedGroupKFold(5, shuffle=True, random_state=seed)
    return list(splitter.split(rows, rows["label"].cat.codes, rows["patient"]))


def calibrate_out_of_fold(
    features: np.ndarray, rows: pd.DataFrame, seed: int
) -> tuple[Calibration, np.ndarray]:
    labels, folds = rows["label"].cat.codes.to_numpy(int), split_infants(rows, seed)
    logits = cross_val_predict(MODEL, features, labels, cv=folds, method="predict_log_proba")
    calibration = Calibration.fit(logits, labels)
    return calibration, calibration.compute_probabilities(logits)


def plant_errors(rows: pd.DataFrame, kind: str, rng: np.random.Generator) -> pd.DataFrame:
    """Return `rows` with noisy labels, and for the kind "consensus" with the votes too."""
    labels, classes = rows["label"].cat.codes.to_numpy(int), rows["label"].cat.categories

    def corrupt_labels(rate: float, is_adjacent: bool) -> np.ndarray:
        steps = rng.choice([-1, 1], len(labels))
        adjacent = np.where(labels == 1, labels + steps, 1)
        is_wrong = rng.permutation(len(labels)) < round(rate * len(labels))
        return np.where(is_wrong, adjacent if is_adjacent else (labels + steps) % 3, labels)

    if kind == "consensus":
        votes = [corrupt_labels(GRADER_NOISE, is_adjacent=True) for _ in range(3)]
        rows = rows.assign(**{f"grader_{n}": classes[vote] for n, vote in enumerate(votes, 1)})
        noisy_labels = np.median(votes, axis=0).astype(int)
    else:
        noisy_labels = corrupt_labels(NOISE, kind == "adjacent")
    return rows.assign(label=pd.Categorical.from_codes(noisy_labels, classes, ordered=True))


def measure_recall(features: np.ndarray, rows: pd.DataFrame, kind: str, seed: int) -> float:
    """Return the fraction of planted errors in the top tenth of the ranking."""
    noisy_rows = plant_errors(rows, kind, np.random.default_rng(seed))
    ranking = rank_label_errors(noisy_rows, calibrate_out_of_fold(features, noisy_rows, seed)[1])
    wrong_ids = rows.loc[noisy_rows["label"] != rows["label"], "id"]
    return wrong_ids.isin(ranking["id"].head(round(len(rows) / 10))).mean()


def measure_rules(features: np.ndarray, rows: pd.DataFrame, seed: int) -> pd.Series:
    """Return the pooled metrics of nested cross-validation, with a study's default rules."""
    parts = []
    for train, test in split_infants(rows, seed):
        calibration, probabilities = calibrate_out_of_fold(features[train], rows.iloc[train], seed)
        rules = DecisionRules.fit(probabilities, rows.iloc[train], sensitivity=0.95, coverage=0.9)
        model = MODEL.fit(features[train], rows["label"].cat.codes.iloc[train])
        probabilities = calibration.compute_probabilities(model.predict_log_proba(features[test]))
        parts.append(
            HeldOutPredictions(rows.iloc[test], probabilities, calibration.thresholds, rules)
        )
    pooled = PooledPredictions.from_parts(parts)
    tables = [pooled.score_classes().query("metric == 'accuracy'"), pooled.score_endpoints()]
    return pd.concat([*tables, pooled.score_referrals()]).set_index(["metric", "label"])["value"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--cache", type=Path, help="stores the features between runs")
    arguments = parser.parse_args()
    rows = pd.read_parquet(arguments.study / paths.USABLE).reset_index(drop=True)
    if arguments.cache and arguments.cache.exists():
        features = np.load(arguments.cache)
    else:
        features = extract_features(arguments.study, rows["id"], arguments.weights)
        if arguments.cache:
            np.save(arguments.cache, features)
    vectors, singular_values, _ = np.linalg.svd(scale(features.astype(float)), full_matrices=False)
    features, seeds = (vectors * singular_values)[:, :COMPONENT_COUNT], range(arguments.repeats)
    recalls = {
        kind: [measure_recall(features, rows, kind, seed) for seed in seeds]
        for kind in ("uniform", "adjacent", "consensus")
    }
    print(pd.DataFrame(recalls).agg(["mean", "sem"]).round(3).to_string(), end="\n\n")
    rules = pd.concat([measure_rules(features, rows, seed) for seed in seeds[::4]], axis=1)
    print(rules.mean(axis=1).round(3).to_string())


if __name__ == "__main__":
    main()
