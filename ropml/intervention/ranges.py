"""The range of a measure in a cohort, which sets the unit and the limits of doses."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

MIN_RELATIVE_SD = 1e-9  # below it, a measure is constant apart from rounding


@dataclass(frozen=True)
class MeasureRange:
    """The minimum, maximum and standard deviation of a measure. All are NaN without two values."""

    low: float
    high: float
    sd: float

    @classmethod
    def from_values(cls, values: ArrayLike) -> Self:
        """Summarize the finite `values`."""
        finite = np.asarray(values, float)
        finite = finite[np.isfinite(finite)]
        if len(finite) < 2:
            return cls(np.nan, np.nan, np.nan)
        return cls(float(finite.min()), float(finite.max()), float(finite.std(ddof=1)))

    def contains(self, value: float) -> bool:
        return bool(self.low <= value <= self.high)

    def get_factor_limits(self, value: float, limits: tuple[float, float]) -> tuple[float, float]:
        """Return the factors within `limits` that keep `value` in range. They always include 1."""
        low, high = np.clip([self.low / value, self.high / value], *limits)
        return float(np.fmin(low, 1)), float(np.fmax(high, 1))

    def select_doses(
        self, value: float, step: float, count: int, limits: tuple[float, float] = (-np.inf, np.inf)
    ) -> list[float]:
        """Return up to `count` non-zero multiples of `step`, in standard deviations, ascending.

        They are the smallest that keep `value` within this range and within `limits`, so a value
        near one end gets more doses towards the other.
        """
        if not self.sd > MIN_RELATIVE_SD * abs(value):
            return []
        doses = [sign * step * index for index in range(1, count + 1) for sign in (-1, 1)]
        low, high = max(self.low, limits[0]), min(self.high, limits[1])
        return sorted([dose for dose in doses if low <= value + dose * self.sd <= high][:count])
