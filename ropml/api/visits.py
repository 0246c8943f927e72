"""Joining a visit sheet to photographs' predictions, and preparing a user's table of them."""

from pathlib import Path

import pandas as pd

from ropml.api.prediction_table import LEADING_COLUMNS, is_result_column
from ropml.classifier.saved import read_model_card
from ropml.cohort.entries import parse_eye
from ropml.cohort.visit_sheet import CONFLICTING_ROWS, VISIT_COLUMNS, VisitSheet
from ropml.errors import InputError
from ropml.study import paths
from ropml.study.protocol import EvaluationSplit, read_protocol

VISIT_KEY = ["patient", "eye", "visit", "date"]
MIXED_MODELS_MESSAGE = "predictions come from several models, whose scores are not comparable."


def join_visits(table: pd.DataFrame, sheet: VisitSheet) -> pd.DataFrame:
    """Insert the sheet's columns after the leading ones of `table`, from `build_table`.

    Identical photographs in different visits get a `sheet_problem`, since at most one is right.
    """
    columns = sheet.assignments.join(sheet.keep_cells.rename(columns=_name_keep_column))
    columns = columns.reindex(table["image"]).set_axis(table.index)
    columns = columns.fillna(dict.fromkeys(columns.columns.drop(["date", "postmenstrual_age"]), ""))
    is_assigned = (columns["sheet"] != "") & (columns["sheet_problem"] == "") & (table["id"] != "")
    visit_indices = columns[is_assigned].groupby(VISIT_KEY, dropna=False).ngroup()
    visit_counts = visit_indices.groupby(table["id"]).transform("nunique")
    is_conflicting = visit_counts.reindex(table.index) > 1
    columns.loc[is_conflicting, "sheet_problem"] = f"identical photographs are {CONFLICTING_ROWS}"
    leading_columns = list(LEADING_COLUMNS)
    return pd.concat([table[leading_columns], columns, table.drop(columns=leading_columns)], axis=1)


def list_sheet_columns(sheet: VisitSheet) -> list[str]:
    """Return the names of the columns that `join_visits` adds."""
    return [*VISIT_COLUMNS, *map(_name_keep_column, sheet.keep_cells)]


def complete_predictions(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return a user's table with the columns and types that `select_visit_photos` needs."""
    if missing := [name for name in ("patient", "eye", "visit") if name not in predictions]:
        raise InputError(
            f"predictions has no column {missing[0]!r}. Pass the result of "
            "predict(photos, visits=...)."
        )
    # Without `trained_on`, `model` is a column of the user's, such as the camera's model.
    if {"trained_on", "model"} <= set(predictions) and predictions["model"].nunique() > 1:
        raise InputError(MIXED_MODELS_MESSAGE)
    text_columns = ["patient", "eye", "visit", "id", "predicted", "sheet_problem"]
    table = predictions.reset_index(drop=True)
    texts = table.reindex(columns=text_columns).convert_dtypes().astype("str").fillna("")
    times = table.reindex(columns=["date", "postmenstrual_age"])
    if "sheet" not in table:  # as in a study's own table, whose visits may be unknown
        texts.loc[texts["visit"] == "", "sheet_problem"] = "no visit"
    flags = table.filter(regex="^(positive_|out_of_distribution$)").convert_dtypes()
    return table.assign(
        **texts.assign(eye=texts["eye"].map(parse_eye).astype(str)),
        **flags,
        date=pd.to_datetime(times["date"], format="ISO8601"),
        postmenstrual_age=times["postmenstrual_age"].astype(float),
    )


def read_fold_thresholds(study_directory: Path, table: pd.DataFrame) -> dict[str, list[float]]:
    """Return the thresholds of the outer fold's model, by patient with out-of-fold predictions.

    Args:
        study_directory: The study that made the predictions.
        table: A result of `complete_predictions`. The final model's rows have `trained_on`.

    Raises:
        InputError: If one patient has rows from two models, or a fold's model card is missing.
    """
    usable_path = study_directory / paths.USABLE
    if not usable_path.exists() or read_protocol(study_directory) == "holdout":
        return {}
    usable = pd.read_parquet(usable_path, columns=["id", "patient", "fold"])
    folds = table["id"].map(usable.set_index("id")["fold"])
    folds = folds.fillna(table["patient"].map(usable.groupby("patient")["fold"].first()))
    if "trained_on" in table:
        folds = folds.mask(table["trained_on"].notna())
    patient_folds = folds[table["patient"] != ""].groupby(table["patient"])
    if (patient_folds.nunique(dropna=False) > 1).any():
        raise InputError(f"One patient's {MIXED_MODELS_MESSAGE}")
    thresholds = {}
    for fold in folds.dropna().unique():
        path = study_directory / EvaluationSplit(usable, int(fold)).classifier_path
        if not path.with_suffix(".json").exists():
            raise InputError(f"The model card of {path} is missing. Run `dvc pull` or `ropml run`.")
        thresholds[fold] = read_model_card(path).thresholds
    return {patient: thresholds[fold] for patient, fold in patient_folds.first().dropna().items()}


def _name_keep_column(name: str) -> str:
    return f"kept_{name}" if is_result_column(name) else name
