"""Validate the per-image arguments of `attribute`, and convert them to arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ropml.attribution.resampling import build_jackknife_weights
from ropml.errors import InputError

MAX_FOLDS = 50  # with more patients, a fold contains several
MAX_CATEGORIES = 20
MIN_PATIENTS = 4


@dataclass
class Split:
    """The fit images or the test images."""

    rows: np.ndarray
    values: np.ndarray  # (image_count, concept_count); NaN where missing
    patients: np.ndarray
    folds: np.ndarray  # indices from 0; a patient's images are in one fold
    fold_count: int  # of the split that these images were selected from

    @property
    def jackknife_weights(self) -> np.ndarray:
        return build_jackknife_weights(self.folds, self.fold_count)

    def select_images(self, mask: np.ndarray) -> Self:
        """Keep the images in `mask`, which covers all images, with their fold indices."""
        is_selected = mask[self.rows]
        names = ("rows", "values", "patients", "folds")
        return replace(self, **{name: getattr(self, name)[is_selected] for name in names})

    def group_by_missingness(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (observed image mask, concept indices) for each missingness pattern.

        Concepts that are constant, or observed in fewer than MIN_PATIENTS patients, are skipped.
        """
        concepts_by_pattern: dict[bytes, list[int]] = {}
        for concept, values in enumerate(self.values.T):
            is_observed = ~np.isnan(values)
            if len(set(self.patients[is_observed])) >= MIN_PATIENTS and np.ptp(values[is_observed]):
                concepts_by_pattern.setdefault(is_observed.tobytes(), []).append(concept)
        for pattern, concepts in concepts_by_pattern.items():
            yield np.frombuffer(pattern, bool), np.array(concepts)


@dataclass
class Cohort:
    """The validated concepts, labels and splits of all images."""

    image_count: int
    concepts: list[str]
    families: np.ndarray  # each concept's family index
    # Of each concept outside the test set; over all images if it is constant or absent there.
    standard_deviations: np.ndarray
    fit: Split
    test: Split
    labels: np.ndarray  # the output index of each test image's class
    raw_labels: np.ndarray  # of all images, in the caller's encoding

    def select_images(self, fit_mask: np.ndarray, test_mask: np.ndarray) -> Self:
        """Return the cohort of one of several pooled models. The masks cover all images."""
        return replace(
            self,
            fit=self.fit.select_images(fit_mask),
            test=self.test.select_images(test_mask),
            labels=self.labels[test_mask[self.test.rows]],
        )


def read_cohort(
    concepts: pd.DataFrame,
    labels: ArrayLike,
    test: ArrayLike,
    groups: ArrayLike | None,
    fit: ArrayLike | None,
    classes: Sequence[Any] | None,
    families: Mapping[str, str],
    is_out_of_fold: bool = False,
) -> Cohort:
    """Build a `Cohort` from the arguments of `attribute`, or raise InputError.

    With `is_out_of_fold`, `fit` and `test` are unions over several models, and may overlap.
    """
    values, source_columns = _encode_concepts(concepts)
    image_count = len(values)
    test = _read_mask("test", test, image_count)
    fit = ~test if fit is None else _read_mask("fit", fit, image_count)
    patients = np.arange(image_count) if groups is None else _encode_groups(groups, image_count)
    if not is_out_of_fold and (overlap := set(patients[fit]) & set(patients[test])):
        raise InputError(
            f"{len(overlap)} {'images' if groups is None else 'groups'} are in both `fit` and "
            "`test`. This data leakage would inflate R²: assign each to one of the two."
        )
    if (patient_count := len(set(patients[fit]))) < MIN_PATIENTS:
        raise InputError(
            f"`fit` must select at least {MIN_PATIENTS} patients; received {patient_count}."
        )
    raw_labels = _read_vector("labels", labels, image_count)
    label_indices = _encode_labels(raw_labels[test], classes)
    if unknown_names := set(families) - set(concepts.columns):
        raise InputError(
            f"The keys of `families` must be columns of `concepts`; received "
            f"{sorted(unknown_names)}."
        )

    def build_split(mask: np.ndarray, strata: np.ndarray) -> Split:
        patient_indices = pd.factorize(patients[mask])[0]
        # Round-robin assignment in class order spreads each class's patients over the folds.
        ranks = np.argsort(pd.unique(patient_indices[np.argsort(strata, kind="stable")]))
        split_values, folds = values.to_numpy()[mask], ranks[patient_indices] % MAX_FOLDS
        return Split(np.flatnonzero(mask), split_values, patient_indices, folds, folds.max() + 1)

    family_names = pd.Series([families.get(column, column) for column in source_columns])
    return Cohort(
        image_count=image_count,
        concepts=list(values.columns),
        families=pd.factorize(family_names)[0],
        standard_deviations=values[~test].std().where(lambda std: std > 0, values.std()).to_numpy(),
        fit=build_split(fit, np.zeros(fit.sum())),
        test=build_split(test, label_indices),
        labels=label_indices,
        raw_labels=raw_labels,
    )


