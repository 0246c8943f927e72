"""Searching for the smallest vessel edit that changes a classifier's predicted class."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

FACTOR_DECIMALS = 2  # so that a percentage on the page is exactly the edit in its picture
TOLERANCE = 0.1  # standard deviations: the search stops when its bracket is this narrow
MAX_REFINEMENTS = 4  # edits, for each path on which the class changes

Factors = tuple[float, float]  # of width and of curvature
SHAM: Factors = (1.0, 1.0)


@dataclass(frozen=True, eq=False)
class EditSpace:
    """The edits of one photograph. Each array has a value for width, then one for curvature.

    Attributes:
        min_factors: The lowest factors that keep the measures in the training range.
        max_factors: The highest.
        factor_steps: The change in each factor that moves its measure by one standard deviation.
    """

    min_factors: np.ndarray
    max_factors: np.ndarray
    factor_steps: np.ndarray

    def clip_factors(self, factors: np.ndarray) -> Factors:
        """Round `factors`, and limit them to the range."""
        scale = 10**FACTOR_DECIMALS
        limits = np.ceil(self.min_factors * scale), np.floor(self.max_factors * scale)
        width, curvature = (np.clip(np.rint(factors * scale), *limits) / scale).tolist()
        return width, curvature

    def get_factors(self, direction: np.ndarray, distance: float) -> Factors:
        """Return the edit that moves each measure by `direction * distance` standard deviations."""
        return self.clip_factors(1 + direction * distance * self.factor_steps)

    def get_max_distance(self, direction: np.ndarray) -> float:
        """Return the distance from which every measure that `direction` moves is at its limit."""
        spans = np.where(direction > 0, self.max_factors - 1, 1 - self.min_factors)
        return float((np.abs(direction) * spans / self.factor_steps).max())


def find_smallest_edit(
    compute_margin: Callable[[Factors], float], space: EditSpace, slopes: np.ndarray
) -> Factors | None:
    """Return the edit of the fewest standard deviations that makes the margin negative.

    Each sign is tried alone in both directions, and both together only if neither suffices. The
    margin is assumed to cross zero at most once along each of those paths.

    Args:
        compute_margin: The predicted class's logit minus the highest other one, after an edit.
        space: The permitted edits.
        slopes: An estimate of the margin's change for a wider and for a more curved vessel, per
            standard deviation. It orders the paths, so that most need only one edit.

    Returns:
        Factors at which the margin was negative, or None if no edit tried gave that.
    """
    compute_margin = cache(compute_margin)
    if compute_margin(SHAM) < 0:
        return SHAM
    single_directions = [(1, 0), (-1, 0), (0, 1), (0, -1)]
    joint_directions = [(1, 1), (-1, -1), (1, -1), (-1, 1)]
    for directions in (single_directions, joint_directions):
        best_factors, best_distance = None, np.inf
        for direction in sorted(np.array(directions), key=lambda direction: direction @ slopes):
            distance = min(space.get_max_distance(direction), best_distance - TOLERANCE)
            if distance > 0 and compute_margin(space.get_factors(direction, distance)) < 0:
                best_distance = _refine_distance(compute_margin, space, direction, distance)
                best_factors = space.get_factors(direction, best_distance)
        if best_factors:
            return best_factors
    return None


def _refine_distance(
    compute_margin: Callable[[Factors], float], space: EditSpace, direction: np.ndarray, high: float
) -> float:
    """Reduce `high`, at which the margin is negative, by the Illinois method.

    SciPy's root finders return an estimate, whereas the page needs an edit that changed the class.
    """
    distances = [0.0, high]
    margins = [compute_margin(space.get_factors(direction, distance)) for distance in distances]
    previous_index = None
    for _ in range(MAX_REFINEMENTS):
        low, high = distances
        if high - low <= TOLERANCE:
            break
        root = low + (high - low) * margins[0] / (margins[0] - margins[1])
        # Beyond the estimate, so that an exact one is confirmed and not narrowly missed.
        distance = float(np.clip(root + TOLERANCE / 4, low + TOLERANCE / 2, high - TOLERANCE / 2))
        margin = compute_margin(space.get_factors(direction, distance))
        index = int(margin < 0)
        if index == previous_index:
            margins[1 - index] /= 2
        distances[index], margins[index], previous_index = distance, margin, index
    return distances[1]
