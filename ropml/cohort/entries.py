"""Matching of a sheet's rows to files, patients and visits."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pandas as pd

from ropml.cohort.columns import (
    find_column,
    find_grade_columns,
    find_keep_column,
    make_missing_column_error,
)
from ropml.cohort.image_directory import ImageDirectory
from ropml.cohort.sheets import ERROR_CELL, Sheet, normalize_keyword
from ropml.cohort.source import CohortSource
from ropml.cohort.visits import read_visits
from ropml.errors import InputError
from ropml.images import read_laterality

USED = "used"
FINAL = ""  # the grader key of a grade that is the label, and not a vote
# Missing values, ditto marks and spreadsheet errors. As ids, they would split one infant's images.
PLACEHOLDER_ID = rf"[\W_]*|#?n/?a|nan|null|none|unknown|missing|same|ditto|{ERROR_CELL}"
ROUNDED_ID = r"\d[.,]\d+E\+\d+"
EYES = dict.fromkeys(("od", "r", "re", "right", "righteye"), "right") | dict.fromkeys(
    ("os", "l", "le", "left", "lefteye"), "left"
)


@dataclass(slots=True)
class Entry:
    """One row of the sheet, or one file that no row refers to."""

    image: str
    row: int | None = None
    patient: str = ""
    grades: dict[str, str] = field(default_factory=dict)  # by grader
    eye: str = ""
    visit: str = ""
    split: str = ""
    keep_cells: tuple[str, ...] = ()  # of the --keep columns
    id: str = ""
    label: str = ""
    status: str = USED
    detail: str = ""
    date: pd.Timestamp | None = None
    first_date: pd.Timestamp | None = None  # of the patient's rows, excluded ones included

    def exclude(self, status: str, detail: str = "") -> None:
        """Set the status once. It is versioned, so only `detail` may hold names."""
        if self.status == USED:
            self.status, self.detail = status, detail

    def __str__(self) -> str:
        return f"row {self.row}" if self.row else self.image


def read_entries(
    sheet: Sheet, source: CohortSource, image_directory: ImageDirectory, has_grades: bool = True
) -> list[Entry]:
    """Return an entry for each row, or for each photograph in the directory that it names."""
    image_column = find_column(sheet, source, "image")
    if image_column is None:
        raise make_missing_column_error(sheet, "image")
    label_column, vote_columns = find_grade_columns(sheet, source) if has_grades else (None, [])
    grader_column, eye_column, split_column = (
        find_column(sheet, source, role) for role in ("grader", "eye", "split")
    )
    names = sheet.get_column(image_column)
    patients = read_patient_ids(sheet, source, names)
    keep_columns = [find_keep_column(sheet, source, name) for name in source.keep]
    directory_ids = _find_patient_directories(patients or [], image_directory)

    are_directories = not sheet.from_names and _are_directories(names, image_directory)

    entries = []
    for index, (row_number, row) in enumerate(sheet.rows.items()):
        cells: dict[int | None, str] = dict(enumerate(row))
        get_cell = cells.get
        grades = {f"column {column:04}": get_cell(column, "") for column in vote_columns}
        if label_column is not None:
            grader = (
                FINAL
                if grader_column is None or vote_columns
                else f"name {get_cell(grader_column, '').casefold()}"
            )
            grades[grader] = get_cell(label_column, "")
        entry = Entry(
            names[index],
            None if sheet.from_names else row_number,
            patients[index] if patients else "",
            grades,
            eye=get_cell(eye_column, ""),
            split=get_cell(split_column, ""),
            keep_cells=tuple(get_cell(column, "") for column in keep_columns),
        )
        entries.append(entry)
        matches = (
            [entry.image] if sheet.from_names else image_directory.find(entry.image, entry.patient)
        )
        if not matches and entry.image in image_directory.files:
            matches = [entry.image]  # an unsupported format, which the decoder reports
        if not matches and (are_directories or entry.image.endswith(("/", "\\"))):
            matches = image_directory.find_directory(entry.image, entry.patient)
        if len(matches) == 1:
            entry.image = matches[0]
            if _is_misplaced(entry, names[index], directory_ids):
                entry.exclude("in another patient's folder", "correct the id, or write the path")
        elif matches:
            entry.exclude("ambiguous name", f"fits {matches[0]} and {matches[1]}: write it in full")
        else:
            entry.exclude("missing file" if entry.image else "no image name")
        if patients and not entry.patient:
            hint = "if it is the patient above, use --fill-down"
            entry.exclude("no patient id", "" if sheet.from_names or source.fill_down else hint)
        if row_number in sheet.excluded_rows:
            entry.exclude(*sheet.excluded_rows[row_number])
    _assign_visits(entries, sheet, source)
    return _expand_directories(entries, image_directory)


def parse_eye(text: str) -> str:
    """Return "right", "left", or "" for an unknown eye."""
    return EYES.get(normalize_keyword(text), "")


def _assign_visits(entries: list[Entry], sheet: Sheet, source: CohortSource) -> None:
    """`entries` has one item per row. A row without a photograph may still be a first visit."""
    rows = dict(zip(sheet.rows, entries, strict=True))
    used_patients = {entry.patient.casefold() for entry in entries if entry.status == USED}
    patients = pd.Series(
        {
            row_number: entry.patient.casefold() or f"row {row_number}"
            for row_number, entry in rows.items()
            if entry.status == USED or (entry.patient and entry.patient.casefold() in used_patients)
        },
        dtype=str,
    )
    names, dates = read_visits(sheet, source, patients)
    for row_number, name in zip(names.index, names, strict=True):
        rows[row_number].visit = name
    first_dates = dates.groupby(patients[dates.index]).transform("min")
    for row_number, date, first_date in zip(dates.index, dates, first_dates, strict=True):
        rows[row_number].date, rows[row_number].first_date = date, first_date


def _are_directories(names: list[str], image_directory: ImageDirectory) -> bool:
    """Return whether most `names` are directories, so a missing 12.jpg never matches 12/."""
    unmatched = [name for name in set(names) if not image_directory.find(name)]
    file_count = len(set(names)) - len(unmatched)
    return (
        len(unmatched) > file_count
        and sum(map(bool, map(image_directory.find_directory, unmatched))) > file_count
    )


def _expand_directories(entries: list[Entry], image_directory: ImageDirectory) -> list[Entry]:
    """Replace each entry for a directory with entries for its photographs of that row's eye."""
    expanded = []
    entries_by_photograph = defaultdict(list)
    for entry in entries:
        if entry.status != USED or entry.image in image_directory.files:
            expanded.append(entry)
            continue
        eye = parse_eye(entry.eye)
        photographs = [
            replace(entry, image=name)
            for name in image_directory.directories[entry.image]
            if not eye or find_eye(name, entry.image, image_directory) in ("", eye)
        ]
        if not photographs:
            entry.exclude("missing file", f"the directory has no photograph of the {eye} eye")
        expanded += photographs or [entry]
        for photograph in photographs:
            entries_by_photograph[photograph.image].append(photograph)
    for group in entries_by_photograph.values():
        if (
            len({(parse_eye(entry.eye), entry.visit.casefold() or entry.date) for entry in group})
            > 1
        ):
            for entry in group:
                entry.exclude(
                    "ambiguous directory",
                    "rows for several eyes or visits fit: name a directory for each",
                )
    return expanded


