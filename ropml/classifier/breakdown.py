"""Evaluation by examination (one eye at one visit), by infant, by subgroup and by grader."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

EXAMINATION_COLUMNS = ["patient", "eye", "visit"]
IMAGE_SCOPE = "each image"
INFANT_SCOPE = "each infant"


def iterate_scopes(
    table: pd.DataFrame, probabilities: np.ndarray, group_columns: Sequence[str]
) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    """Yield the name, rows and probabilities of each subset that is evaluated separately.

    Args:
        table: A row per image. Examinations, if it has EXAMINATION_COLUMNS, precede infants.
        probabilities: Shape (image_count, class_count), in the order of `table`.
        group_columns: Each value of each of these columns is one subgroup.
    """
    if set(EXAMINATION_COLUMNS) <= set(table):
        rows, mean_probabilities = aggregate_examinations(table, probabilities)
        if len(rows):
            yield "each eye and visit", rows, mean_probabilities
    rows, infant_probabilities = aggregate_infants(table, probabilities)
    if len(rows):
        yield INFANT_SCOPE, rows, infant_probabilities
    yield from iterate_subgroups(table, probabilities, group_columns)


def iterate_subgroups(
    table: pd.DataFrame, probabilities: np.ndarray, group_columns: Sequence[str]
) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    """Yield the name, rows and probabilities of each value of each of `group_columns`."""
    for column in group_columns:
        values = table[column].reset_index(drop=True)
        # Bands sort in category order, and missing values last.
        names = values.mask(values == "").sort_values().astype(object).map(_format_group_name)
        for name, group in names.groupby(names, sort=False):
            indices = np.sort(group.index)
            yield f"{column}: {name}", table.iloc[indices], probabilities[indices]


def _format_group_name(value: object) -> str:
    if pd.isna(value):
        return "unknown"
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def aggregate_examinations(
    table: pd.DataFrame, probabilities: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return, per examination, the row with the most severe label and the mean probabilities.

    Excludes images of unknown eye or visit, and examinations with several unordered labels.
    """
    examinations = (
        table.replace({"eye": "", "visit": ""}, None)
        .reset_index(drop=True)
        .groupby(EXAMINATION_COLUMNS)
    )
    row_indices, mean_probabilities = [], []
    for _, images in examinations:
        if table["label"].cat.ordered or images["label"].nunique() == 1:
            row_indices.append(images["label"].cat.codes.idxmax())
            mean_probabilities.append(probabilities[images.index].mean(axis=0))
    return table.iloc[row_indices], np.array(mean_probabilities)


def aggregate_infants(
    table: pd.DataFrame, probabilities: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return, per infant, the row with the most severe label and the infant's probabilities.

    With ordered classes these are the means of the examination with the highest expected grade,
    so that earlier visits do not dilute it. An unknown eye or visit counts as one more value.
    With unordered classes they are the means of all images, and mixed labels are excluded.
    """
    images, ordered = table.reset_index(drop=True), table["label"].cat.ordered
    keys = [name for name in EXAMINATION_COLUMNS if name in table] if ordered else ["patient"]
    means = pd.DataFrame(probabilities).groupby([images[key] for key in keys], dropna=False)
    mean_probabilities = means.transform("mean").to_numpy()
    expected_grades = pd.Series(mean_probabilities @ np.arange(probabilities.shape[1]))
    labels = images["label"].cat.codes.groupby(images["patient"])
    is_included = (labels.nunique() == 1) | ordered
    worst_indices = expected_grades.groupby(images["patient"]).idxmax()[is_included]
    return table.iloc[labels.idxmax()[is_included]], mean_probabilities[worst_indices]


def select_votes(table: pd.DataFrame) -> pd.DataFrame:
    """Return the columns `grader_1`, `grader_2`, ..., if `table` has any."""
    return table.filter(regex=r"^grader_\d+$")


def compute_grader_agreement(
    table: pd.DataFrame, predictions: np.ndarray, classes: Sequence[str], ordered: bool
) -> pd.DataFrame:
    """Compare every pair of raters (the model and the graders) on the images that both graded.

    Args:
        table: A row per image, with class names in the columns `grader_1`, `grader_2`, ...
        predictions: The model's class name for each row.
        classes: The class names. Any other value is an abstention.
        ordered: Whether kappa is quadratically weighted.

    Returns:
        A row per pair, with the columns one, other, images, agreement and kappa.
    """
    from sklearn.metrics import cohen_kappa_score  # `ropml run` and `track` need no scikit-learn

    votes = select_votes(table)
    if votes.shape[1]:
        votes.insert(0, "model", predictions)
    rows = []
    for first, second in combinations(votes, 2):
        paired = votes[[first, second]][votes[first].isin(classes) & votes[second].isin(classes)]
        if paired.empty:
            continue
        with warnings.catch_warnings(action="ignore"):  # kappa is NaN if both used only one class
            kappa = cohen_kappa_score(
                paired[first],
                paired[second],
                labels=classes,
                weights="quadratic" if ordered else None,
            )
        rows.append((first, second, len(paired), (paired[first] == paired[second]).mean(), kappa))
    return pd.DataFrame(rows, columns=["one", "other", "images", "agreement", "kappa"])
