"""Concept attribution of a Keras file, on the cohort that `ropml explain` reads."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ropml.attribution import Attribution, attribute
from ropml.errors import InputError
from ropml.measures import DEFAULT_CONCEPTS
from ropml.study.concepts import get_clinical_signs


def attribute_concepts(
    model_file: Any,
    batches: Iterable[np.ndarray],
    photos: pd.DataFrame,
    outputs: Sequence[str],
    layer: str | None,
) -> Attribution:
    """Fit concept vectors on half of the gradable patients, and score the other half.

    Args:
        model_file: A `KerasFile`.
        batches: The model's input for each row of `photos`.
        photos: Has `patient`, `label`, `problem` and the vessel features.
        outputs: The class of each of the model's outputs.
        layer: A layer's name, or None for the last one with spatial axes.

    Raises:
        InputError: No layer is readable, or there are too few patients.
    """
    if not (layer := layer or model_file.find_last_spatial_layer()):
        raise InputError("No layer with spatial axes was found. Name one with --layer.")
    is_gradable = photos["problem"] == ""
    # Alternating in the order of the labels gives both halves the same classes.
    patients = photos[is_gradable].sort_values("label", kind="stable")["patient"].unique()
    is_test = photos["patient"].isin(patients[::2])
    concepts = photos.reindex(columns=list(DEFAULT_CONCEPTS))
    return attribute(
        model_file.model,
        batches,
        concepts,
        layer,
        labels=photos["label"],
        test=is_gradable & is_test,
        groups=photos["patient"],
        fit=is_gradable & ~is_test,
        classes=outputs,
        families=get_clinical_signs(concepts.columns),
    )
