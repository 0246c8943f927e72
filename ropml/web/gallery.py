"""Filtering and sorting the catalogue, with the columns that reviewers' decisions add to it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from ropml.errors import InputError
from ropml.inference.vessel_maps import DISC_COLUMNS
from ropml.measures import STUDY_CATALOGUE
from ropml.web.catalogue import OPINION_COLUMNS, SHEET_PREFIX, Catalogue

MAX_CHOICES = 40  # a text column with more values is filtered by substring
# In the order of the viewer's table and of the menus.
COLUMN_LABELS = {
    "grade": "Grade in the sheet",
    "review": "Review",
    "review_grade": "Grade from review",
    "imported_grade": "Imported grade from review",
    "predicted": "Prediction",
    "prediction_source": "Prediction is from",
    "is_error": "Prediction differs from grade",
    "has_disagreement": "The two models disagree",
    "is_likely_error": "Likely label error",
    "label_error_score": "Label error score",
    "suggested": "Suggested grade",
    "severity": "Severity",
    "quality_score": "Quality",
    "problem": "Not gradable",
    "name": "File name",
}
CLASS_COLUMNS = {
    "grade",
    "review_grade",
    "imported_grade",
    "predicted",
    "second_opinion",
    "suggested",
}
REVIEW_STATES = ("not reviewed", "confirmed", "changed", "graded")
INTERNAL_COLUMNS = {
    *OPINION_COLUMNS,
    *DISC_COLUMNS,
    "is_mirrored",
    "fold",
    "page",
    "vessel_map",
    "model",
}
SEARCHED_COLUMNS = ("name", "patient")


class ColumnFilter(BaseModel):
    """A condition on one column. A field that is None is not applied."""

    column: str
    equals: str | None = None
    contains: str | None = None
    minimum: float | None = None
    maximum: float | None = None


class GalleryQuery(BaseModel):
    """A selection of photographs. Without `sort`, they are in the pseudorandom order of keys."""

    filters: list[ColumnFilter] = Field(default=[], max_length=200)
    search: str = ""
    sort: str | None = None
    descending: bool = False


class Gallery:
    """A catalogue as one table, whose columns hold floats, or text with "" for no value.

    Attributes:
        columns: For each column that can be filtered and sorted: `name`, `label`, `group`,
            `is_numeric` and, for text with few values, `choices`.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        columns = {
            str(name): _normalize_column(values)
            for table in (catalogue.results, catalogue.details)
            for name, values in table.items()
        }
        self._table = pd.DataFrame(columns)
        self._search_text = pd.Series(self._table.index, self._table.index, dtype=str)
        for name in SEARCHED_COLUMNS:
            self._search_text += "\n" + self._table[name]
        self.set_review_grades(pd.Series(dtype=str))
        names = [name for name in COLUMN_LABELS if name in self._table or "review" in name]
        names += [name for name in [*catalogue.details, *catalogue.results] if name not in names]
        descriptions = (self._describe_column(n) for n in names if n not in INTERNAL_COLUMNS)
        self.columns = {item["name"]: item for item in descriptions if item}

    def __len__(self) -> int:
        return len(self._table)

    def __contains__(self, key: str) -> bool:
        return key in self._table.index

    def set_review_grades(self, grades_by_key: pd.Series) -> None:
        """Replace the columns `review` and `review_grade`."""
        sheet_grades = self._table["grade"]
        grades = grades_by_key.reindex(self._table.index).fillna("").astype(str)
        conditions = [grades == "", grades == sheet_grades, sheet_grades != ""]
        state_indices = np.select(conditions, range(3), 3)
        states = pd.array(REVIEW_STATES, dtype=str).take(state_indices)
        self._reviews = pd.DataFrame({"review": states, "review_grade": grades})

    def select_keys(self, query: GalleryQuery) -> list[str]:
        """Return the matching keys in order. Missing values are last, and ties are ordered by key.

        Raises:
            InputError: `query` names a column that is not in `columns`.
        """
        mask = np.ones(len(self), bool)
        if search := query.search.strip():
            mask &= _find_substring(self._search_text, search)
        for condition in query.filters:
            mask &= self._evaluate_filter(condition)
        if query.sort is None:
            return self._table.index[mask].tolist()
        values = self._get_column(query.sort)[mask]
        if choices := self.columns[query.sort].get("choices"):
            values = values.map({choice: index for index, choice in enumerate(choices)})
        elif not self.columns[query.sort]["is_numeric"]:
            values = values.where(values != "")
        return values.sort_values(ascending=not query.descending, kind="stable").index.tolist()

    def get_rows(self, keys: Sequence[str], names: Sequence[str] | None = None) -> list[dict]:
        """Return each photograph's `key`, and its defined values of the columns `names`, or all."""
        tables = [table.loc[list(keys)] for table in (self._table, self._reviews)]
        table = pd.concat(tables, axis=1)
        records = (table if names is None else table.filter(names)).to_dict("records")
        return [
            {name: value for name, value in record.items() if value != "" and pd.notna(value)}
            | {"key": key}
            for key, record in zip(keys, records, strict=True)
        ]

    def _get_column(self, name: str) -> pd.Series:
        if name not in self.columns:
            raise InputError(f"There is no column {name!r}. Reload the page.")
        return (self._reviews if name in self._reviews else self._table)[name]

    def _evaluate_filter(self, condition: ColumnFilter) -> np.ndarray:
        values, mask = self._get_column(condition.column), np.ones(len(self), bool)
        if self.columns[condition.column]["is_numeric"]:
            if condition.minimum is not None:
                mask &= values.to_numpy() >= condition.minimum
            if condition.maximum is not None:
                mask &= values.to_numpy() <= condition.maximum
            return mask
        if condition.equals is not None:
            mask &= (values == condition.equals).to_numpy()
        if condition.contains is not None:
            mask &= _find_substring(values, condition.contains)
        return mask

    def _describe_column(self, name: str) -> dict[str, Any] | None:
        """Return None for a column without any value."""
        classes = self.catalogue.classes
        group = "Model" if name in self.catalogue.results else "Photograph"
        label = COLUMN_LABELS.get(name, name.replace("_", " ").capitalize())
        if feature := STUDY_CATALOGUE.get(name):
            group = "Vessel measures"
            label = f"{feature.label} ({feature.unit})" if feature.unit else feature.label
        elif name.startswith(SHEET_PREFIX):
            label = name.removeprefix(SHEET_PREFIX)
            label += " (sheet)" * (label.casefold() in self._table)
        elif name.startswith("p_") and name[2:] in classes:
            label = f"Probability of {name[2:]}"
        description = {"name": name, "label": label, "group": group, "is_numeric": False}
        if name in self._reviews:
            has_sheet = (self._table["grade"] != "").any()
            states = REVIEW_STATES[:3] if has_sheet else REVIEW_STATES[::3]
            return description | {"choices": list(states if name == "review" else classes)}
        if (values := self._table[name]).dtype == float:
            if not values.count():
                return None
            return description | {"is_numeric": True, "range": [values.min(), values.max()]}
        distinct_values = values[values != ""].unique()
        if len(distinct_values) > MAX_CHOICES or name in SEARCHED_COLUMNS:
            return description if len(distinct_values) else None
        choices = sorted(distinct_values)
        if choices and name in CLASS_COLUMNS:
            choices = list(dict.fromkeys([*classes, *choices]))
        return description | {"choices": choices} if choices else None


def _normalize_column(values: pd.Series) -> pd.Series:
    if pd.api.types.infer_dtype(values) == "boolean":
        return values.map({True: "yes", False: "no"}).astype(str).fillna("")
    if pd.api.types.is_numeric_dtype(values):
        numbers = values.to_numpy(float, na_value=np.nan)
        return pd.Series(np.where(np.isfinite(numbers), numbers, np.nan), values.index)
    return values.astype(str).fillna("")


def _find_substring(values: pd.Series, text: str) -> np.ndarray:
    return values.str.contains(text, case=False, regex=False).to_numpy()
