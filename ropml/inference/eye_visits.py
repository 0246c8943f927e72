"""A grade, a severity and a rise flag for each eye at each visit, from photographs' predictions."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ropml.classifier.decision_rules import UNCERTAIN_OUTCOME
from ropml.classifier.evaluation import build_prediction_table
from ropml.classifier.saved import ModelCard
from ropml.cohort.postmenstrual_age import DAYS_PER_WEEK
from ropml.cohort.visits import number_visits
from ropml.inference.rise_detection import VisitStatistics, compute_deviations, compute_rise_limits
from ropml.measures import STUDY_CATALOGUE

AGE = "postmenstrual_age"
EYE_VISIT_KEY = ["patient", "eye", "visit_number"]


def select_visit_photos(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the photographs that are in a visit, with `visit_number`, from 1 for each patient.

    Copies of a photograph count once, since they would understate the noise. Each photograph gets
    its visit's name, date and age, wherever another row states or implies them.

    Args:
        predictions: Has `id`, `predicted` and the columns of `VisitSheet.assignments`.
    """
    photos = predictions[(predictions["patient"] != "") & (predictions["sheet_problem"] == "")]
    photos = photos[(photos["id"] == "") | ~photos.duplicated("id", keep="last")].copy()
    patients = photos["patient"]
    names = photos["visit"].mask(photos["visit"] == "")
    names = names.fillna(names.groupby([patients, photos["date"]]).transform("first"))
    name_keys = names.str.casefold().str.replace(r"^0+(?=\d)|(?<=\d)\.0$", "", regex=True)
    for column in ("date", AGE):
        is_implied = photos[["date", AGE]].isna().all(axis=1)
        stated_values = photos[column].groupby([patients, name_keys]).transform("first")
        photos[column] = photos[column].mask(is_implied, stated_values)
    keys = [patients, name_keys, photos["date"], photos[AGE].where(photos["date"].isna())]
    visit_indices = photos.groupby(keys, sort=False, dropna=False).ngroup()
    visits = (
        photos.assign(visit=names)
        .groupby(visit_indices)
        .agg({"patient": "first", "visit": "first", "date": "first", AGE: "median"})
        .fillna({"visit": ""})
    )
    visits[AGE] = visits[AGE].fillna(_infer_ages(visits))
    visits["visit_number"] = _rank_visits(visits)
    columns = ["visit", "date", AGE, "visit_number"]
    return photos.assign(**visits.loc[visit_indices, columns].set_axis(photos.index))


def summarize_visits(
    photos: pd.DataFrame,
    card: ModelCard,
    patient_thresholds: Mapping[str, Sequence[float]] | None = None,
) -> pd.DataFrame:
    """Return the table of eye_visits.csv, from the result of `select_visit_photos`.

    An eye's probabilities are the means over its graded photographs, as in a study's evaluation.
    A visit without any has a row, but no results. `patient_thresholds` replace those of `card` for
    the patients whom another model scored.
    """
    visits = photos.groupby(EYE_VISIT_KEY).agg(
        visit=("visit", "first"),
        date=("date", "first"),
        postmenstrual_age=(AGE, "first"),
        photograph_count=("id", "size"),
    )
    probability_columns = [f"p_{name}" for name in card.classes]
    graded = photos[photos["predicted"] != ""]
    graded = graded.assign(**{name: np.nan for name in probability_columns if name not in graded})
    groups = graded.groupby(EYE_VISIT_KEY)
    visits["graded_count"] = groups.size().reindex(visits.index, fill_value=0)
    probabilities = groups[probability_columns].mean()
    values = probabilities.to_numpy(float)
    thresholds = [
        (patient_thresholds or {}).get(patient, card.thresholds)
        for patient in probabilities.index.get_level_values("patient")
    ]
    results = build_prediction_table(
        values, card.classes, card.ordered, np.reshape(thresholds, values.shape)
    ).set_axis(probabilities.index)
    results = results.astype(dict.fromkeys(results.select_dtypes(bool), "boolean"))
    visits = visits.join(results).fillna({"predicted": ""})
    if card.ordered and len(graded):
        visits = visits.join(_assess_severity(graded))
    visits = visits.join(_count_cautions(graded).groupby(EYE_VISIT_KEY).sum().astype("Int64"))
    for name in filter(STUDY_CATALOGUE.__contains__, graded):
        index, statistics = _compute_statistics(graded, name)
        visits[name] = pd.Series(statistics.means, index)
        visits[f"{name}_noise"] = pd.Series(compute_deviations(statistics), index)
    return visits.reset_index().assign(trained_on=card.trained_on)


