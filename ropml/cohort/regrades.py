"""The labels that review decisions changed, which an imported cohort lists in regrades.csv.

The file is versioned with the cohort, so a later import, also in a clone, applies it again. It has
no reviewer, time or note. A row is ignored if the sheet has since given a third grade. If the sheet
has since given the review's grade, `original_label` equals `label`, and the row still counts.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ropml.cohort.decisions import select_current_decisions
from ropml.cohort.store import ImportedCohort, write_if_changed
from ropml.files import format_csv, read_csv

FILE_NAME = "regrades.csv"
SHEET_CHANGES_NAME = "sheet_changes.csv"  # see `ropml.cohort.sheet_changes`
COLUMNS = ["id", "original_label", "label", "saw_model"]


@dataclass(frozen=True)
class RegradeCounts:
    """Numbers of labels changed by a review, or in the sheet after the model was seen.

    Attributes:
        total: In the cohort.
        test: Among the evaluated photographs.
        test_after_model: Among those, changed after the model's results had been shown.
    """

    total: int
    test: int
    test_after_model: int


def read_regrades(cohort: ImportedCohort) -> pd.DataFrame:
    """Return `COLUMNS` for each photograph whose label was changed by a review."""
    return _read_file(cohort.directory).merge(cohort.grades[["id", "label"]], on=["id", "label"])


def read_sheet_changes(directory: Path) -> pd.DataFrame:
    """Return the `id` and `original_label` columns of the sheet_changes.csv in `directory`."""
    return _read_optional_csv(directory / SHEET_CHANGES_NAME, ["id", "original_label"])


def list_changed_labels(cohort: ImportedCohort) -> pd.DataFrame:
    """Return `read_regrades`, and the labels changed in the sheet after the model was seen."""
    rows = read_sheet_changes(cohort.directory).merge(cohort.grades[["id", "label"]], on="id")
    sheet_changes = rows.query("label != original_label").assign(saw_model=True)
    return pd.concat([read_regrades(cohort), sheet_changes]).drop_duplicates("id")


def count_regrades(cohort: ImportedCohort, test_ids: Iterable[str]) -> RegradeCounts:
    """Count the changed labels. `test_ids` are the photographs that the metrics are computed on."""
    regrades = list_changed_labels(cohort)
    test_rows = regrades[regrades["id"].isin(set(test_ids))]
    return RegradeCounts(len(regrades), len(test_rows), int(test_rows["saw_model"].sum()))


def restore_sheet_labels(cohort: ImportedCohort) -> pd.DataFrame:
    """Return `cohort.grades` with the labels that the sheet had at the last import."""
    original_labels = read_regrades(cohort).set_index("id")["original_label"]
    return _replace_labels(cohort.grades, original_labels)


def apply_stored_regrades(
    sheet_grades: pd.DataFrame, classes: Sequence[str], directory: Path
) -> pd.DataFrame:
    """Return `sheet_grades` with the labels of the regrades.csv in `directory`, and update that."""
    regrades = _update_original_labels(_read_file(directory), sheet_grades)
    _write_file(directory, regrades)
    return _apply_regrades(sheet_grades, regrades, classes)


def import_decisions(cohort: ImportedCohort, decisions: pd.DataFrame) -> None:
    """Update the cohort's labels on disk. Regrades of photographs without `decisions` remain.

    Args:
        cohort: The imported copy.
        decisions: The result of `DecisionStore.read_decisions`. A photograph's latest one counts.
    """
    stored_regrades = _read_file(cohort.directory)
    current = select_current_decisions(decisions)
    # An empty `original_label` marks a photograph that is not in the cohort.
    changes = current.query("original_label != '' and label != original_label")[COLUMNS]
    is_retained = ~stored_regrades["id"].isin(decisions["id"]) | _is_in_sheet(stored_regrades)
    regrades = pd.concat([stored_regrades[is_retained], changes], ignore_index=True)
    _write_regrades(cohort, regrades.drop_duplicates("id", keep="last").sort_values("id"))


def remove_regrades(cohort: ImportedCohort) -> None:
    """Restore the sheet's labels on disk."""
    regrades = _read_file(cohort.directory)
    _write_regrades(cohort, regrades[_is_in_sheet(regrades)])


def _write_regrades(cohort: ImportedCohort, regrades: pd.DataFrame) -> None:
    sheet_grades, grades_path = restore_sheet_labels(cohort), cohort.directory / "grades.csv"
    regrades = _update_original_labels(regrades, sheet_grades)
    grades = _apply_regrades(sheet_grades, regrades, cohort.classes)
    # In this order, a kill never leaves a changed label that regrades.csv does not list.
    write_if_changed(grades_path, format_csv(sheet_grades))
    _write_file(cohort.directory, regrades)
    write_if_changed(grades_path, format_csv(grades))


def _is_in_sheet(regrades: pd.DataFrame) -> pd.Series:
    return regrades["original_label"] == regrades["label"]


def _update_original_labels(regrades: pd.DataFrame, sheet_grades: pd.DataFrame) -> pd.DataFrame:
    """Set `original_label` to `label` where the sheet now has that grade."""
    mask = regrades["label"] == _get_sheet_labels(regrades, sheet_grades)
    return regrades.assign(original_label=regrades["label"].where(mask, regrades["original_label"]))


def _get_sheet_labels(regrades: pd.DataFrame, sheet_grades: pd.DataFrame) -> np.ndarray:
    return sheet_grades.set_index("id")["label"].reindex(regrades["id"]).to_numpy()


def _apply_regrades(
    sheet_grades: pd.DataFrame, regrades: pd.DataFrame, classes: Sequence[str]
) -> pd.DataFrame:
    sheet_labels = _get_sheet_labels(regrades, sheet_grades)
    is_valid = (regrades["original_label"] == sheet_labels) & regrades["label"].isin(classes)
    return _replace_labels(sheet_grades, regrades[is_valid].set_index("id")["label"])


def _replace_labels(grades: pd.DataFrame, labels_by_id: pd.Series) -> pd.DataFrame:
    labels = labels_by_id.to_dict()
    pairs = zip(grades["id"].tolist(), grades["label"].tolist(), strict=True)
    return grades.assign(label=[labels.get(image_id, label) for image_id, label in pairs])


def _write_file(directory: Path, regrades: pd.DataFrame) -> None:
    if regrades.empty:
        (directory / FILE_NAME).unlink(missing_ok=True)
    else:
        write_if_changed(directory / FILE_NAME, format_csv(regrades))


def _read_file(directory: Path) -> pd.DataFrame:
    regrades = _read_optional_csv(directory / FILE_NAME, COLUMNS)
    return regrades.assign(saw_model=regrades["saw_model"] == "True")


def _read_optional_csv(path: Path, columns: list[str]) -> pd.DataFrame:
    return read_csv(path) if path.exists() else pd.DataFrame(columns=columns, dtype=str)
