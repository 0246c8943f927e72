"""Leave-one-patient-out confidence intervals for statistics that are functions of sums."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

MIN_PATIENTS = 3  # for an interval


def compute_jackknife_sums(values: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Sum `values` (photo_count, ...) over all photographs, then without each patient's.

    Args:
        values: NaN counts as 0.
        patients: Each photograph's patient, numbered from 0.

    Returns:
        Sums of shape (1 + patient_count, ...).
    """
    omitted = np.zeros((2 + patients.max(initial=-1), *values.shape[1:]))
    np.add.at(omitted, 1 + patients, np.nan_to_num(values))
    return omitted.sum(axis=0) - omitted


@dataclass(frozen=True)
class Estimate:
    """A statistic for each class, its standard error, and the sample that it is based on."""

    value: np.ndarray
    standard_error: np.ndarray
    photo_count: int
    patient_count: int

    @classmethod
    def from_replicates(cls, replicates: np.ndarray, patients: np.ndarray) -> Self:
        """Summarize a function of `compute_jackknife_sums`, to which `patients` contribute."""
        replicates = np.where(np.isfinite(replicates), replicates, np.nan)
        rows = replicates[1 + np.unique(patients)]
        error = np.full(replicates.shape[1:], np.nan)
        if len(rows) >= MIN_PATIENTS:
            error = np.sqrt((len(rows) - 1) * rows.var(axis=0))
        return cls(replicates[0] if len(rows) else error, error, len(patients), len(rows))

    def build_columns(self, name: str, bias_bound: ArrayLike = 0.0) -> dict[str, ArrayLike]:
        """Return the value and its 95% interval, widened on both sides by `bias_bound`."""
        margin = stdtrit(self.patient_count - 1, 0.975) * self.standard_error + np.asarray(
            bias_bound
        )
        return {
            name: self.value,
            f"{name}_low": self.value - margin,
            f"{name}_high": self.value + margin,
        }

    def compute_p_values(self, bias_bound: ArrayLike, test_count: int) -> np.ndarray:
        """Test that the magnitude is at most `bias_bound`, with Bonferroni's correction."""
        excess = np.maximum(np.abs(self.value) - bias_bound, 0)
        statistic = excess / np.maximum(self.standard_error, 1e-100)
        return np.minimum(2 * test_count * stdtr(self.patient_count - 1, -statistic), 1)