def find_eye(name: str, directory: str, image_directory: ImageDirectory) -> str:
    """Return the eye that the path below `directory` names, or else the DICOM header, or ""."""
    eye = _find_eye_in_path(name.removeprefix(directory))
    with suppress(Exception):  # a damaged file is reported as unreadable when it is decoded
        eye = eye or read_laterality(image_directory.files[name])
    return eye


def _find_eye_in_path(path: str) -> str:
    """Return the eye that a word of `path` names, or "" if none or both are named."""
    words = re.findall(r"[^\W_]+", path.casefold())
    # OD1 names an eye. R1, or the letters inside a hash, may not.
    eyes = set(map(parse_eye, (re.sub(r"^(o[ds])\d+$", r"\1", word) for word in words))) - {""}
    return eyes.pop() if len(eyes) == 1 else ""


def _find_patient_directories(patients: list[str], image_directory: ImageDirectory) -> set[str]:
    """Return the ids that are directory names, or none if at most half of the ids are."""
    ids = set(map(normalize_patient_id, set(patients) - {""}))
    directory_names = {
        part for name in image_directory.photographs for part in name.split("/")[:-1]
    }
    directory_ids = ids.intersection(map(normalize_patient_id, directory_names))
    return directory_ids if len(directory_ids) > len(ids) / 2 else set()