def _encode_concepts(concepts: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return numeric concepts and each one's source column. Categories are one-hot encoded."""
    if not isinstance(concepts, pd.DataFrame) or concepts.empty:
        raise InputError(
            "`concepts` must be a non-empty DataFrame with one row per image and one column per "
            f"concept; received {type(concepts).__name__} of shape "
            f"{getattr(concepts, 'shape', 'unknown')}."
        )
    numeric_columns, source_columns = [], []
    for name, column in concepts.infer_objects().items():
        if pd.api.types.is_numeric_dtype(column) or column.dropna().map(type).eq(bool).all():
            encoded_columns = [column.astype(float).rename(str(name))]
        else:
            levels = column.astype("category").cat.remove_unused_categories().cat.categories
            if len(levels) > MAX_CATEGORIES:
                raise InputError(
                    f"Column {name!r} of `concepts` must be numeric or have at most "
                    f"{MAX_CATEGORIES} categories; received text with {len(levels)} values, "
                    f"such as {levels[-1]!r}."
                )
            encoded_columns = [
                column.eq(level).astype(float).where(column.notna()).rename(f"{name}={level}")
                for level in (levels[1:] if len(levels) == 2 else levels)
            ]
        numeric_columns += encoded_columns
        source_columns += [name] * len(encoded_columns)
    values = pd.concat(numeric_columns, axis=1)
    if len(duplicates := values.columns[values.columns.duplicated()]):
        raise InputError(f"`concepts` has the duplicate name {duplicates[0]!r}. Rename one column.")
    if len(infinite_columns := values.columns[np.isinf(values).any()]):
        raise InputError(
            f"Column {infinite_columns[0]!r} of `concepts` contains infinity. "
            "Use NaN for missing values."
        )
    return values, source_columns


def _read_vector(parameter: str, values: ArrayLike, image_count: int) -> np.ndarray:
    vector = np.asarray(values)
    if vector.shape != (image_count,):
        raise InputError(
            f"`{parameter}` must have one value for each of the {image_count} rows of `concepts`; "
            f"received shape {vector.shape}."
        )
    return vector


def _read_mask(parameter: str, values: ArrayLike, image_count: int) -> np.ndarray:
    mask = _read_vector(parameter, values, image_count)
    if mask.dtype != bool or not mask.any():
        raise InputError(
            f"`{parameter}` must be a boolean mask with at least one True value; received "
            f"{'only False' if mask.dtype == bool else f'dtype {mask.dtype}'}."
        )
    return mask


def _encode_groups(groups: ArrayLike, image_count: int) -> np.ndarray:
    patients = pd.factorize(_read_vector("groups", groups, image_count))[0]
    if patients.min() < 0:
        raise InputError(
            f"`groups` has a missing value in row {patients.argmin()}. Give each image a group."
        )
    return patients


def _encode_labels(labels: np.ndarray, classes: Sequence[Any] | None) -> np.ndarray:
    names = [] if classes is None else list(classes)
    if len(set(names)) < len(names):
        raise InputError(f"`classes` must have unique names; received {names}.")
    values = labels.tolist()
    if set(values) <= set(names):
        return np.array([names.index(label) for label in values])
    for label in values:
        if label not in names and not (isinstance(label, int | float) and label == abs(label) // 1):
            raise InputError(
                f"`labels` must contain output indices or names in `classes` ({names}); received "
                f"{label!r}. Pass `classes` in the order of the model's outputs."
            )
    return labels.astype(int)
