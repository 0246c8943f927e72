"""Assigning new photographs to patients, eyes and visits, from a sheet without grades."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_args

import pandas as pd
from pydantic import ValidationError

from ropml.cohort.columns import find_column, make_missing_column_error, score_header
from ropml.cohort.dates import DateOrder, parse_date_candidates
from ropml.cohort.entries import (
    USED,
    Entry,
    canonicalize_patient_ids,
    normalize_patient_id,
    parse_eye,
    read_entries,
)
from ropml.cohort.image_directory import ImageDirectory, PathIndex
from ropml.cohort.numbers import find_missing, raise_if_invalid
from ropml.cohort.postmenstrual_age import read_postmenstrual_ages
from ropml.cohort.sheets import Sheet, normalize_text, read_sheet
from ropml.cohort.source import CohortSource
from ropml.errors import InputError
from ropml.images import read_laterality

# `sheet` is the sheet's name. `sheet_problem` is why a photograph that it lists is in no visit.
VISIT_COLUMNS = ("patient", "eye", "visit", "date", "postmenstrual_age", "sheet", "sheet_problem")
CONFLICTING_ROWS = "listed under several patients, eyes or visits"
MISSING_FILE = "missing file"  # a status of `read_entries`
BOTH_EYES = r"(?i)ou|both( eyes)?|bilateral"
FOREIGN_PATH = r"[/\\]|[A-Za-z]:|\.\."  # absolute, or relative to an unknown directory


class VisitSheetOptions(CohortSource):
    """The options for reading a visit sheet. `age_column` holds the postmenstrual age."""

    images: Path = Path()
    split_column: str | None = ""
    age_column: str | None = None


@dataclass(frozen=True, eq=False)
class VisitSheet:
    """A sheet, matched to photographs.

    Attributes:
        assignments: `VISIT_COLUMNS` by the path of each listed photograph, in the sheet's order.
        keep_cells: The text of the columns in `keep`, with the same index.
        unmatched_rows: A description of each row that matches no photograph.
    """

    assignments: pd.DataFrame
    keep_cells: pd.DataFrame
    unmatched_rows: list[str]

    def sort_photos(self, photo_paths: Iterable[Path]) -> list[Path]:
        """Return `photo_paths` in the sheet's order, with the unlisted ones last."""
        ranks = {path: rank for rank, path in enumerate(self.assignments.index)}
        return sorted(photo_paths, key=lambda path: ranks.get(str(path), len(ranks)))


class PhotoIndex(ImageDirectory):
    """An `ImageDirectory` of `photo_paths` alone, which are named relative to `root`."""

    def __init__(self, photo_paths: Sequence[Path], root: Path | None = None) -> None:
        self.files = {}
        for path in photo_paths:
            name = Path(os.path.relpath(path, root or path.absolute().anchor)).as_posix()
            self.files[os.fsencode(name).decode(errors="backslashreplace")] = str(path)
        self.photographs = list(self.files)
        self._file_index = PathIndex(self.photographs)


