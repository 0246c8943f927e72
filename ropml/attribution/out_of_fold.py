"""Concept attribution for a cross-validated classifier: each image through its own fold's model."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from ropml.attribution.analysis import (
    Attribution,
    create_adapters,
    list_sites,
    record_adapters,
    score_models,
)
from ropml.attribution.cohort import read_cohort
from ropml.attribution.fitting import fit_recording
from ropml.attribution.vectors import ConceptVectors


def attribute_out_of_fold(
    models: Mapping[int, Any],
    final_model: Any,
    images: Any,
    concepts: pd.DataFrame,
    layers: Sequence[str],
    labels: np.ndarray,
    folds: np.ndarray,
    groups: np.ndarray,
    pooling: Sequence[str],
    *,
    fit: np.ndarray,
    is_scored: pd.DataFrame | None = None,
    classes: Sequence[str] | None = None,
    families: Mapping[str, str] | None = None,
    ridge: float | None = None,
    randomised: bool = False,
    seed: int = 0,
    reuses_activations: bool = False,
) -> tuple[Attribution, dict[int, ConceptVectors]]:
    """Score every image, with the model and the concept vectors that were fitted without its fold.

    The scores are those of `attribute`, over the pooled images. Their confidence intervals and
    p-values treat the trained models as fixed, as they do there. The other arguments are those of
    `attribute`.

    Args:
        models: For each fold, a Keras model trained without it. All have the same layers.
        final_model: The model trained on every fold. It is not scored. Its weights are replaced
            during the call, and then restored.
        images: An array, which is indexed in chunks and may read them on demand.
        folds: Shape (image_count,). A patient's images are in one fold.
        fit: The images that vectors may be fitted on. Each model omits its own fold's.
        is_scored: Booleans with the shape and columns of `concepts`, which must then be numeric:
            the images on which each concept's `effect` is estimated. Defaults to all.
        reuses_activations: Whether all models have equal weights up to the last of `layers`. The
            fit images' activations are then computed once.

    Returns:
        The pooled result, whose `vectors` are those of `final_model`, and each fold's vectors.
    """
    is_test = np.ones(len(concepts), bool)
    cohort = read_cohort(
        concepts, labels, is_test, groups, fit, classes, families or {}, is_out_of_fold=True
    )
    sites = list_sites(layers, pooling)
    # The adapters run `final_model` with each fold's weights in turn, so it is traced only once.
    adapters = create_adapters(final_model, sites, cohort, seed if randomised else None)
    # A fit needs a test image, so the first image serves as one.
    final_cohort = cohort.select_images(is_test, np.arange(len(concepts)) == 0)
    final_adapters, fits = adapters if reuses_activations else adapters[:1], {}
    with (
        record_adapters(final_adapters, images, final_cohort, classes) as final_recordings,
        ExitStack() as stack,
    ):
        final_fit = fit_recording(final_recordings[0], final_cohort, cohort.fit, ridge, seed)
        sources = final_recordings if reuses_activations else []
        stack.callback(final_model.set_weights, final_model.get_weights())
        for fold, model in models.items():
            final_model.set_weights(model.get_weights())
            for adapter in adapters:
                cast(Any, adapter).refresh_weights()
            fold_cohort = cohort.select_images(folds != fold, folds == fold)
            with record_adapters(adapters, images, fold_cohort, classes, sources) as recordings:
                fits[fold] = [
                    fit_recording(item, fold_cohort, cohort.fit, ridge, seed) for item in recordings
                ]
    scored_mask = None if is_scored is None else is_scored.to_numpy()
    result = score_models(list(fits.values()), cohort, seed, scored_mask)
    result.scores["note"] = result.scores["note"].str.replace("test ", "scored ")  # no test set
    encoded = result.vectors.encoded
    return replace(result, vectors=replace(final_fit.vectors, encoded=encoded)), {
        fold: replace(model_fits[0].vectors, encoded=encoded) for fold, model_fits in fits.items()
    }
