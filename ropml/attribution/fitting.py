"""Fit one model's concept vectors, and evaluate them on its test images.

The results hold values per test image, so that those of several models, each with its own test
images, can be pooled and then scored like one model's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ropml.attribution.adapters import hash_weights
from ropml.attribution.cohort import Cohort, Split
from ropml.attribution.recording import Recording
from ropml.attribution.resampling import PERMUTATION_COUNT, draw_permutations
from ropml.attribution.ridge import RELATIVE_PENALTIES, Ridge
from ropml.attribution.space import ActivationSubspace
from ropml.attribution.vectors import ConceptVectors


@dataclass
class SiteFit:
    """The concept vectors of one site (layer and pooling), applied to the test images.

    An axis of `fit_count` holds the reported fit, one with each fit fold omitted, then one per
    penalty.

    Attributes:
        predictions: The concepts' values, of shape (fit_count, image_count, concept_count).
        sensitivities: Of the logit of each image's own class, in the same shape.
        class_sensitivities: Of the reported fit; shape (image_count, class_count, concept_count).
        gradient_norms: Of the logit of each image's own class; shape (image_count, 1).
        linearized_logits: See `ActivationSubspace`. Their mean is that of the model's logits.
        permuted_cosines: Shape (concept_count, 1 + PERMUTATION_COUNT, class_count). For vectors
            refitted to permuted concepts, the sum of their cosines with a class's gradients.
        penalties: Shape (penalty_count, concept_count). NaN where there is no vector.
        cv_r2: The cross-validated R² on the fit images, in the same shape.
        selection_probabilities: How often each penalty is selected in a Bayesian bootstrap over
            the fit folds, in the same shape.
        penalty_indices: The selected penalty; shape (concept_count,).
        cosines: Between the concept vectors; shape (concept_count, concept_count).
        layer_size: The number of activations.
    """

    predictions: np.ndarray
    sensitivities: np.ndarray
    class_sensitivities: np.ndarray
    gradient_norms: np.ndarray
    linearized_logits: np.ndarray
    permuted_cosines: np.ndarray
    penalties: np.ndarray
    cv_r2: np.ndarray
    selection_probabilities: np.ndarray
    penalty_indices: np.ndarray
    cosines: np.ndarray
    layer_size: int

    @classmethod
    def pool(cls, fits: Sequence[Self], image_order: np.ndarray) -> Self:
        """Concatenate the images' values in `image_order`, and average those of the vectors."""

        def concatenate_field(name: str, axis: int) -> np.ndarray:
            arrays = [getattr(fit, name) for fit in fits]
            return np.concatenate(arrays, axis).take(image_order, axis)

        def average_field(name: str) -> np.ndarray:
            return np.mean([getattr(fit, name) for fit in fits], axis=0)

        return cls(
            predictions=concatenate_field("predictions", 1),
            sensitivities=concatenate_field("sensitivities", 1),
            class_sensitivities=concatenate_field("class_sensitivities", 0),
            gradient_norms=concatenate_field("gradient_norms", 0),
            linearized_logits=concatenate_field("linearized_logits", 2),
            permuted_cosines=len(fits) * average_field("permuted_cosines"),
            penalties=average_field("penalties"),
            cv_r2=average_field("cv_r2"),
            selection_probabilities=average_field("selection_probabilities"),
            penalty_indices=average_field("penalty_indices").round().astype(int),
            cosines=average_field("cosines"),
            layer_size=fits[0].layer_size,
        )


@dataclass
class ModelFit:
    """The fits of all of a model's sites.

    Attributes:
        sites: In the order of `vectors.directions`.
        rows: The test images' indices among all images.
        logits: Shape (test_image_count, logit_count).
        is_exclusive: Whether the logits are the inputs of a softmax.
        vectors: Their `encoded` is empty, since it depends on the scores.
    """

    sites: list[SiteFit]
    rows: np.ndarray
    logits: np.ndarray
    is_exclusive: bool
    vectors: ConceptVectors


def pool_model_fits(fits: Sequence[ModelFit]) -> ModelFit:
    """Pool models that have the same sites and disjoint test images. `vectors` are the first's."""
    rows = np.concatenate([fit.rows for fit in fits])
    order = np.argsort(rows)
    site_groups = zip(*(fit.sites for fit in fits), strict=True)
    return replace(
        fits[0],
        sites=[SiteFit.pool(site_fits, order) for site_fits in site_groups],
        rows=rows[order],
        logits=np.concatenate([fit.logits for fit in fits])[order],
    )


@np.errstate(divide="ignore", invalid="ignore")  # an undefined vector is NaN
def fit_recording(
    recording: Recording, cohort: Cohort, pooled_fit: Split, ridge: float | None, seed: int
) -> ModelFit:
    """Fit the vectors of every site of `recording` on `cohort.fit`, and apply them.

    `pooled_fit` holds the fit images of all the models that will be pooled. Its patients are
    permuted, so that every model is refitted to the same permutation.
    """
    adapter, logits = recording.adapter, np.concatenate(recording.logit_batches, dtype=float)
    site_fits, directions = [], {}
    for site_index, site in enumerate(adapter.sites):
        subspace = recording.build_subspace(site_index)
        fitter = _SiteFitter(subspace, cohort.fit, ridge, seed)
        site_fits.append(fitter.apply_vectors(recording.class_masks, logits, pooled_fit))
        directions[site] = subspace.to_layer_coordinates(fitter.vectors[0])
        del fitter, subspace  # or their matrices would coexist with the next site's
    vectors = ConceptVectors(
        concepts=cohort.concepts,
        classes=recording.classes,
        outputs=adapter.output_indices,
        directions=directions,
        encoded={},
        fingerprint=hash_weights(adapter.model),
        token_layouts=dict(recording.pooler.layouts),
    )
    return ModelFit(site_fits, cohort.test.rows, logits, adapter.is_exclusive, vectors)


