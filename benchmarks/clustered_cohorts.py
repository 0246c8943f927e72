"""Simulated test sets with images clustered by infant, and their exact population metrics."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from ropml.classifier.intervals import Estimate, estimate_auc, estimate_kappa, estimate_proportion

MAX_SHIFT = 50
GRADE_POSITIONS = np.array([0, 0.5, 1])  # mean scores of normal, pre-plus and plus, over `shift`
# P(grade of an image | worst grade of its infant), when grades vary between an infant's visits.
MIXED_GRADES = np.array([[1, 0, 0], [0.4, 0.6, 0], [0.2, 0.2, 0.6]])


@dataclass(frozen=True)
class Scenario:
    """An image's score is its grade's mean plus Gaussian infant and image effects."""

    plus_count: int  # infants
    other_count: int  # infants
    correlation: float  # of the scores within an infant
    auc: float  # plus against the rest
    sensitivity: float
    specificity: float
    mean_images: float = 6  # per infant
    equal_sizes: bool = False  # otherwise geometrically distributed
    mixed_grades: bool = False
    pre_plus_fraction: float = 0.25  # of `other_count`
    plus_scale: float = 1  # standard deviation of plus images' scores; 1 for the other grades
    outlier_fraction: float = 0  # of 1 - `auc`, due to infants whose plus images score as normal

    @cached_property
    def infant_grades(self) -> np.ndarray:
        pre_plus_count = round(self.pre_plus_fraction * self.other_count)
        counts = [self.other_count - pre_plus_count, pre_plus_count, self.plus_count]
        return np.repeat([0, 1, 2], counts)

    @cached_property
    def grade_probabilities(self) -> np.ndarray:
        return MIXED_GRADES if self.mixed_grades else np.eye(3)

    @cached_property
    def prevalence(self) -> np.ndarray:
        """The expected fraction of images in each grade. An infant's first has its worst grade."""
        per_infant = np.eye(3) + (self.mean_images - 1) * self.grade_probabilities
        return per_infant[self.infant_grades].mean(axis=0) / self.mean_images

    @cached_property
    def outlier_rate(self) -> float:
        return self.outlier_fraction * (1 - self.auc) / (1 - self._compute_auc(MAX_SHIFT, 1))

    @cached_property
    def shift(self) -> float:
        return brentq(lambda x: self._compute_auc(x, self.outlier_rate) - self.auc, 0, MAX_SHIFT)

    @cached_property
    def cut_points(self) -> np.ndarray:
        """The scores between predicted grades."""
        return self.shift * np.array([0.25, 0.75] if self.pre_plus_fraction else [0.5, 0.5])

    @cached_property
    def thresholds(self) -> tuple[float, float]:
        """The thresholds that give `sensitivity` and `specificity`, respectively."""
        weights = self.prevalence[:2] / self.prevalence[:2].sum()
        return (
            brentq(lambda x: 1 - self.compute_cdf(x)[2] - self.sensitivity, -50, 100),
            brentq(lambda x: weights @ self.compute_cdf(x)[:2] - self.specificity, -50, 100),
        )

    @cached_property
    def kappa(self) -> float:
        cdf = np.array([self.compute_cdf(x) for x in (-np.inf, *self.cut_points, np.inf)])
        confusion = self.prevalence[:, None] * np.diff(cdf, axis=0).T
        cost = np.subtract.outer(range(3), range(3)) ** 2
        return 1 - (confusion * cost).sum() / (self.prevalence @ cost @ confusion.sum(axis=0))

    def draw_cohort(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each image's score, grade and infant index."""
        infant_count = len(self.infant_grades)
        sizes = rng.geometric(1 / self.mean_images, infant_count)
        if self.equal_sizes:
            sizes[:] = self.mean_images
        infants = np.repeat(np.arange(infant_count), sizes)
        cumulative = self.grade_probabilities.cumsum(axis=1)[self.infant_grades[infants], :2]
        grades = (rng.random((len(infants), 1)) >= cumulative).sum(axis=1)
        grades[sizes.cumsum() - sizes] = self.infant_grades
        noise = np.sqrt(self.correlation) * rng.standard_normal(infant_count)[infants]
        noise += np.sqrt(1 - self.correlation) * rng.standard_normal(len(infants))
        scores = self.shift * GRADE_POSITIONS[grades] + noise * np.where(
            grades == 2, self.plus_scale, 1
        )
        is_outlier = (rng.random(infant_count) < self.outlier_rate)[infants] & (grades == 2)
        return np.where(is_outlier, noise, scores), grades, infants

    def estimate_metrics(
        self, scores: np.ndarray, grades: np.ndarray, infants: np.ndarray
    ) -> list[Estimate]:
        """Return a cohort's AUC, sensitivity, specificity and kappa, with ropml's intervals."""
        is_plus = grades == 2
        return [
            estimate_auc(scores, is_plus, infants),
            estimate_proportion(scores[is_plus] >= self.thresholds[0], infants[is_plus]),
            estimate_proportion(scores[~is_plus] < self.thresholds[1], infants[~is_plus]),
            estimate_kappa(grades, self.cut_points.searchsorted(scores), infants),
        ]

    def compute_cdf(self, score: float | np.ndarray) -> np.ndarray:
        """Return each grade's distribution function at `score`, along the last axis."""
        cdf = ndtr((score - self.shift * GRADE_POSITIONS) / [1, 1, self.plus_scale])
        cdf[..., 2] += self.outlier_rate * (cdf[..., 0] - cdf[..., 2])
        return cdf

    def _compute_auc(self, shift: float, outlier_rate: float) -> float:
        means = shift * GRADE_POSITIONS[:2]
        typical = ndtr((shift - means) / np.hypot(1, self.plus_scale))
        by_grade = (1 - outlier_rate) * typical + outlier_rate * ndtr(-means / np.sqrt(2))
        return np.average(by_grade, weights=self.prevalence[:2])
