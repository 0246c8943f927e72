"""Simulated type I error and power of the non-inferiority test against the graders.

    python benchmarks/non_inferiority.py [--seed SEED] [--cohorts COUNT]

Cohorts are sampled from a large population of infants. Under the null hypothesis, the model's
errors are scaled until its kappa in that population is exactly MARGIN below the graders'.
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from ropml.classifier.graders import list_readings
from ropml.classifier.intervals import TAIL_PROBABILITY
from ropml.classifier.non_inferiority import compare_kappas, count_confusions

CLASSES = ["normal", "pre-plus", "plus"]
CUT_POINTS = [0.1, 0.9]  # of standard normal severity: 54%, 28% and 18%
POPULATION_SIZE = 2000
MARGIN = 0.1
INFANT_COUNTS = (30, 68, 100, 300)
# The model's errors: noise in each image, noise shared by an infant, or infants graded as normal.
ERROR_KINDS = ("image", "infant", "missed")


class Population:
    """Infants with a geometric number of images, each read by every grader."""

    def __init__(self, grader_count: int, noise: float, rng: np.random.Generator) -> None:
        self.infants = np.repeat(range(POPULATION_SIZE), rng.geometric(1 / 4, POPULATION_SIZE))
        self.rng = rng
        self.severities = self.draw_noise(0.9)
        votes = {
            f"grader_{number}": np.take(
                CLASSES, self.assign_grades(bias + noise * self.draw_noise(0.5))
            )
            for number, bias in enumerate(np.linspace(-noise, noise, grader_count) / 2, 1)
        }
        self.readings = list_readings(pd.DataFrame(votes), CLASSES, ordered=True)
        self.grader_confusions = self.count_ratings(self.readings["vote"].to_numpy())
        self.errors = {"image": self.draw_noise(0), "infant": self.draw_noise(1)}
        self.miss_order = rng.random(POPULATION_SIZE)[self.infants]

    def draw_noise(self, correlation: float) -> np.ndarray:
        shared = self.rng.standard_normal(POPULATION_SIZE)[self.infants]
        independent = self.rng.standard_normal(len(self.infants))
        return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * independent

    def assign_grades(self, errors: np.ndarray) -> np.ndarray:
        return np.searchsorted(CUT_POINTS, self.severities + errors)

    def count_ratings(self, ratings: np.ndarray) -> np.ndarray:
        infants = self.infants[self.readings["row_index"]]
        return count_confusions(self.readings["reference"].to_numpy(), ratings, infants, 3)

    def fit_model(self, error_kind: str, difference: float) -> np.ndarray:
        """Return the confusions of a model whose kappa exceeds the graders' by `difference`."""

        def count_model(scale: float) -> np.ndarray:
            if error_kind == "missed":
                errors = np.where(self.miss_order < scale, -np.inf, 0)
            else:
                errors = 3 * scale * self.errors[error_kind]
            return self.count_ratings(self.assign_grades(errors)[self.readings["row_index"]])

        def compute_excess(scale: float) -> float:
            comparison = compare_kappas(count_model(scale), self.grader_confusions, True, MARGIN)
            return comparison.value - difference

        return count_model(brentq(compute_excess, 0, 1, xtol=1e-4))

    def sample_comparisons(
        self, model_confusions: np.ndarray, infant_count: int, cohort_count: int
    ) -> pd.DataFrame:
        return pd.DataFrame(
            compare_kappas(model_confusions[cohort], self.grader_confusions[cohort], True, MARGIN)
            for cohort in self.rng.integers(POPULATION_SIZE, size=(cohort_count, infant_count))
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2029)
    parser.add_argument("--cohorts", type=int, default=1500, help="per scenario")
    arguments = parser.parse_args()
    rng, rows = np.random.default_rng(arguments.seed), []
    for grader_count, noise in ((2, 0.3), (3, 0.1), (5, 0.25), (5, 0.5)):
        population = Population(grader_count, noise, rng)
        models = {
            kind: [population.fit_model(kind, d) for d in (-MARGIN, 0)] for kind in ERROR_KINDS
        }
        for (kind, (inferior, equal)), count in product(models.items(), INFANT_COUNTS):
            null = population.sample_comparisons(inferior, count, arguments.cohorts)
            alternative = population.sample_comparisons(equal, count, arguments.cohorts // 10)
            rows.append(
                {
                    "errors": "missed infants" if kind == "missed" else "noise",
                    "infants": count,
                    "type_1_error": (null["p_value"] < TAIL_PROBABILITY).mean(),
                    "coverage": 1 - ((null["low"] > -MARGIN) | (null["high"] < -MARGIN)).mean(),
                    "power": (alternative["p_value"] < TAIL_PROBABILITY).mean(),
                }
            )
    summary = pd.DataFrame(rows).groupby(["errors", "infants"]).agg(["min", "median", "max"])
    print(summary.round(3).to_string())


if __name__ == "__main__":
    main()