def read_visit_sheet(
    source: Path | pd.DataFrame,
    photo_paths: Sequence[Path],
    existing_patients: Iterable[str] = (),
    existing_paths: Sequence[Path] = (),
    **options: Any,
) -> VisitSheet:
    """Read a sheet of images, patients, eyes and visits, as `ropml import` reads those columns.

    Args:
        source: A CSV, TSV or Excel file, or its table.
        photo_paths: The photographs to match.
        existing_patients: The ids in earlier results, whose spelling is adopted.
        existing_paths: The photographs in earlier results, whose rows do not count as unmatched.
        options: Fields of `VisitSheetOptions`.

    Raises:
        InputError: A column is missing, a cell is invalid or ambiguous, or no row matches.
    """
    try:
        settings = VisitSheetOptions(**options)
    except ValidationError as error:
        detail = error.errors()[0]
        raise InputError(f"Invalid sheet option {detail['loc'][0]}: {detail['msg']}.") from None
    sheet = _load_sheet(source, settings)
    if not settings.patient_pattern and find_column(sheet, settings, "patient") is None:
        raise make_missing_column_error(sheet, "patient", ", or use --patient-pattern")
    date_order = settings.date_order or _detect_date_order(sheet, settings)
    settings = settings.model_copy(update={"date_order": date_order})
    entries, index = _match_entries(sheet, settings, photo_paths)
    listed = [entry for entry in entries if entry.image in index.files]
    existing_index = PhotoIndex(existing_paths)
    unmatched_rows = [
        f"{entry}, {entry.image!r}: {_describe_status(entry)}"
        for entry in entries
        if entry.image not in index.files
        and not (
            entry.status == MISSING_FILE
            and (existing_index.find(entry.image) or existing_index.find_directory(entry.image))
        )
    ]
    if not listed:
        raise InputError(
            f"No row of {sheet.name} matches a photograph such as {photo_paths[0]}. "
            f"{''.join(f'See {row}. ' for row in unmatched_rows[:1])}"
            "Check the names, or name their column with --image-column."
        )
    row_numbers = sorted({entry.row or 0 for entry in listed})
    ages = read_postmenstrual_ages(sheet, row_numbers, settings.age_column, settings.decimal_mark)
    _resolve_eyes(listed, sheet, settings, index)
    _require_visits(listed, ages, sheet, settings)
    _unify_patient_ids(listed, existing_patients, sheet, settings)
    selected = _select_entries(listed)
    selected_paths = [index.files[entry.image] for entry in selected]
    assignments = pd.DataFrame(
        {
            "patient": [entry.patient for entry in selected],
            "eye": [entry.eye for entry in selected],
            "visit": [entry.visit for entry in selected],
            "date": pd.to_datetime([entry.date for entry in selected]),
            "postmenstrual_age": [round(ages[entry.row or 0], 2) for entry in selected],
            "sheet": source.name if isinstance(source, Path) else sheet.name,
            "sheet_problem": list(map(_describe_status, selected)),
        },
        selected_paths,
    )
    keep_cells = [entry.keep_cells for entry in selected]
    return VisitSheet(
        assignments, pd.DataFrame(keep_cells, selected_paths, list(settings.keep)), unmatched_rows
    )


def _load_sheet(source: Path | pd.DataFrame, settings: VisitSheetOptions) -> Sheet:
    if isinstance(source, pd.DataFrame):
        cells = source.convert_dtypes().astype("string").fillna("").map(normalize_text)
        rows = dict(enumerate(cells.to_numpy().tolist(), 1))
        return Sheet("visits", [normalize_text(str(name)) for name in source], rows)
    if not source.is_file():
        raise InputError(f"The visit sheet {source} is not a file.")
    return read_sheet(source, partial(score_header, settings), settings.sheet, settings.encoding)


def _detect_date_order(sheet: Sheet, settings: VisitSheetOptions) -> DateOrder | None:
    """Return the only field order that fits the dates, or None if they fit any order equally.

    An import needs only intervals. Here the dates themselves order the visits of later runs.
    """
    orders = set()
    for role in ("date", "visit"):
        if (column := find_column(sheet, settings, role)) is None:
            continue
        cells = sheet.get_series(column)
        (order, dates), *alternatives = parse_date_candidates(cells, None).items()
        for _, alternative in alternatives:
            problem = "may have its day, month and year in more than one order"
            hint = "State the order with --date-order dmy, mdy or ymd."
            raise_if_invalid(
                cells, dates.notna() & (alternative != dates), sheet.name, problem, hint
            )
        if len(alternatives) < len(get_args(DateOrder)) - 1:
            orders.add(order)
    return orders.pop() if len(orders) == 1 else None


