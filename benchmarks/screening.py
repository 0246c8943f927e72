"""Simulated coverage of the screening metrics' intervals, and of the fitted thresholds.

    python benchmarks/screening.py [--seed SEED] [--cohorts COUNT]

The scenarios are those of confidence_intervals.py. Each cohort is scored as a test set, and also
serves as a training set, whose thresholds are then evaluated exactly on the population.
"""

import argparse

import numpy as np
import pandas as pd
from clustered_cohorts import Scenario
from confidence_intervals import generate_scenarios
from scipy.special import expit, logit

from ropml.classifier.average_precision import estimate_average_precision
from ropml.classifier.decision_rules import find_conformal_threshold, find_sensitivity_threshold
from ropml.classifier.evaluation import estimate_decisions
from ropml.classifier.intervals import Estimate, estimate_auc

METRICS = ("auc", "average_precision", "sensitivity", "specificity", "ppv", "npv")
SENSITIVITY, COVERAGE = 0.95, 0.9
SCORE_SCALE = 4  # scores per unit of log-odds, so that no probability rounds to 1


def compute_population_metrics(scenario: Scenario, min_grade: int) -> list[float]:
    """Return METRICS of the endpoint `min_grade` or worse, by numerical integration."""
    thresholds = np.r_[scenario.thresholds[0], np.linspace(scenario.shift + 10, -10, 2000)]
    flagged = scenario.prevalence * (1 - scenario.compute_cdf(thresholds[:, None]))
    prevalence = scenario.prevalence[min_grade:].sum()
    true_positives, false_positives = flagged[:, min_grade:].sum(1), flagged[:, :min_grade].sum(1)
    recalls, fallouts = true_positives / prevalence, false_positives / (1 - prevalence)
    precisions = true_positives / np.maximum(flagged.sum(1), 1e-300)
    return [
        np.trapezoid(recalls[1:], fallouts[1:]),
        np.trapezoid(precisions[1:], recalls[1:]),
        recalls[0],
        1 - fallouts[0],
        precisions[0],
        (1 - prevalence - false_positives[0]) / (1 - flagged[0].sum()),
    ]


def estimate_metrics(
    scores: np.ndarray, is_positive: np.ndarray, infants: np.ndarray, threshold: float
) -> list[Estimate]:
    return [
        estimate_auc(scores, is_positive, infants),
        estimate_average_precision(scores, is_positive, infants),
        *estimate_decisions(scores >= threshold, is_positive, infants).values(),
    ]


def simulate_scenario(
    scenario: Scenario, min_grade: int, cohort_count: int, rng: np.random.Generator
) -> dict[str, float]:
    """Return each interval's coverage, and the thresholds' mean rates on new plus infants."""
    estimates, thresholds = [], []
    for _ in range(cohort_count):
        scores, grades, infants = scenario.draw_cohort(rng)
        is_positive = grades >= min_grade
        estimates.append(estimate_metrics(scores, is_positive, infants, scenario.thresholds[0]))
        plus = expit(scores[grades == 2] / SCORE_SCALE), infants[grades == 2]
        thresholds.append(
            [
                find_sensitivity_threshold(*plus, SENSITIVITY),
                np.quantile(plus[0], 1 - SENSITIVITY),
                find_conformal_threshold(*plus, COVERAGE),
                np.quantile(plus[0], 1 - COVERAGE),
            ]
        )
    expected = compute_population_metrics(scenario, min_grade)
    _, low, high = np.moveaxis(estimates, -1, 0)
    # A metric without an interval makes no claim, and is left out.
    coverages = ((low <= expected) & (expected <= high)).sum(0) / np.isfinite(low).sum(0)
    rates = 1 - scenario.compute_cdf(SCORE_SCALE * logit(thresholds)[..., None])[..., 2].mean(0)
    rate_names = ("operating_point", "plain_5%_quantile", "conformal", "plain_10%_quantile")
    return dict(zip((*METRICS, *rate_names), (*coverages, *rates), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2029)
    parser.add_argument("--cohorts", type=int, default=500, help="per scenario")
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    results = pd.DataFrame(
        {
            "plus_count": scenario.plus_count,
            **simulate_scenario(scenario, rng.choice([1, 2]), arguments.cohorts, rng),
        }
        for scenario in list(generate_scenarios(rng))
    )
    print(results[list(METRICS)].agg(["min", "median"]).round(3).to_string(), end="\n\n")
    rates = results.drop(columns=list(METRICS)).groupby("plus_count")
    print(rates.agg(["min", "median"]).round(3).to_string())


if __name__ == "__main__":
    main()
