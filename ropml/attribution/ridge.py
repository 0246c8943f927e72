"""Ridge regression by SVD, with closed-form leave-one-fold-out refits."""

import numpy as np
from scipy.linalg import svd

RELATIVE_PENALTIES = np.logspace(-7, 1, 17)  # multiples of the predictors' sum of squares


class Ridge:
    """Regressions of `y` (row_count, target_count) on `x`, with an unpenalised intercept."""

    def __init__(self, x: np.ndarray, folds: np.ndarray) -> None:
        self.x_mean = x.mean(axis=0)
        # In Fortran order, LAPACK needs no copy of a matrix that has a row per image.
        centred = np.subtract(x, self.x_mean, order="F")
        u, s, vt = svd(centred, full_matrices=False, overwrite_a=True)
        del centred
        is_nonzero = s > 1e-6 * s.max(initial=0)  # smaller values are float32 rounding error
        self.u, self.s, self.v = u[:, is_nonzero], s[is_nonzero, None], vt[is_nonzero].T
        self.sum_of_squares = np.square(s).sum()
        self.fold_rows = {fold: np.flatnonzero(folds == fold) for fold in np.unique(folds)}

    def compute_gains(self, penalty: np.ndarray | float) -> np.ndarray:
        """Return the factors that map a target's components on `u` to its slopes on `v`."""
        return self.s / (self.s**2 + penalty)

    def fit(self, y: np.ndarray, penalty: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Return slopes (column_count, target_count) and intercepts (target_count,).

        `penalty` is a scalar or has one value per target.
        """
        y_mean = y.mean(axis=0)
        slopes = self.v @ (self.compute_gains(penalty) * (self.u.T @ (y - y_mean)))
        return slopes, y_mean - self.x_mean @ slopes

    def compute_held_out_errors(self, y: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """Return the out-of-fold residuals, of shape (penalty_count, row_count, target_count)."""
        # The minimum penalty avoids 0 / 0 when the fit interpolates every row.
        penalties = np.maximum(penalties, 1e-9 * self.sum_of_squares)
        shrinkage = (self.s * self.compute_gains(penalties)).T
        y = y - y.mean(axis=0)
        errors = y - self.u @ (shrinkage[:, :, None] * (self.u.T @ y))
        for rows in self.fold_rows.values():
            leverage = (self.u[rows] * shrinkage[:, None]) @ self.u[rows].T + 1 / len(y)
            errors[:, rows] = np.linalg.solve(np.eye(len(rows)) - leverage, errors[:, rows])
        return errors

    def fit_jackknife(
        self, y: np.ndarray, penalty: np.ndarray | float, errors: np.ndarray, fold_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return slopes and intercepts, stacked: the fit on all rows, then each fold omitted.

        Omitting a fold is equivalent to replacing its targets with their out-of-fold predictions,
        so the refits follow from the held-out `errors` (row_count, target_count).
        """
        slopes, intercepts = (
            np.stack([parameters] * (1 + fold_count)) for parameters in self.fit(y, penalty)
        )
        gains = self.compute_gains(penalty)
        for fold, rows in self.fold_rows.items():
            delta = self.v @ (gains * (self.u[rows].T @ errors[rows]))
            slopes[1 + fold] -= delta
            intercepts[1 + fold] -= errors[rows].sum(axis=0) / len(y) - self.x_mean @ delta
        return slopes, intercepts
