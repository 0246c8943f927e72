"""Data checks on the table of vessel features, which run before training."""

from collections.abc import Iterable, Iterator, Sequence

import great_expectations.expectations as gxe
import numpy as np
import pandas as pd
from great_expectations.expectations.row_conditions import Column

from ropml.checks.suite import DataCheck, run_checks
from ropml.measures.catalogue import CATALOGUE, FAMILIES, MAJOR_CATALOGUE, STUDY_CATALOGUE

# A group has drifted if its mean differs from the other groups' by more than both limits.
MAX_DRIFT_DEVIATIONS = 0.5  # pooled standard deviations
MAX_DRIFT_STANDARD_ERRORS = 3.0  # standard errors


def check_features(
    table: pd.DataFrame,
    expected_ids: Iterable[str],
    concepts: Sequence[str],
    drift_by: Sequence[str] = (),
) -> pd.DataFrame:
    """Check the features' completeness, ranges, consistency and drift.

    Args:
        table: A row per image, with `id`, `has_disc`, the features and the `drift_by` columns.
        expected_ids: The images that must have exactly one row.
        concepts: The features that must vary, and that are checked for drift.
        drift_by: Columns across whose groups the concepts' means are compared.

    Returns:
        The results of `run_checks`. Drift and undefined major-vessel concepts are warnings.
    """
    required_columns = ["id", "has_disc", *STUDY_CATALOGUE, *drift_by]
    column_check = DataCheck(
        "every column is present",
        gxe.ExpectTableColumnsToMatchSet(column_set=required_columns, exact_match=False),
        "missing: " + ", ".join(name for name in required_columns if name not in table),
    )
    if not set(required_columns) <= set(table):
        return run_checks(table, [column_check])
    # Text in a feature's column counts as a missing value. Groups get integer codes
    # because Great Expectations interpolates a row condition's value into a pandas query.
    numeric_features = (
        table[list(STUDY_CATALOGUE)].apply(pd.to_numeric, errors="coerce").astype(float)
    )
    numeric_table = table.assign(**numeric_features, has_disc=table["has_disc"].astype(int)).copy()
    drift_checks: list[DataCheck] = []
    for index, group_column in enumerate(drift_by):
        numeric_table[f"_group{index}"], names = pd.factorize(table[group_column], sort=True)
        drift_checks += _generate_drift_checks(
            numeric_table, concepts, f"_group{index}", group_column, list(names)
        )
    checks = [
        column_check,
        *_create_row_checks(table, sorted(set(expected_ids))),
        *_generate_value_checks(),
        *_generate_order_checks(),
        *_generate_availability_checks(numeric_table, concepts),
        *_generate_variation_checks(numeric_table, concepts),
        *drift_checks,
    ]
    return run_checks(numeric_table, checks)


def _create_row_checks(table: pd.DataFrame, expected_ids: list[str]) -> list[DataCheck]:
    return [
        DataCheck("some image was measured", gxe.ExpectTableRowCountToBeBetween(min_value=1)),
        DataCheck("every row has an id", gxe.ExpectColumnValuesToNotBeNull(column="id")),
        DataCheck("no image has two rows", gxe.ExpectColumnValuesToBeUnique(column="id")),
        DataCheck(
            "every row is a usable image",
            gxe.ExpectColumnValuesToBeInSet(column="id", value_set=expected_ids),
        ),
        DataCheck(
            "every usable image has a row",
            gxe.ExpectColumnDistinctValuesToContainSet(column="id", value_set=expected_ids),
            image_ids=sorted(set(expected_ids) - set(table["id"])),
        ),
    ]


def _generate_value_checks() -> Iterator[DataCheck]:
    """Yield both a null check, which passes infinity, and a range check, which passes NaN."""
    for name, feature in STUDY_CATALOGUE.items():
        row_condition = None
        if feature.needs_disc:
            row_condition = Column("has_disc") == 1
            subject = feature.family if name in CATALOGUE else "a quadrant's or DD measure"
            yield DataCheck(
                f"{subject} is missing without a disc",
                gxe.ExpectColumnValuesToBeNull(column=name, row_condition=Column("has_disc") == 0),
            )
        if name in CATALOGUE:  # a major measure is undefined where there is too little vessel
            yield DataCheck(
                "no value is missing",
                gxe.ExpectColumnValuesToNotBeNull(column=name, row_condition=row_condition),
            )
        yield DataCheck(
            "values are finite and in range",
            gxe.ExpectColumnValuesToBeBetween(
                column=name, min_value=feature.low, max_value=feature.high
            ),
            f"{name} must be from {feature.low:g} to {feature.high:g} {feature.unit}".strip(),
        )


def _generate_order_checks() -> Iterator[DataCheck]:
    ordered_pairs = {
        "min ≤ median ≤ max": [("min", "median"), ("median", "max")],
        "min ≤ mean ≤ max": [("min", "mean"), ("mean", "max")],
        "mixture components are ordered by mean": [("gmm_mean1", "gmm_mean2")],
    }
    for check_name, pairs in ordered_pairs.items():
        for family in FAMILIES:
            for lesser, greater in pairs:
                yield DataCheck(
                    check_name,
                    gxe.ExpectColumnPairValuesAToBeGreaterThanB(
                        column_A=f"{family}_{greater}",
                        column_B=f"{family}_{lesser}",
                        or_equal=True,
                        ignore_row_if="either_value_is_missing",
                    ),
                )


def _generate_availability_checks(
    table: pd.DataFrame, concepts: Sequence[str]
) -> Iterator[DataCheck]:
    for name in concepts:
        if name in MAJOR_CATALOGUE:
            yield DataCheck(
                "major-vessel concepts are defined",
                gxe.ExpectColumnValuesToNotBeNull(column=name),
                f"{name} is undefined in {table[name].isna().sum()} of {len(table)} images",
                level="warning",
            )


def _generate_variation_checks(table: pd.DataFrame, concepts: Sequence[str]) -> Iterator[DataCheck]:
    for name in concepts:
        yield DataCheck(
            "no concept is constant",
            gxe.ExpectColumnUniqueValueCountToBeBetween(column=name, min_value=2),
            f"{name} takes {table[name].nunique()} value(s) over {len(table)} images",
        )


def _generate_drift_checks(
    table: pd.DataFrame,
    concepts: Sequence[str],
    code_column: str,
    group_column: str,
    groups: list[object],
) -> Iterator[DataCheck]:
    for name in concepts:
        finite = table[np.isfinite(table[name]) & (table[code_column] >= 0)]
        for code, group in enumerate(groups[: 1 if len(groups) == 2 else None]):
            group_values, other_values = (
                finite.loc[(finite[code_column] == code) == is_member, name] for is_member in (1, 0)
            )
            if min(len(group_values), len(other_values)) < 2:
                continue
            deviation = np.sqrt(
                np.average(
                    [group_values.var(), other_values.var()],
                    weights=[len(group_values), len(other_values)],
                )
            )
            error_factor = np.sqrt(1 / len(group_values) + 1 / len(other_values))
            tolerance = deviation * max(
                MAX_DRIFT_DEVIATIONS, MAX_DRIFT_STANDARD_ERRORS * error_factor
            )
            yield DataCheck(
                f"concepts don't drift by {group_column}",
                gxe.ExpectColumnMeanToBeBetween(
                    column=name,
                    min_value=other_values.mean() - tolerance,
                    max_value=other_values.mean() + tolerance,
                    row_condition=Column(code_column) == code,
                ),
                f"{name} averages {group_values.mean():.4g} where {group_column} is {group} "
                f"and {other_values.mean():.4g} elsewhere",
                level="warning",
            )
