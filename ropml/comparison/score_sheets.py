"""Reading any model's scores from a CSV, TSV or Excel file with a row per image."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from scipy.special import softmax

from ropml.classifier.endpoints import list_endpoints
from ropml.cohort.columns import (
    HEADER_PATTERNS,
    find_column,
    format_column_names,
    make_missing_column_error,
    score_header,
)
from ropml.cohort.entries import Entry, canonicalize_patient_ids, read_patient_ids
from ropml.cohort.grades import PLUS_SPELLINGS, assign_classes
from ropml.cohort.numbers import parse_numbers, raise_if_invalid
from ropml.cohort.sheets import Sheet, normalize_keyword, read_sheet
from ropml.cohort.source import CohortSource
from ropml.comparison.differences import PROBABILITY_SUM_TOLERANCE
from ropml.comparison.model_results import SEVERITY_COLUMN, ModelResults
from ropml.errors import InputError
from ropml.files import unescape_cell

# These match a header in lower case, without spaces or punctuation.
SCORE_WORD = "(p|pr|prob|proba|probability|score|logit|pred)"
SEVERITY_HEADER = "y?(score|prob|proba|probability|logit)|(severity|risk)(score)?"
TRUE_LABEL_HEADER = "ytrue|truth|groundtruth|target|true(label|class|grade)"
BOOLEAN_VALUES = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(
    ("false", "no", "0"), False
)


def read_score_sheet(
    path: Path,
    source: CohortSource,
    reference_classes: Sequence[str],
    score_column: str | None = None,
) -> ModelResults:
    """Read a table of scores. Patients and labels are optional, since another source may have them.

    Args:
        path: The file.
        source: The reading options. Its paths are unused.
        reference_classes: The classes of the other sources, if any.
        score_column: The column of a single score that rises with severity. If it is absent, the
            columns named after classes are used. If None, those are used, or else the column that
            matches `SEVERITY_HEADER`.

    Raises:
        InputError: A column is missing or ambiguous, or a cell is invalid.
    """

    def count_expected_headers(cells: Sequence[str]) -> int:
        pattern = f"id|{SCORE_WORD}.*|{SEVERITY_HEADER}"
        keys = map(normalize_keyword, cells)
        return score_header(source, cells) + sum(bool(re.fullmatch(pattern, key)) for key in keys)

    sheet = read_sheet(path, count_expected_headers, source.sheet, source.encoding)
    if not sheet.rows:
        raise InputError(f"{sheet.name} has a header, but no rows of scores.")
    image_names = _read_image_names(sheet, source)
    for index in _find_columns(sheet, "intrainingset"):  # as `ropml predict` writes it
        is_trained_on = sheet.get_series(index).str.casefold() == "true"
        problem, hint = "is in the model's training set", "Delete such rows: they are data leakage."
        raise_if_invalid(image_names, is_trained_on, sheet.name, problem, hint)
    table = pd.DataFrame(index=image_names.index)
    if (patients := _read_patients(sheet, source, image_names)) is not None:
        table["patient"] = patients
    classes: list[str] = []
    ordered = False
    if (label_column := _find_label_column(sheet, source)) is not None:
        table["label"], classes, ordered = _read_labels(sheet, source, label_column)
    candidate_classes = list(reference_classes or classes or source.classes or PLUS_SPELLINGS)
    scores = _read_scores(sheet, source, candidate_classes, score_column, label_column)
    if classes:
        classes = [
            name for name in classes if f"p_{name}" in scores or (table["label"] == name).any()
        ]
    table = table.join(scores).join(_read_flags(sheet, candidate_classes))
    return ModelResults(str(path), table.set_axis(image_names.tolist()), classes, ordered)


def _find_columns(sheet: Sheet, pattern: str) -> list[int]:
    keys = enumerate(map(normalize_keyword, sheet.header))
    return [index for index, key in keys if re.fullmatch(pattern, key)]


def _find_named_columns(sheet: Sheet, name: str) -> list[int]:
    """Ignore case and punctuation, unless `name` needs it, as flagged_++ does."""
    indices = [index for index, header in enumerate(sheet.header) if header == name]
    if indices or not name[-1].isalnum():
        return indices
    return _find_columns(sheet, re.escape(normalize_keyword(name)))


def _read_image_names(sheet: Sheet, source: CohortSource) -> pd.Series:
    column = find_column(sheet, source, "image")
    if column is None and not (id_columns := _find_columns(sheet, "id")):
        raise make_missing_column_error(sheet, "image")
    names = sheet.get_series(id_columns[0] if column is None else column).map(unescape_cell)
    raise_if_invalid(
        names, names == "", sheet.name, "names no image", "Delete or complete the row."
    )
    hint = "Keep one row for each image, and name it by its whole path."
    raise_if_invalid(names, names.duplicated(), sheet.name, "is repeated", hint)
    return names


def _read_patients(sheet: Sheet, source: CohortSource, image_names: pd.Series) -> list[str] | None:
    has_patients = source.patient_pattern or source.each_image_is_a_patient
    if not has_patients and find_column(sheet, source, "patient") is None:
        return None
    if (patients := read_patient_ids(sheet, source, image_names.tolist())) is None:
        return image_names.tolist()
    is_missing = pd.Series(patients, image_names.index) == ""
    hint = "Enter it, or use --fill-down if it is the patient above."
    raise_if_invalid(image_names, is_missing, sheet.name, "has no patient id", hint)
    entries = list(map(Entry, image_names, sheet.rows, patients))
    canonical_ids = canonicalize_patient_ids(entries, sheet.name, source.similar_ids)
    return [canonical_ids[patient] for patient in patients]


def _find_label_column(sheet: Sheet, source: CohortSource) -> int | None:
    if source.label_column is not None:
        return find_column(sheet, source, "label")
    # A column "plus" holds grades in a grading sheet, but scores beside a column "normal".
    score_columns = _find_columns(sheet, "plus") if _find_columns(sheet, "normal") else []
    columns = [
        index
        for index in _find_columns(sheet, f"{HEADER_PATTERNS['label']}|{TRUE_LABEL_HEADER}")
        if index not in score_columns
    ]
    if len(columns) > 1:
        raise InputError(
            f"{sheet.name}: {format_column_names(sheet, columns)} could each be the label column. "
            "Name one with --label-column."
        )
    return columns[0] if columns else None


def _read_labels(
    sheet: Sheet, source: CohortSource, column: int
) -> tuple[list[str], list[str], bool]:
    """Return each row's class, the class names, and whether they are ordered."""
    cells = sheet.get_series(column).map(unescape_cell)
    entries = [
        Entry("", row, grades={"": cell}) for row, cell in zip(sheet.rows, cells, strict=True)
    ]
    classes, ordered = assign_classes(entries, sheet, source)
    labels = pd.Series([entry.grades.get("", "") for entry in entries], cells.index)
    hint = 'Enter it, delete the row, or use the other source\'s labels with --label-column "".'
    raise_if_invalid(cells, labels == "", sheet.name, "is no grade", hint)
    return labels.tolist(), classes, ordered