def _match_entries(
    sheet: Sheet, settings: VisitSheetOptions, photo_paths: Sequence[Path]
) -> tuple[list[Entry], PhotoIndex]:
    """Match against absolute paths, so that p2/1.jpg never matches the only directory, p1."""
    index = PhotoIndex(photo_paths)
    entries = read_entries(sheet, settings, index, has_grades=False)
    has_match = any(entry.image in index.files for entry in entries)
    if has_match or not any(re.match(FOREIGN_PATH, entry.image) for entry in entries):
        return entries, index
    common_directory = Path(os.path.commonpath([path.absolute().parent for path in photo_paths]))
    index = PhotoIndex(photo_paths, common_directory.parent)
    return read_entries(sheet, settings, index, has_grades=False), index


def _resolve_eyes(
    entries: list[Entry], sheet: Sheet, settings: VisitSheetOptions, index: PhotoIndex
) -> None:
    """Set each `eye` to "right", "left" or "". A DICOM header supplies or contradicts it."""
    if (column := find_column(sheet, settings, "eye")) is not None:
        cells = sheet.get_series(column)[sorted({entry.row or 0 for entry in entries})]
        is_unstated = find_missing(cells) | cells.str.fullmatch(BOTH_EYES)
        is_invalid = (cells.map(parse_eye) == "") & ~is_unstated
        hint = "Write OD or OS, R or L, or right or left."
        raise_if_invalid(cells, is_invalid, sheet.name, "is not an eye", hint)
    for entry in entries:
        header_eye = ""
        with suppress(Exception):  # a damaged file is reported as unreadable when it is decoded
            header_eye = read_laterality(index.files[entry.image])
        entry.eye = parse_eye(entry.eye) or header_eye
        if header_eye and header_eye != entry.eye:
            entry.exclude("two eyes", f"the sheet says {entry.eye}, the DICOM header {header_eye}")
    if column is None and settings.eye_column is None and not any(entry.eye for entry in entries):
        raise make_missing_column_error(sheet, "eye", ', or pass --eye-column "" if it is unknown')


def _require_visits(
    entries: list[Entry], ages: pd.Series, sheet: Sheet, settings: VisitSheetOptions
) -> None:
    """Exclude the entries of no visit, which would otherwise be averaged as if they were one."""
    unknown_entries = [
        entry
        for entry in entries
        if not (entry.visit or entry.date) and pd.isna(ages[entry.row or 0])
    ]
    if len(unknown_entries) < len(entries):
        for entry in unknown_entries:
            entry.exclude("no visit, date or postmenstrual age")
    elif settings.visit_column != "" and any(entry.status == USED for entry in entries):
        alternatives = ' or --date-column, or pass --visit-column "" if each patient has one visit'
        raise make_missing_column_error(sheet, "visit", alternatives)


def _unify_patient_ids(
    entries: list[Entry],
    existing_patients: Iterable[str],
    sheet: Sheet,
    settings: VisitSheetOptions,
) -> None:
    """Give each patient's entries the first spelling of the id."""
    existing_entries = [Entry("earlier results", patient=patient) for patient in existing_patients]
    canonical_ids = canonicalize_patient_ids(
        existing_entries + entries, sheet.name, settings.similar_ids
    )
    spellings = {canonical_id: patient for patient, canonical_id in reversed(canonical_ids.items())}
    for entry in entries:
        entry.patient = entry.patient and spellings[canonical_ids[entry.patient]]


def _select_entries(entries: list[Entry]) -> list[Entry]:
    """Return one entry per photograph, which is excluded if its rows contradict each other."""
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.image].append(entry)
    selected = []
    for name, group in groups.items():
        # A bare 1.jpg matches each patient's row if only one patient's directory is given.
        directories = set(map(normalize_patient_id, name.split("/")[:-1]))
        group = [entry for entry in group if entry.status == USED] or group
        owned = [entry for entry in group if normalize_patient_id(entry.patient) in directories]
        group = owned or group
        if len({(item.patient, item.eye, item.visit.casefold(), item.date) for item in group}) > 1:
            group[0].exclude(CONFLICTING_ROWS, ", ".join(map(str, group[:5])))
        selected.append(group[0])
    return selected


def _describe_status(entry: Entry) -> str:
    if entry.status == USED:
        return ""
    return f"{entry.status} ({entry.detail})" if entry.detail else entry.status
