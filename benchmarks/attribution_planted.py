"""Does the report's headline find a planted cause in Inception-V1?

In each run one of tortuosity, dilation and a watermark sets the grade of synthetic retinas. The
network is fine-tuned on their true vessel maps and then explained, as in a study.
"""

import argparse
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import pandas as pd
from scipy.stats import zscore

import ropml
from ropml.checks.significance import SIGNIFICANCE_LEVEL, select_significant_effects
from ropml.classifier.backbones.inception_weights import read_onnx
from ropml.classifier.inputs import InputSpec, to_network_batch
from ropml.classifier.registry import build_network
from ropml.classifier.settings import ClassifierSettings, Hyperparameters
from ropml.classifier.training import Trainer
from ropml.measures import DEFAULT_CONCEPTS
from ropml.study.concepts import get_clinical_signs
from ropml.synthetic import CLASSES, SyntheticSettings, Trait, draw_cohort, draw_retina

CAUSES = ["tortuosity", "dilation", "watermark"]
INNER_LAYER, LAST_LAYER = "mixed_4c", "mixed_5c"
INFANT_COUNT = 300  # with one photograph each; a third are for testing
MARGIN = 80  # above and below a drawing, in the 640×640 working frame
# The middle of each range that a study tunes over.
HYPERPARAMETERS, EPOCHS = (
    Hyperparameters(learning_rate=1e-5, head_penalty=30, label_smoothing=0.05),
    4,
)


def draw_traits(correlation, seed):
    """Return one row per photograph, with three traits in [0, 1] and pairwise `correlation`."""
    trait = Trait(correlation=correlation**0.5)
    size = {"infants": INFANT_COUNT, "photographs": 1}
    table = draw_cohort(SyntheticSettings(**size, seed=seed, tortuosity=trait, dilation=trait))
    noise, random = np.random.default_rng([1, seed]).normal(size=(2, INFANT_COUNT))
    mixed = correlation**0.5 * zscore(table.severity) + (1 - correlation) ** 0.5 * noise
    watermark = np.sort(table.severity)[np.argsort(np.argsort(mixed))]
    return table.assign(watermark=watermark, random=random, test=table.index % 3 == 0)


def draw_inputs(table):
    """Return the network's inputs and the concepts. The watermark's concept is its brightness."""
    maps, features = [], []
    for row in table.itertuples():
        retina = draw_retina(row.tortuosity, row.dilation, row.seed)
        vessels = cv2.convertScaleAbs(np.pad(retina.vessels, ((MARGIN,), (0,))), alpha=255)
        disc = retina.disc[0], retina.disc[1] + MARGIN
        features.append(ropml.vessel_features(vessels / 255, disc, retina.disc_diameter))
        brightness = 255 * row.watermark
        cv2.putText(
            vessels, "WARD 7 CAMERA 2", (50, 62), cv2.FONT_HERSHEY_SIMPLEX, 2.2, brightness, 5
        )
        maps.append(InputSpec().prepare(vessels))
    measured = pd.DataFrame(features, table.index)[list(DEFAULT_CONCEPTS)]
    return np.stack(maps), measured.join(table[["watermark", "random"]])


def train_and_score(pretrained_weights, correlation, seed):
    """Yield the scores of three networks, each trained on the same images to grade one trait."""
    table = draw_traits(correlation, seed)
    maps, concepts = draw_inputs(table)
    grades = (3 * table[CAUSES]).astype(int)
    settings = ClassifierSettings(views=4, seed=seed)
    model = build_network(settings.network, pretrained_weights, len(CLASSES), seed)
    initial_weights, folds = model.get_weights(), table.test.to_numpy(int)
    with TemporaryDirectory() as cache_directory:
        for cause in CAUSES:
            model.set_weights(initial_weights)
            labels = grades[cause].to_numpy()
            trainer = Trainer(model, maps, labels, folds, settings, Path(cache_directory))
            logits = trainer.fit(1, HYPERPARAMETERS, EPOCHS, stop_early=False).logits[-1]
            accuracy = np.mean(logits.argmax(axis=1) == labels[table.test])
            scores = compute_scores(model, maps, concepts, grades[cause], table)
            yield scores.assign(cause=cause, accuracy=accuracy)


def compute_scores(model, maps, concepts, grades, table):
    families = get_clinical_signs(concepts.columns)
    result = ropml.attribute(
        model,
        to_network_batch(maps),
        concepts,
        [INNER_LAYER, LAST_LAYER],
        grades,
        table.test,
        table.patient,
        fit=~table.test & (grades != 1),
        classes=CLASSES,
        families=families,
    )
    scores = result.scores.merge(result.r2[["layer", "pooling", "concept", "r2"]])
    return scores.assign(sign=scores.concept.replace(families))


def evaluate_rankings(scores, cause):
    """Return each ranking method's outcomes for the most severe class."""
    top_class_rows = scores[(scores.pooling == "avg") & (scores.label == CLASSES[-1])]
    headline, inner = (
        select_significant_effects(top_class_rows[top_class_rows.layer == LAST_LAYER]),
        top_class_rows[top_class_rows.layer == INNER_LAYER],
    )

    def is_cause_first(rows, score):  # a tie with another sign fails
        other_scores = score[rows.sign != cause].abs().to_numpy()
        negated_cause_scores = -score[rows.sign == cause].to_numpy()
        return score[rows.sign == cause].max() > np.nanmax(
            [0, *other_scores, *negated_cause_scores]
        )

    sensitive = inner[inner.p_sensitivity < SIGNIFICANCE_LEVEL]
    metrics = {("network", "accuracy"): scores.accuracy.iloc[0]}
    for name, rows, score, significant in (
        ("headline", headline, headline.effect, headline),
        ("Br", inner, inner.br, sensitive),
        ("TCAV", inner, inner.tcav - 0.5, sensitive),
    ):
        metrics[name, "cause first"] = is_cause_first(rows, score)
        metrics[name, "random significant"] = "random" in set(significant.sign)
        metrics[name, "non-cause significant"] = bool(set(significant.sign) - {cause, "random"})
    return metrics


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="inception-v1-9.onnx")
    parser.add_argument("output_directory", type=Path, help="caches each cohort's scores")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10, 15))
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    pretrained_weights, run_metrics = read_onnx(options.weights), {}
    for seed, correlation in product(options.seeds, (0, 0.6)):
        path = options.output_directory / f"{seed}-{correlation}.parquet"
        if not path.exists():
            pd.concat(
                train_and_score(pretrained_weights, correlation, 2 * seed + bool(correlation))
            ).to_parquet(path)
        for cause, scores in pd.read_parquet(path).groupby("cause"):
            run_metrics[correlation, cause, seed] = evaluate_rankings(scores, cause)
    table = pd.DataFrame(run_metrics, dtype=float)
    means = table.T.groupby(level=[0, 1]).mean().T
    print(f"Means of {len(options.seeds)} runs for each correlation and cause:")
    means["all", ""] = table.mean(axis=1)
    print(means.round(3).to_string())
