"""Reading postmenstrual ages from a sheet, in weeks."""

import re

import pandas as pd

from ropml.cohort.columns import find_named_column, format_column_names
from ropml.cohort.numbers import DecimalMark, parse_numbers, raise_if_invalid
from ropml.cohort.sheets import Sheet, normalize_keyword
from ropml.errors import InputError

# Clinics use "postconceptual age" for the same quantity.
AGE_HEADER = re.compile(
    r"(?:pma|pca|cga|post(?:menstrual|conceptual|conceptional)age(?:pma|pca)?"
    r"|correctedgestationalage)(?:at(?:exam|examination|visit|imaging|screening))?"
    r"(?:in)?(?:(?P<days>d|days?)|(?:w|wks?|weeks?)(?:d|days?)?)?"
)
MIN_WEEKS, MAX_WEEKS = 20, 120
DAYS_PER_WEEK = 7


def read_postmenstrual_ages(
    sheet: Sheet, row_numbers: list[int], column_name: str | None, decimal_mark: DecimalMark | None
) -> pd.Series:
    """Return the age in weeks, or NaN, of each of `row_numbers`.

    An age is written as 34.3, as 34+2, in days, or in one column of weeks and one of days.

    Args:
        column_name: The column of ages. None detects it from the header, and "" reads none.

    Raises:
        InputError: A cell is not a plausible age, or several columns could hold the age.
    """

    def parse_column(index: int) -> pd.Series:
        other_cells = (cell for row in sheet.rows.values() for cell in row)
        cells = sheet.get_series(index)[row_numbers]
        return parse_numbers(cells, sheet.name, decimal_mark, other_cells)

    week_columns, day_columns = _find_age_columns(sheet, column_name)
    if not (week_columns or day_columns):
        return pd.Series(float("nan"), row_numbers)
    column = (week_columns or day_columns)[0]
    ages = parse_column(column)
    if ages.median() > MAX_WEEKS:
        ages /= DAYS_PER_WEEK
    elif week_columns and day_columns and not (ages % 1).any():
        extra_days = parse_column(day_columns[0])
        ages += extra_days.where(extra_days < DAYS_PER_WEEK, 0) / DAYS_PER_WEEK
    raise_if_invalid(
        sheet.get_series(column)[row_numbers],
        ages.notna() & ~ages.between(MIN_WEEKS, MAX_WEEKS),
        sheet.name,
        f"is not a postmenstrual age from {MIN_WEEKS} to {MAX_WEEKS} weeks",
        'Write it as 34+2 or 34.3, or ignore the column with --age-column "".',
    )
    return ages


def _find_age_columns(sheet: Sheet, column_name: str | None) -> tuple[list[int], list[int]]:
    """Return the indices of the columns of weeks and of days: at most one of each."""
    if column_name is not None:
        return [find_named_column(sheet, column_name, "--age-column")] if column_name else [], []
    matches = [AGE_HEADER.fullmatch(normalize_keyword(name)) for name in sheet.header]
    week_columns = [index for index, match in enumerate(matches) if match and not match["days"]]
    day_columns = [index for index, match in enumerate(matches) if match and match["days"]]
    if len(week_columns) > 1 or len(day_columns) > 1:
        raise InputError(
            f"{sheet.name}: {format_column_names(sheet, week_columns + day_columns)} could each "
            "be the postmenstrual age. Name one with --age-column."
        )
    return week_columns, day_columns
