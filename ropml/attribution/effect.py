"""The change in a class's log-odds per standard deviation of a concept, adjusted for the others.

Each logit is linearized at a layer as the activations times the mean gradient. The resulting
log-odds are regressed on the concepts, so an effect is a regression coefficient, tested as such.

Only test images are used. A network memorises its training labels, so on training images any
concept that correlates with the label would appear to have an effect.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from ropml.attribution.cohort import MIN_PATIENTS, Cohort
from ropml.attribution.fitting import ModelFit
from ropml.attribution.resampling import (
    MaxStatisticTest,
    compute_jackknife_error,
    compute_margin,
    compute_p_value_floor,
    draw_permutations,
)
from ropml.attribution.ridge import Ridge
from ropml.attribution.scores import Columns, build_interval_columns

MIN_FIDELITY = 0.8  # fraction of the log-odds' variance that a `faithful` linearization explains
TIE_TOLERANCE = 0.05  # effects that differ by less than this fraction of the largest are unranked


def compute_effects(
    fit: ModelFit,
    cohort: Cohort,
    class_masks: np.ndarray,
    is_testable: np.ndarray,
    seed: int,
    is_scored: np.ndarray | None,
) -> Columns:
    """Return columns that broadcast to (site_count, concept_count, class_count).

    `is_testable` marks the classes with at least two test patients. `is_scored`, of shape
    (test_image_count, concept_count), limits the images on which a concept's effect is estimated.
    The concept remains a covariate on the others.
    """
    split = cohort.test
    if is_scored is not None:
        split = replace(split, values=np.where(is_scored, split.values, np.nan))
    shape = (len(fit.sites), len(cohort.concepts), len(class_masks))
    effects, margins, statistics, p_value_floors = np.full((4, *shape), np.nan)
    model_effects = np.full(shape[1:], np.nan)  # of the model's own log-odds
    notes = np.full(shape, "No effect: the concept varies in too few test patients.", object)

    # (logit_count, 1 + fold_count, site_count, image_count): on axis 1, the mean gradient is over
    # all images, then without each fold.
    linearized = np.stack([site.linearized_logits for site in fit.sites], axis=2)
    predicted = np.moveaxis(_compute_log_odds(linearized, fit), 0, 2)
    actual = _compute_log_odds(fit.logits.T, fit)
    predicted[:, :, ~class_masks.any(axis=1)] = np.nan
    fidelity = 1 - (predicted[0] - actual).var(axis=2) / actual.var(axis=1)
    targets = np.vstack(predicted[0]).T

    values, permutation_test = standardise_concepts(cohort), MaxStatisticTest()
    for is_observed, concepts in split.group_by_missingness():
        permutations, y = draw_permutations(split.patients[is_observed], seed), targets[is_observed]
        patient_count, folds = len(set(split.patients[is_observed])), split.folds[is_observed]
        notes[:, concepts] = ""
        for concept in concepts:
            is_covariate = values.any(axis=0) & (cohort.families != cohort.families[concept])
            if patient_count < is_covariate.sum() + MIN_PATIENTS:
                notes[:, concept] = (
                    f"No effect: {patient_count} test patients are too few to hold "
                    f"{is_covariate.sum()} other concepts."
                )
                continue
            x, covariates = values[is_observed, concept], values[np.ix_(is_observed, is_covariate)]
            covariate_basis = Ridge(covariates, folds).u
            x_residuals = _compute_residuals(x[None], covariate_basis)[0]
            if x_residuals.var() < 1e-6 * x.var():
                notes[:, concept] = "No effect: other concepts fix this one. Make them a family."
                continue

            image_weights = np.zeros(len(is_observed))  # 0 where the concept is missing
            image_weights[is_observed] = x_residuals / (x_residuals @ x_residuals)
            estimates = predicted @ image_weights
            model_effects[concept] = actual @ image_weights
            model = Ridge(np.column_stack([x, covariates]), folds)
            errors = model.compute_held_out_errors(y, np.zeros(1))[0]
            refit_slopes = model.fit_jackknife(y, 0, errors, split.fold_count)[0][1:, 0]
            # Omitting a fold changes both the regression and the mean gradient.
            error = compute_jackknife_error(
                refit_slopes.reshape(estimates[1:].shape) + estimates[1:]
            )
            standard_error = np.where(is_testable, error, np.nan), len(model.fold_rows)
            effects[:, concept], margins[:, concept] = estimates[0], compute_margin(standard_error)
            p_value_floors[:, concept] = compute_p_value_floor(estimates[0], standard_error)

            permuted_x, y_residuals = (
                _normalise_rows(_compute_residuals(rows, covariate_basis))
                for rows in (x_residuals[permutations], y.T)
            )
            partial_correlations = np.where(
                np.tile(is_testable, len(fit.sites)), permuted_x @ y_residuals.T, np.nan
            )
            fisher_z = np.arctanh(partial_correlations.clip(-0.9999, 0.9999))
            statistics[:, concept] = permutation_test.add_tests(fisher_z).reshape(shape[::2])
    return {
        **build_interval_columns("effect", effects, margins),
        "p_value": np.maximum(permutation_test.compute_p_values(statistics), p_value_floors),
        "fidelity": fidelity[:, None],
        "faithful": ((fidelity >= MIN_FIDELITY) & ~_is_misranked(effects, model_effects))[:, None],
        "note": notes,
    }


def _compute_log_odds(logits: np.ndarray, fit: ModelFit) -> np.ndarray:
    """Convert logits (logit_count, ...) to one-vs-rest log-odds (class_count, ...)."""
    class_count = len(fit.vectors.outputs)
    if not fit.is_exclusive:
        return logits[:class_count]
    rest_logits = [
        logsumexp(np.delete(logits, index, axis=0), axis=0) for index in range(class_count)
    ]
    return logits[:class_count] - np.stack(rest_logits)


def _is_misranked(effects: np.ndarray, model_effects: np.ndarray) -> np.ndarray:
    """Whether a site reverses the sign of an effect, or the order of two by magnitude.

    A high fidelity does not rule this out: between correlated concepts, the order depends on a
    small part of the variance.

    Args:
        effects: Shape (site_count, concept_count, class_count). NaN is ignored.
        model_effects: Shape (concept_count, class_count).

    Returns:
        Shape (site_count, class_count).
    """
    magnitudes, model_magnitudes = np.abs(effects), np.abs(model_effects)
    tolerance = TIE_TOLERANCE * np.fmax.reduce(model_magnitudes, axis=0)
    is_flipped = (model_magnitudes > tolerance) & (effects * model_effects < 0)
    is_larger = model_magnitudes[:, None] - model_magnitudes > tolerance
    is_swapped = is_larger & (magnitudes[:, :, None] < magnitudes[:, None])
    return is_flipped.any(axis=1) | is_swapped.any(axis=(1, 2))


def _compute_residuals(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Centre each row, and subtract its projection on the orthonormal, centred `basis` columns."""
    rows = rows - rows.mean(axis=1, keepdims=True)
    return rows - rows @ basis @ basis.T


def _normalise_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def standardise_concepts(cohort: Cohort) -> np.ndarray:
    """Return the test images' concepts in standard deviations; a constant concept is all 0.

    Missing values are imputed by regression on the image's other concepts, for use as covariates.
    Mean imputation would attribute a cause's effect to the concepts that correlate with it.
    """
    values: np.ndarray = np.zeros(cohort.test.values.shape)
    for is_observed, concepts in cohort.test.group_by_missingness():
        raw_values = cohort.test.values[:, concepts]
        values[:, concepts] = (
            raw_values - raw_values[is_observed].mean(axis=0)
        ) / cohort.standard_deviations[concepts]
    is_missing = np.isnan(values)
    complete_rows = values[~is_missing.any(axis=1)]
    gram = complete_rows.T @ complete_rows + np.diag([0.1] * len(cohort.concepts))
    for pattern in np.unique(is_missing, axis=0):
        rows = (is_missing == pattern).all(axis=1)
        slopes = np.linalg.solve(gram[np.ix_(~pattern, ~pattern)], gram[np.ix_(~pattern, pattern)])
        values[np.ix_(rows, pattern)] = values[np.ix_(rows, ~pattern)] @ slopes
    return values
