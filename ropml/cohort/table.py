"""The table of used photographs. Only its `patient` column can identify a person."""

import re

import pandas as pd

from ropml.cohort.entries import Entry, parse_eye
from ropml.cohort.keep_columns import read_keep_column
from ropml.cohort.sheets import Sheet, normalize_keyword
from ropml.cohort.source import CohortSource
from ropml.cohort.visits import number_visits
from ropml.errors import InputError

DAYS_COLUMN = "days_since_first_visit"
# A validation set joins the training set, since ropml cross-validates within that.
SPLITS = dict.fromkeys(("train", "training", "val", "valid", "validation", "dev"), "train") | (
    dict.fromkeys(("test", "testing", "holdout"), "test")
)
# The columns of a study's own tables, and its vessel features.
RESERVED_COLUMNS = (
    r"id|patient|label|eye|visit|split|fold|grader_\d+|has_disc|problem"
    r"|(ddc|cti|is?c(_l[cx])?|curvature|a[sp]d)_(min2?|max2?|mean|median|moment\d|gmm_\w+)"
    r"|major_(width|tortuosity)(_(upper|lower)_(left|right))?(_dd)?"
)


def build_grade_table(
    duplicates: list[list[Entry]],
    canonical_ids: dict[str, str],
    infants: dict[str, str],
    merged_infants: dict[str, str],
    sheet: Sheet,
    source: CohortSource,
) -> pd.DataFrame:
    """Return one row per group of exact duplicates. Empty columns are omitted.

    Visits are numbered over `merged_infants`, which maps the infants that near-duplicates link.
    """
    entries = [group[0] for group in duplicates]
    patients = [infants.get(entry.patient, entry.id) for entry in entries]
    linked_infants = [merged_infants.get(patient, patient) for patient in patients]
    visits, days = _compute_visits(entries, canonical_ids, linked_infants)
    graders = sorted({grader for entry in entries for grader in entry.grades})
    columns = {
        "id": [entry.id for entry in entries],
        "patient": patients,
        "label": [entry.label for entry in entries],
        "eye": [parse_eye(entry.eye) for entry in entries],
        "visit": visits.tolist(),
        "split": _read_splits(duplicates, patients, sheet),
    } | {
        f"grader_{number}": [entry.grades.get(grader, "") for entry in entries]
        for number, grader in enumerate(graders, 1)
    }
    table = pd.DataFrame({name: cells for name, cells in columns.items() if any(cells)})
    if days.notna().any():
        table[DAYS_COLUMN] = days
    for index, name in enumerate(source.keep):
        if re.fullmatch(RESERVED_COLUMNS, name) or (name == DAYS_COLUMN and days.notna().any()):
            raise InputError(
                f"The column name {name!r} is reserved. Rename it, or leave out --keep."
            )
        table[name] = read_keep_column(index, entries, sheet, source)
    return table


def _compute_visits(
    entries: list[Entry], canonical_ids: dict[str, str], infants: list[str]
) -> tuple[pd.Series, pd.Series]:
    """Return the visit numbers, and the days since the infant's first visit, by position."""
    rows = pd.DataFrame(
        {
            "row": [entry.row or 0 for entry in entries],
            "infant": infants,
            "patient": [canonical_ids.get(entry.patient, entry.id) for entry in entries],
            "visit": [entry.visit for entry in entries],
            "date": pd.to_datetime([entry.date for entry in entries]),
            "first_date": pd.to_datetime([entry.first_date for entry in entries]),
        }
    ).sort_values("row")
    days = (rows["date"] - rows.groupby("infant")["first_date"].transform("min")).dt.days
    visits = number_visits(rows["visit"], rows["date"], rows["infant"], rows["patient"])
    return visits.sort_index(), days.astype(float).sort_index()


def parse_split(split: str) -> str:
    """Return "train" or "test" for a name in `SPLITS`, and "" for any other."""
    return SPLITS.get(normalize_keyword(split), "")


def _read_splits(duplicates: list[list[Entry]], patients: list[str], sheet: Sheet) -> list[str]:
    """Return the user's split of each group, or []. One row may specify it for an infant."""
    split_entries: dict[str, Entry] = {}
    for group, patient in zip(duplicates, patients, strict=True):
        for entry in (entry for entry in group if entry.split):
            if not parse_split(entry.split):
                raise InputError(
                    f"{sheet.name}, {entry}: the split {entry.split!r} is neither train nor test. "
                    'Correct it, or ignore the column with --split-column "".'
                )
            other = split_entries.setdefault(patient, entry)
            if parse_split(other.split) != parse_split(entry.split):
                raise InputError(
                    f"{sheet.name}: patient {entry.patient or entry.image!r} is in both "
                    f"{other.split} ({other}) and {entry.split} ({entry}). Keep each infant on one "
                    'side, or let ropml split them with --split-column "".'
                )
    for group, patient in zip(duplicates, patients, strict=True):
        if split_entries and patient not in split_entries:
            raise InputError(f"{sheet.name}, {group[0]} has no split. Write train or test.")
    return [parse_split(split_entries[patient].split) for patient in patients if split_entries]
