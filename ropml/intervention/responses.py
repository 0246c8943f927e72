"""A model's responses to the edits, arranged by photograph."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ropml.intervention.design import ORIGINAL, SHAM, SIGNS


@dataclass(frozen=True)
class Contrast:
    """Each photograph's highest dose of one kind, minus its lowest. NaN where either is missing.

    Attributes:
        log_odds: The change in log-odds, of shape (photo_count, class_count).
        measures: The change in each requested measure, of shape (photo_count, measure_count).
        doses: The planned change, of shape (photo_count,).
    """

    log_odds: np.ndarray
    measures: np.ndarray
    doses: np.ndarray

    @property
    def is_valid(self) -> np.ndarray:
        return np.isfinite(self.doses)


class Responses:
    """The log-odds of the edited photographs' versions.

    Args:
        photos: The edited photographs, with the columns `photo` and `patient`.
        edits: One row per version, with `photo`, `kind`, `dose` and any measures.
        log_odds: Of shape (len(edits), class_count). A row that is not finite counts as missing.

    Attributes:
        patients: Each photograph's patient, numbered from 0.
    """

    def __init__(self, photos: pd.DataFrame, edits: pd.DataFrame, log_odds: np.ndarray) -> None:
        self.patients = pd.factorize(photos["patient"])[0]
        is_finite = np.isfinite(log_odds).all(axis=1)
        self.edits, self._log_odds = edits[is_finite], log_odds[is_finite]
        self._positions = pd.Index(photos["photo"]).get_indexer(pd.Index(self.edits["photo"]))
        self._kinds, self._doses = self.edits["kind"].to_numpy(), self.edits["dose"].to_numpy(float)

    def get_log_odds(self, kind: str, dose: float | None = None) -> np.ndarray:
        """Return each photograph's log-odds under an edit, or NaN. None matches any `dose`."""
        return self.get_matching_log_odds(
            (self._kinds == kind) & (dose is None or self._doses == dose)
        )

    def get_matching_log_odds(self, is_selected: np.ndarray) -> np.ndarray:
        """As `get_log_odds`, for a mask of `edits` that selects at most one row per photograph."""
        return self._arrange_by_photo(self._log_odds, is_selected)

    def get_column(self, kind: str, column: str) -> np.ndarray:
        """Return each photograph's value in a column of `edits`, for a `kind` with one dose."""
        return self._arrange_by_photo(self.edits[column].to_numpy(float), self._kinds == kind)

    def get_control(self, kind: str) -> str:
        """Return the version that is dose 0 of `kind`."""
        return SHAM if kind in SIGNS else ORIGINAL

    def compute_contrast(self, kind: str, measures: list[str]) -> Contrast:
        """Contrast the extreme doses of `kind`, among those at which all `measures` are known."""
        values = np.c_[self._log_odds, self.edits[measures].to_numpy(float), self._doses]
        is_candidate = np.isin(self._kinds, [kind, self.get_control(kind)])
        rows = np.flatnonzero(is_candidate & np.isfinite(values).all(axis=1))
        doses = pd.Series(self._doses[rows], rows).groupby(self._positions[rows])
        highest, lowest = (
            self._arrange_by_photo(values, extreme_rows.to_numpy(int))
            for extreme_rows in (doses.idxmax(), doses.idxmin())
        )
        changes = highest - lowest
        changes[changes[:, -1] == 0] = np.nan
        class_count = self._log_odds.shape[1]
        return Contrast(changes[:, :class_count], changes[:, class_count:-1], changes[:, -1])

    def _arrange_by_photo(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        result = np.full((len(self.patients), *values.shape[1:]), np.nan)
        result[self._positions[rows]] = values[rows]
        return result