class _SiteFitter:
    """The ridge regressions of the concepts on one site's activations. `SiteFit` has the shapes."""

    def __init__(
        self, subspace: ActivationSubspace, fit: Split, ridge: float | None, seed: int
    ) -> None:
        self.subspace, self.fit, self.seed = subspace, fit, seed
        concept_count, fold_count = fit.values.shape[1], fit.fold_count
        penalty_count = len(RELATIVE_PENALTIES) + (ridge is not None)
        fit_count = 1 + fold_count + penalty_count
        slopes = np.full((fit_count, subspace.fit.shape[1], concept_count), np.nan)
        intercepts = np.full((fit_count, concept_count), np.nan)
        self.penalties, self.cv_r2 = np.full((2, penalty_count, concept_count), np.nan)
        self.selection_probabilities = np.zeros((penalty_count, concept_count))
        self.penalty_indices = np.zeros(concept_count, int)
        self.regressions: dict[int, tuple[Ridge, np.ndarray]] = {}  # with the fit images' rows
        bootstrap_weights = np.random.default_rng(seed).exponential(size=(200, fold_count))
        for is_observed, concepts in fit.group_by_missingness():
            model = Ridge(subspace.fit[is_observed], fit.folds[is_observed])
            if not model.sum_of_squares:
                continue
            y = fit.values[np.ix_(is_observed, concepts)]
            penalties = np.append(
                RELATIVE_PENALTIES * model.sum_of_squares, [] if ridge is None else ridge
            )
            errors = model.compute_held_out_errors(y, penalties)
            cv_r2 = 1 - np.square(errors).mean(axis=1) / y.var(axis=0)
            if ridge is None:
                selected = cv_r2.argmax(axis=0)
                losses = bootstrap_weights[:, fit.folds[is_observed]] @ errors**2
                is_selected = np.equal.outer(range(penalty_count), losses.argmin(axis=0))
                self.selection_probabilities[:, concepts] = is_selected.mean(axis=1)
            else:
                selected = np.full(len(concepts), penalty_count - 1)
            selected_errors = errors[selected, :, np.arange(len(concepts))].T
            slopes[:-penalty_count, :, concepts], intercepts[:-penalty_count, concepts] = (
                model.fit_jackknife(y, penalties[selected], selected_errors, fold_count)
            )
            for index, penalty in enumerate(penalties, start=-penalty_count):
                slopes[index][:, concepts], intercepts[index, concepts] = model.fit(y, penalty)
            self.penalties[:, concepts], self.cv_r2[:, concepts] = penalties[:, None], cv_r2
            self.penalty_indices[concepts] = selected
            self.regressions |= dict.fromkeys(concepts.tolist(), (model, fit.rows[is_observed]))
        self.predictions = subspace.test @ slopes + intercepts[:, None]
        self.vectors = slopes / np.linalg.norm(slopes, axis=1, keepdims=True)

    def apply_vectors(
        self, class_masks: np.ndarray, logits: np.ndarray, pooled_fit: Split
    ) -> SiteFit:
        """`class_masks` has the shape (class_count, test_image_count)."""
        subspace, vectors = self.subspace, self.vectors
        label_index = np.arange(class_masks.shape[1]), class_masks.argmax(axis=0)
        gradients = subspace.gradients[label_index]
        gradient_norms = subspace.gradient_norms[label_index][:, None]
        linearized = subspace.linearized_logits
        offsets = logits.mean(axis=0)[:, None, None] - linearized.mean(axis=2, keepdims=True)
        summed_directions = class_masks @ divide_by_norms(gradients, gradient_norms)
        return SiteFit(
            predictions=self.predictions,
            sensitivities=gradients @ vectors,
            class_sensitivities=subspace.gradients[:, : len(class_masks)] @ vectors[0],
            gradient_norms=gradient_norms,
            linearized_logits=linearized + offsets,
            permuted_cosines=self._compute_permuted_cosines(summed_directions, pooled_fit),
            penalties=self.penalties,
            cv_r2=self.cv_r2,
            selection_probabilities=self.selection_probabilities,
            penalty_indices=self.penalty_indices,
            cosines=vectors[0].T @ vectors[0],
            layer_size=subspace.layer_size,
        )

    def _compute_permuted_cosines(self, directions: np.ndarray, pooled_fit: Split) -> np.ndarray:
        shape = len(self.penalty_indices), 1 + PERMUTATION_COUNT, len(directions)
        cosines = np.full(shape, np.nan)
        for is_observed, concepts in pooled_fit.group_by_missingness():
            permutations = draw_permutations(pooled_fit.patients[is_observed], self.seed)
            for concept in self.regressions.keys() & concepts.tolist():
                model, rows = self.regressions[concept]
                values = pooled_fit.values[is_observed, concept]
                values = ((values - values.mean()) / values.std()).astype(np.float32)
                sources = permutations[:, np.isin(pooled_fit.rows[is_observed], rows)]
                penalty = self.penalties[self.penalty_indices[concept], concept]
                gains = model.compute_gains(penalty).T
                vectors = values[sources] @ (model.u * (gains / gains.max())).astype(np.float32)
                norms = np.sqrt(np.einsum("pk,pk->p", vectors, vectors))[:, None]
                cosines[concept] = vectors @ (directions @ model.v).T.astype(np.float32) / norms
        return cosines


def divide_by_norms(values: np.ndarray, gradient_norms: np.ndarray) -> np.ndarray:
    """Scale `values` to unit gradients. A zero gradient has no direction; its cosine is 0."""
    return values / np.where(gradient_norms > 0, gradient_norms, 1)