def _infer_ages(visits: pd.DataFrame) -> pd.Series:
    """Return the age that each visit's date implies, if the patient has a visit with both."""
    weeks = (visits["date"] - pd.Timestamp(0)).dt.days / DAYS_PER_WEEK
    return (weeks + (visits[AGE] - weeks).groupby(visits["patient"]).transform("median")).round(2)


def _rank_visits(visits: pd.DataFrame) -> np.ndarray:
    """Return each visit's rank in time, from 1 for each patient."""
    ranks = np.zeros(len(visits), int)
    # Sorting by name is slow, and patients without dates mostly have the same list of names.
    orders: dict[tuple[str, ...], np.ndarray] = {}
    descriptions = np.array(list(map(repr, visits[["visit", "date", AGE]].to_numpy().tolist())))
    for indices in visits.groupby("patient").indices.values():
        if (key := tuple(descriptions[indices])) not in orders:
            orders[key] = _sort_visits(visits.iloc[indices].reset_index(drop=True)).to_numpy()
        ranks[indices[orders[key]]] = range(1, len(indices) + 1)
    return ranks


def _sort_visits(visits: pd.DataFrame) -> pd.Index:
    """Order one patient's visits by date, else by age, else as `ropml import` numbers them."""
    complete_columns = [column for column in ("date", AGE) if visits[column].notna().all()]
    if len(visits) > 1 and not (complete_columns and visits[complete_columns[0]].is_unique):
        names = visits["visit"].mask(visits["visit"] == "", "#" + visits.index.astype(str))
        numbers = number_visits(names, visits["date"], visits["patient"], visits["patient"])
        visits = visits.loc[pd.to_numeric(numbers).sort_values(kind="stable").index]
    return visits.sort_values(complete_columns[:1], kind="stable").index


def _compute_statistics(graded: pd.DataFrame, column: str) -> tuple[pd.Index, VisitStatistics]:
    """Return the `EYE_VISIT_KEY` of each visit at which `column` is defined, and its statistics."""
    values = graded.dropna(subset=column).groupby(EYE_VISIT_KEY)[column]
    table = values.agg(["count", "mean", "var"])
    eye_indices = table.groupby(["patient", "eye"]).ngroup().to_numpy(int)
    return table.index, VisitStatistics(eye_indices, *table.to_numpy(float).T)


def _assess_severity(graded: pd.DataFrame) -> pd.DataFrame:
    """Photographs of an unknown eye may be of either, so they get no change and no flag."""
    index, statistics = _compute_statistics(graded, "severity")
    limits, baseline_indices = compute_rise_limits(statistics)
    has_eye = index.get_level_values("eye") != ""
    means = pd.Series(statistics.means, index)
    limit_column = pd.Series(limits, index).where(has_eye)
    baseline_numbers = index.get_level_values("visit_number")[baseline_indices]
    is_rise = means > limit_column
    return pd.DataFrame(
        {
            "severity_noise": compute_deviations(statistics),
            "severity_change": means.groupby(statistics.eye_indices).diff().where(has_eye),
            "rise_limit": limit_column,
            "is_rise": is_rise.astype("boolean").mask(limit_column.isna()),
            "rise_since": pd.Series(baseline_numbers, index, "Int64").where(is_rise),
        },
        index,
    )


def _count_cautions(graded: pd.DataFrame) -> pd.DataFrame:
    """Return `EYE_VISIT_KEY` and, for each count of photographs, whether each row is in it."""
    flags = {
        f"{column}_count": graded[column].fillna(False).astype(bool)
        for column in graded.select_dtypes(["boolean", bool])
        if column == "out_of_distribution" or column.startswith("positive_")
    }
    if "outcome" in graded:
        flags["uncertain_count"] = graded["outcome"] == UNCERTAIN_OUTCOME
    return graded[EYE_VISIT_KEY].assign(**flags)
