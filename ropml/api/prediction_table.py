"""Reading predictions.csv, to which every run of `ropml predict` adds rows."""

import csv
from pathlib import Path

import pandas as pd

from ropml.cohort.dates import parse_date_candidates
from ropml.cohort.entries import parse_eye
from ropml.cohort.visit_sheet import VISIT_COLUMNS
from ropml.errors import UNREADABLE, InputError
from ropml.files import read_csv
from ropml.inference.vessel_maps import DISC_COLUMNS
from ropml.measures import STUDY_CATALOGUE

TABLE_NAME = "predictions.csv"
LEADING_COLUMNS = ("image", "trained_on")
TEXT_COLUMNS = (
    *("problem", "detail", "predicted", "warning", "page", "vessel_map", "model", "id", "path"),
    *VISIT_COLUMNS,
)
NUMBER_COLUMNS = {
    *("severity", "quality_score", "distribution_distance", "postmenstrual_age"),
    *DISC_COLUMNS,
    *STUDY_CATALOGUE,
}
NUMBER_PREFIXES = ("p_", "sensitivity_")
BOOLEAN_COLUMNS = {"in_training_set", "out_of_distribution", "has_disc", "shows_posterior_pole"}
BOOLEAN_PREFIXES = ("flagged_", "positive_")
OTHER_COLUMNS = (
    *("second_opinion", "rule", "similar", "opponent", "not_encoded"),
    *("possible_classes", "outcome"),
)


def is_result_column(name: str) -> bool:
    """Return whether predictions.csv can have a column `name` of ropml's own."""
    names = {*LEADING_COLUMNS, *TEXT_COLUMNS, *NUMBER_COLUMNS, *BOOLEAN_COLUMNS, *OTHER_COLUMNS}
    return name in names or name.startswith(NUMBER_PREFIXES + BOOLEAN_PREFIXES)


def is_prediction_directory(directory: Path) -> bool:
    """Return whether `directory` has a predictions.csv from `ropml predict`."""
    if not (path := directory / TABLE_NAME).is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return tuple(next(csv.reader(file), [])[: len(LEADING_COLUMNS)]) == LEADING_COLUMNS


def read_predictions(directory: Path) -> pd.DataFrame:
    """Return the newest row of each photograph in `directory`, in order of first appearance.

    Numbers, booleans and `date` are parsed. Every other column is text, with "" for no value.
    All of `TEXT_COLUMNS` are present, even in a table from ropml 0.1.0.

    Raises:
        InputError: If the table is missing, or an edit has made it unreadable.
    """
    path = directory / TABLE_NAME
    if not is_prediction_directory(directory):
        raise InputError(f"{directory} has no {TABLE_NAME} from `ropml predict`.")
    try:
        table = read_csv(path)
    except ValueError as error:
        raise InputError(
            f"{path} was edited and cannot be read: {error}. Save it as comma-separated UTF-8."
        ) from error
    table = table.assign(**{column: "" for column in TEXT_COLUMNS if column not in table})
    table = table[table["image"] != ""].copy()
    # Without these markers, a column of the same name is one that the user added.
    table.loc[table["sheet"] == "", list(VISIT_COLUMNS)] = ""
    table["eye"] = table["eye"].map(parse_eye).astype(str)
    table.loc[~table["id"].str.fullmatch("[0-9a-f]{16}"), "id"] = ""
    return _parse_columns(_select_newest_rows(table), path)


def _select_newest_rows(table: pd.DataFrame) -> pd.DataFrame:
    """A photograph is a file name and its pixels, since a camera may reuse a name at each visit.

    A newer row that no sheet listed inherits the visit of an earlier one.
    """
    last_ids = table["id"].mask(table["id"] == "").groupby(table["image"]).bfill().fillna("")
    is_superseded = (table["problem"] == UNREADABLE) & table.duplicated("image", keep="last")
    table = table[~is_superseded]
    keys = table.groupby([table["image"], last_ids[table.index]], sort=False).ngroup()
    visit_columns = list(VISIT_COLUMNS)
    listed_rows = table[visit_columns].mask(table["sheet"] == "")
    table[visit_columns] = listed_rows.groupby(keys).ffill().fillna("")
    newest_keys = keys.drop_duplicates(keep="last").sort_values()
    return table.loc[newest_keys.index].reset_index(drop=True)


def _parse_columns(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    for column in table:
        cells = table[column]
        if column in NUMBER_COLUMNS or column.startswith(NUMBER_PREFIXES):
            numbers = pd.to_numeric(cells, errors="coerce").astype(float)
            # A column that the user added may have such a prefix too.
            if column in NUMBER_COLUMNS or numbers.count() == (cells != "").sum():
                table[column] = numbers
        elif column in BOOLEAN_COLUMNS or column.startswith(BOOLEAN_PREFIXES):
            flags = cells.str.casefold().map({"true": True, "false": False}).astype("boolean")
            if flags.count() == (cells != "").sum():
                table[column] = flags
    # A spreadsheet program rewrites dates in its locale's order.
    dates, *alternatives = parse_date_candidates(table["date"], None).values()
    if dates.count() < (table["date"] != "").sum() or not all(map(dates.equals, alternatives)):
        raise InputError(
            f"{path} was edited, and its column `date` is invalid or ambiguous. Write its dates as "
            "2024-01-31, or choose another --out."
        )
    return table.assign(date=dates)
