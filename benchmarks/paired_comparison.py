"""The error rates of `ropml compare` on synthetic scores: python benchmarks/paired_comparison.py

Optional arguments are the number of cohorts per scenario, and the seed.
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
from clustered_cohorts import GRADE_POSITIONS, Scenario
from scipy.special import softmax

from ropml.comparison.differences import SIGNIFICANCE_LEVEL, SharedTestSet, compare_metrics

CLASSES = ["normal", "pre-plus", "plus"]
MODEL_CORRELATION = 0.5  # between two models' errors
BASE = Scenario(15, 53, correlation=0.6, auc=0.9, sensitivity=0.85, specificity=0.85)
FEW_INFANTS = replace(BASE, plus_count=3, other_count=11)
# By name, each model's scenario. The first one draws the cohort.
SCENARIOS = {
    "3 + 11 infants": [FEW_INFANTS] * 2,
    "3 + 11 infants, equal sizes": [replace(FEW_INFANTS, equal_sizes=True)] * 2,
    "6 + 24 infants, mixed grades": [replace(BASE, plus_count=6, other_count=24, mixed_grades=True)]
    * 2,
    "15 + 53 infants": [BASE] * 2,
    "15 + 53 infants, AUC 0.98": [replace(BASE, auc=0.98)] * 2,
    "15 + 53 infants, 5 models": [BASE] * 5,
    "60 + 240 infants": [replace(BASE, plus_count=60, other_count=240)] * 2,
    # Only the AUC of plus is equal: the second model has a wider spread of plus scores.
    "15 + 53 infants, crossing ROC curves": [BASE, replace(BASE, plus_scale=2)],
    "power: 15 + 53 infants, AUC 0.85 and 0.95": [replace(BASE, auc=0.85), replace(BASE, auc=0.95)],
}


def draw_comparison(
    scenarios: list[Scenario], rng: np.random.Generator, ignores_patients: bool = False
) -> pd.DataFrame:
    """Return the table of `compare_metrics` for one cohort, and a model for each scenario."""
    _, grades, infants = scenarios[0].draw_cohort(rng)
    correlation = scenarios[0].correlation

    def draw_noise() -> np.ndarray:
        infant_noise = rng.standard_normal(infants.max() + 1)[infants]
        image_noise = rng.standard_normal(len(infants))
        return np.sqrt(correlation) * infant_noise + np.sqrt(1 - correlation) * image_noise

    shared_noise, predictions = np.sqrt(MODEL_CORRELATION) * draw_noise(), {}
    for index, scenario in enumerate(scenarios):
        noise = shared_noise + np.sqrt(1 - MODEL_CORRELATION) * draw_noise()
        means = scenario.shift * GRADE_POSITIONS
        scores = means[grades] + noise * np.where(grades == 2, scenario.plus_scale, 1)
        probabilities = softmax(-np.square(scores[:, None] - means) / 2, axis=1)
        columns = {f"p_{name}": probabilities[:, i] for i, name in enumerate(CLASSES)}
        columns |= {f"flagged_{name}": columns[f"p_{name}"] > 1 / 3 for name in CLASSES}
        predictions[str(index)] = pd.DataFrame(columns)
    patient_indices = np.arange(len(infants)) if ignores_patients else infants
    return compare_metrics(predictions, SharedTestSet(grades, patient_indices, CLASSES, True))


def measure_rates(tables: list[pd.DataFrame]) -> dict[str, float]:
    """Return the percentage of cohorts with a significant result, of each kind."""
    rows = pd.concat(tables, keys=range(len(tables)))
    is_rejected = rows["p_value"] < SIGNIFICANCE_LEVEL
    rates = {
        "primary": rows["is_significant"][rows["is_primary"]].groupby(level=0).any().mean(),
        "any, adjusted": rows["is_significant"].groupby(level=0).any().mean(),
        "any, unadjusted": is_rejected.groupby(level=0).any().mean(),
        **is_rejected.groupby([rows["metric"], rows["label"]]).mean().groupby(level=0).max(),
    }
    return {name: 100 * rate for name, rate in rates.items()}


def main(cohort_count: int = 1000, seed: int = 1) -> None:
    rng, rates = np.random.default_rng(seed), {}
    for name, scenarios in SCENARIOS.items():
        rates[name] = measure_rates([draw_comparison(scenarios, rng) for _ in range(cohort_count)])
    rates["15 + 53 infants, if patients were ignored"] = measure_rates(
        [draw_comparison([BASE] * 2, rng, ignores_patients=True) for _ in range(cohort_count)]
    )
    print("A metric's column is its highest unadjusted rate over the classes.")
    print(pd.DataFrame(rates).T.round(1).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