def _read_scores(
    sheet: Sheet,
    source: CohortSource,
    classes: Sequence[str],
    score_column: str | None,
    label_column: int | None,
) -> pd.DataFrame:
    columns = {
        f"p_{name}": indices
        for name in classes
        if (indices := _find_class_columns(sheet, name, label_column))
    }
    pattern = re.escape(normalize_keyword(score_column)) if score_column else SEVERITY_HEADER
    severity_columns = _find_columns(sheet, pattern)
    # `score_column` applies to every file, so one without it keeps its classes' columns.
    if not columns or (score_column and severity_columns):
        columns = {SEVERITY_COLUMN: severity_columns}
    scores = pd.DataFrame()
    for name, indices in columns.items():
        if len(indices) != 1:
            raise InputError(
                f"{sheet.name} has {'several' if indices else 'no'} columns of scores among "
                f"{format_column_names(sheet, indices)}. Expected one for each class, such as "
                f"p_{classes[-1]}, or name a single score with --score-column."
            )
        cells = sheet.get_series(indices[0])
        scores[name] = parse_numbers(cells, sheet.name, source.decimal_mark)
        hint = "Enter it, or delete the row and pass --shared-images."
        raise_if_invalid(cells, scores[name].isna(), sheet.name, "is no score", hint)
    headers = [normalize_keyword(sheet.header[indices[0]]) for indices in columns.values()]
    if headers[1:] and f"p_{classes[0]}" in columns and all("logit" in name for name in headers):
        # A row's logits share an arbitrary offset, so one class's logit does not rank the images.
        return pd.DataFrame(softmax(scores.to_numpy(), axis=1), scores.index, scores.columns)
    are_percentages = (abs(scores.sum(axis=1) / 100 - 1) <= PROBABILITY_SUM_TOLERANCE).all()
    return scores / 100 if are_percentages else scores


def _find_class_columns(sheet: Sheet, class_name: str, label_column: int | None) -> list[int]:
    if f"p_{class_name}" in sheet.header:  # as ropml writes it; "+" and "++" have no keyword
        return [index for index, name in enumerate(sheet.header) if name == f"p_{class_name}"]
    key = re.escape(normalize_keyword(class_name))
    columns = _find_columns(sheet, f"{SCORE_WORD}?{key}|{key}{SCORE_WORD}") if key else []
    return [index for index in columns if index != label_column]


def _read_flags(sheet: Sheet, classes: Sequence[str]) -> pd.DataFrame:
    """Read the columns flagged_CLASS and positive_ENDPOINT, which hold decisions."""
    flags = pd.DataFrame(index=list(sheet.rows))
    targets = dict.fromkeys([*classes, *list_endpoints(classes, ordered=True)])
    for name in (f"{prefix}_{target}" for prefix in ("flagged", "positive") for target in targets):
        for index in _find_named_columns(sheet, name):
            cells = sheet.get_series(index)
            flags[name] = cells.str.casefold().map(BOOLEAN_VALUES)
            hint = "Write TRUE or FALSE, or 1 or 0."
            raise_if_invalid(cells, flags[name].isna(), sheet.name, "is no decision", hint)
    return flags.astype(bool)