def _is_misplaced(entry: Entry, image_cell: str, directory_ids: set[str]) -> bool:
    """Return whether a bare name matched another patient's file, as 1.jpg matches p2/1.jpg."""
    if not (directory_ids and entry.patient) or re.search(r"[/\\]", image_cell):
        return False
    parent_ids = directory_ids.intersection(map(normalize_patient_id, entry.image.split("/")[:-1]))
    return bool(parent_ids) and normalize_patient_id(entry.patient) not in parent_ids


def read_patient_ids(sheet: Sheet, source: CohortSource, names: list[str]) -> list[str] | None:
    """Return each row's patient id, or None if each image is a separate patient."""
    if source.patient_pattern:
        return [
            extract_patient_id(name.replace("\\", "/"), source.patient_pattern) for name in names
        ]
    column = find_column(sheet, source, "patient")
    if column is None or (source.each_image_is_a_patient and not any(sheet.get_column(column))):
        if source.each_image_is_a_patient:
            return None
        raise make_missing_column_error(
            sheet,
            "patient",
            ", find the id in the names with --patient-pattern, or pass "
            "--each-image-is-a-patient. An infant in both training and test is data leakage",
        )
    ids = sheet.get_column(column)
    if source.fill_down:
        previous_id = ""
        ids = [previous_id := cell or previous_id for cell in ids]
    for row_number, cell in zip(sheet.rows, ids, strict=True):
        if re.fullmatch(ROUNDED_ID, cell):
            raise InputError(
                f"{sheet.name}, row {row_number}: a spreadsheet has rounded the patient id "
                f"{cell!r}. Format the column as text, and enter the ids again."
            )
    return ["" if re.fullmatch(PLACEHOLDER_ID, cell.casefold()) else cell for cell in ids]


def extract_patient_id(path: str, pattern: re.Pattern[str]) -> str:
    """Search `path` and its file name, so that a pattern for 12_a.jpg can't match pre_plus/."""
    matches = map(pattern.search, (path, path.rpartition("/")[2]))
    path_id, name_id = ((match and match[min(pattern.groups, 1)]) or "" for match in matches)
    if path_id and name_id and path_id != name_id:
        raise InputError(
            f"--patient-pattern finds both {path_id!r} and {name_id!r} in {path}. End it with "
            "[^/]*$ if the id is in the file's name, or with .*/ if it is in a directory's."
        )
    return path_id or name_id


def canonicalize_patient_ids(
    entries: list[Entry], sheet_name: str, similar_ids: str | None
) -> dict[str, str]:
    """Map each raw patient id to one spelling.

    Letter case is always ignored; leading zeros and punctuation only if `similar_ids` is "same".
    """
    first_entries: dict[str, Entry] = {}
    canonical_ids = {}
    for entry in entries:
        if not entry.patient or entry.patient in canonical_ids:
            continue
        folded_id, normalized_id = entry.patient.casefold(), normalize_patient_id(entry.patient)
        other = first_entries.setdefault(normalized_id, entry)
        if other.patient.casefold() != folded_id and similar_ids is None:
            raise InputError(
                f"{sheet_name}: patients {other.patient!r} ({other}) and {entry.patient!r} "
                f"({entry}) may be one infant. Specify which with --similar-ids same or different."
            )
        canonical_ids[entry.patient] = normalized_id if similar_ids == "same" else folded_id
    return canonical_ids


def normalize_patient_id(patient: str) -> str:
    parts = re.findall(r"[^\W\d_]+|\d+", patient.casefold().removesuffix(".0"))
    return " ".join(part.lstrip("0") or "0" for part in parts) or patient.casefold()
