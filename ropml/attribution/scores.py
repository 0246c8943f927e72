"""Compute R², TCAV, Br and UBS for the concept vectors of one site (layer and pooling)."""

import numpy as np

from ropml.attribution.cohort import MIN_PATIENTS, Cohort
from ropml.attribution.fitting import SiteFit, divide_by_norms
from ropml.attribution.resampling import (
    MaxStatisticTest,
    StandardError,
    compute_jackknife_error,
    compute_margin,
    compute_p_value_floor,
    compute_weighted_mean,
)

MIN_ENCODED_R2 = 0.1  # an `encoded` concept reaches this on the test set and in cross-validation

Columns = dict[str, np.ndarray]


def build_interval_columns(name: str, score: np.ndarray, margin: np.ndarray) -> Columns:
    return {name: score, f"{name}_low": score - margin, f"{name}_high": score + margin}


class SiteScorer:
    """The scores of one site.

    The last axis of an array indexes the concepts. Arrays named `*_by_fit` have the first axis of
    fits that `SiteFit` describes. `class_masks` has shape (class_count, test_image_count).
    """

    def __init__(self, fit: SiteFit, cohort: Cohort, class_masks: np.ndarray) -> None:
        self.fit, self.cohort, self.class_masks = fit, cohort, class_masks
        self.jackknife_weights = cohort.test.jackknife_weights
        observed_counts = [
            len(set(cohort.fit.folds[~np.isnan(values)])) for values in cohort.fit.values.T
        ]
        self.fold_counts = np.where(np.isnan(fit.penalties[0]), 0, observed_counts)
        # On all test images, then with each test fold omitted.
        self.r2 = self._compute_r2(self.jackknife_weights, fit.predictions[0])
        self.r2_by_fit = self._compute_r2(self.jackknife_weights[:1], fit.predictions)[:, 0]

    def _compute_fit_error(self, score_by_fit: np.ndarray) -> StandardError:
        """Return the standard error of a score that is due to the sampling of fit patients."""
        penalty_count = len(self.fit.selection_probabilities)
        penalty_variance = np.einsum(
            "pc,p...c->...c",
            self.fit.selection_probabilities,
            (score_by_fit[-penalty_count:] - score_by_fit[0]) ** 2,
        )
        jackknife_error = compute_jackknife_error(score_by_fit[1:-penalty_count])
        # Summed linearly, not in quadrature: both errors come from the same patients.
        return jackknife_error + np.sqrt(penalty_variance), self.fold_counts

    def _compute_r2(self, weights: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        values = self.cohort.test.values
        is_observed = ~np.isnan(values)
        means = np.nansum(values, axis=0) / is_observed.sum(axis=0)
        centred = np.where(is_observed, values - means, 0)
        total = weights @ centred**2 - (weights @ centred) ** 2 / (weights @ is_observed)
        residual = weights @ np.where(is_observed, predictions - values, 0) ** 2
        return np.where(total > 1e-9 * np.square(centred).sum(axis=0), 1 - residual / total, np.nan)

    def compute_r2_columns(self) -> Columns:
        """Return the columns of `Attribution.r2`, each of shape (concept_count,)."""
        selected = self.fit.penalty_indices, np.arange(len(self.fit.penalty_indices))
        r2, cv_r2 = self.r2[0], self.fit.cv_r2[selected]
        # 1 − R² is a variance ratio, so its errors are symmetric on a log scale.
        log_ratio_by_fit, replicates = (
            np.log(1 - values + 1e-12) for values in (self.r2_by_fit, self.r2[1:])
        )
        test_error = compute_jackknife_error(replicates), len(replicates)
        factor = np.exp(compute_margin(self._compute_fit_error(log_ratio_by_fit), test_error))
        return {
            "r2": r2,
            "r2_low": 1 - (1 - r2) * factor,
            "r2_high": 1 - (1 - r2) / factor,
            "r2_cv": cv_r2,
            "ridge": self.fit.penalties[selected],
            "encoded": (r2 >= MIN_ENCODED_R2) & (cv_r2 >= MIN_ENCODED_R2),
        }

    def compute_sweep_columns(self) -> Columns:
        """Return the columns of `Attribution.sweep`, of shape (concept_count, penalty_count)."""
        is_selected = np.arange(len(self.fit.cv_r2)) == self.fit.penalty_indices[:, None]
        r2 = self.r2_by_fit[-len(self.fit.cv_r2) :]
        return {
            "ridge": self.fit.penalties.T,
            "r2": r2.T,
            "r2_cv": self.fit.cv_r2.T,
            "chosen": is_selected,
        }

    def compute_score_columns(self) -> Columns:
        """Return the TCAV, Br and UBS columns, each of shape (concept_count, class_count)."""
        class_columns = [self._compute_class_scores(mask) for mask in self.class_masks]
        return {
            name: np.stack([columns[name] for columns in class_columns], axis=1)
            for name in class_columns[0]
        }

    def _compute_class_scores(self, class_mask: np.ndarray) -> Columns:
        weights = self.jackknife_weights[:, class_mask]
        fold_count = len(set(self.cohort.test.folds[class_mask]))
        sensitivities = self.fit.sensitivities[:, class_mask]
        scaled_cosines = divide_by_norms(sensitivities, self.fit.gradient_norms[class_mask])
        scaled_cosines *= np.sqrt(self.fit.layer_size)
        noise_floor = 1e-6 * compute_weighted_mean(weights[:1], self.fit.gradient_norms[class_mask])

        def compute_snr(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
            """Return the signal-to-noise ratio mean / std, or NaN if `values` are constant."""
            mean, count = compute_weighted_mean(weights, values), weights.sum(axis=1, keepdims=True)
            std = np.sqrt(compute_weighted_mean(weights, values**2) - mean**2)
            is_defined = (std > 1e-4 * np.abs(mean) + noise_floor) & (count > 1)
            return np.where(is_defined, mean / std, np.nan)

        def compute_errors(
            score: np.ndarray, score_by_fit: np.ndarray
        ) -> tuple[StandardError, StandardError]:
            fit_error = self._compute_fit_error(score_by_fit)
            return fit_error, (compute_jackknife_error(score[1:]), fold_count)

        snr = compute_snr(weights, sensitivities[0])
        snr_by_fit = compute_snr(weights[:1], sensitivities)[:, 0]
        br = np.where(self.r2[0] < 0, 0, self.r2[0]) * snr[0] + 0.0  # adding 0 converts −0 to 0
        # The interval uses the unclipped R²; otherwise a failed fit would give a zero-width one.
        br_margin = compute_margin(*compute_errors(self.r2 * snr, self.r2_by_fit * snr_by_fit))
        ubs = compute_weighted_mean(weights, scaled_cosines[0])
        ubs_errors = compute_errors(ubs, compute_weighted_mean(weights[:1], scaled_cosines)[:, 0])
        patient_count = len(set(self.cohort.test.patients[class_mask]))
        return {
            **self._compute_tcav(weights[:1], sensitivities, patient_count),
            **build_interval_columns("br", br, br_margin),
            **build_interval_columns("ubs", ubs[0], compute_margin(*ubs_errors)),
            "p_sensitivity": compute_p_value_floor(ubs[0], *ubs_errors),
            "note": self._select_notes(patient_count, snr[0], br_margin),
        }

    def _compute_tcav(
        self, weights: np.ndarray, sensitivities: np.ndarray, patient_count: int
    ) -> Columns:
        """Return TCAV with its confidence interval.

        A proportion is too discrete for the jackknife, so the fit error is taken from the images
        whose sensitivity has an uncertain sign.
        """
        estimates = sensitivities[0]
        margins = compute_margin(self._compute_fit_error(sensitivities))
        tcav, lower, upper = (
            compute_weighted_mean(weights, np.heaviside(values, 0))[0]
            for values in (estimates, estimates - margins, estimates + margins)
        )
        # Wilson score interval for the sampling of test patients, with one observation each.
        z2_over_n = 1.96**2 / patient_count if patient_count > 1 else np.nan
        centre = (tcav + z2_over_n / 2) / (1 + z2_over_n)
        half_width = np.sqrt(z2_over_n * tcav * (1 - tcav) + z2_over_n**2 / 4) / (1 + z2_over_n)
        return {
            "tcav": tcav,
            "tcav_low": np.maximum(tcav - np.hypot(tcav - lower, tcav - centre + half_width), 0),
            "tcav_high": np.minimum(tcav + np.hypot(upper - tcav, centre + half_width - tcav), 1),
        }

    def _select_notes(
        self, patient_count: int, snr: np.ndarray, br_margin: np.ndarray
    ) -> np.ndarray:
        conditions = {
            "No test image is of this class.": patient_count == 0,
            "No vector: the concept or the layer doesn't vary, or the concept is known for fewer "
            f"than {MIN_PATIENTS} fit patients.": self.fold_counts == 0,
            "One test patient is too few for intervals and p-values.": patient_count == 1,
            "No Br: the class's test images all have the same sensitivity.": np.isnan(snr),
            "No Br: the concept is unknown or constant on test images.": np.isnan(self.r2[0]),
            "No interval for Br: it is undefined once a patient is left out.": np.isnan(br_margin),
        }
        return np.select(list(conditions.values()), list(conditions), "")

    def compute_test_statistics(
        self, permutation_test: MaxStatisticTest, is_testable: np.ndarray
    ) -> np.ndarray:
        """Add the cosines to `permutation_test`, with vectors refitted to permuted concepts.

        Returns:
            The scaled observed statistics, of shape (concept_count, class_count).
        """
        cosines = np.where(is_testable, self.fit.permuted_cosines, np.nan)
        return np.stack([permutation_test.add_tests(statistics) for statistics in cosines])
