"""Data checks on the split cohort, which run before training."""

from collections.abc import Sequence

import great_expectations.expectations as gxe
import pandas as pd

from ropml.checks.suite import DataCheck, run_checks
from ropml.cohort.splits import MIN_NESTED_FOLDS

REQUIRED_COLUMNS = ("id", "patient", "label", "split", "fold")


def check_cohort(
    table: pd.DataFrame, classes: Sequence[str], has_test_set: bool = True
) -> pd.DataFrame:
    """Check the `table` that `split_cohort` returns, and return the results of `run_checks`.

    `has_test_set` is false under cross-validation.
    """
    if not set(REQUIRED_COLUMNS) <= set(table):
        expectations = [gxe.ExpectColumnToExist(column=name) for name in REQUIRED_COLUMNS]
        return run_checks(
            table,
            [DataCheck("The cohort has its columns", expectation) for expectation in expectations],
        )

    # Expectations are row-wise, so each row gets its patient's and its fold's aggregates.
    table = table[list(REQUIRED_COLUMNS)].replace("", None)
    by_patient = table.groupby("patient", dropna=False)
    valid_labels = table.label.where(table.label.isin(classes))
    table = table.assign(
        splits_of_patient=by_patient.split.transform("nunique"),
        folds_of_patient=by_patient.fold.transform("nunique"),
        classes_in_fold=valid_labels.groupby(table.fold, dropna=False).transform("nunique"),
        fold_fits_split=(table.fold == -1) == (table.split == "test"),
    )

    def create_set_check(name: str, column: str, values: Sequence[object]) -> DataCheck:
        return DataCheck(
            name, gxe.ExpectColumnValuesToBeInSet(column=column, value_set=list(values))
        )

    split_names, split_check_name, class_check_name = (
        (
            ["train", "test"],
            "There is a training set and a test set, and no other",
            "The test set and each fold hold every class",
        )
        if has_test_set
        else (["train"], "Every photograph is cross-validated", "Each fold holds every class")
    )
    checks = [
        DataCheck("The cohort has photographs", gxe.ExpectTableRowCountToBeBetween(min_value=1)),
        *(
            DataCheck("No value is missing", gxe.ExpectColumnValuesToNotBeNull(column=name))
            for name in REQUIRED_COLUMNS
        ),
        DataCheck("Each photograph counts once", gxe.ExpectColumnValuesToBeUnique(column="id")),
        create_set_check("Each label is one of the classes", "label", classes),
        DataCheck(
            split_check_name,
            gxe.ExpectColumnDistinctValuesToEqualSet(column="split", value_set=split_names),
        ),
        create_set_check("No patient is in both training and test", "splits_of_patient", [1]),
        create_set_check("No patient is in two folds", "folds_of_patient", [1]),
        create_set_check("Only training photographs are in folds", "fold_fits_split", [True]),
        create_set_check(class_check_name, "classes_in_fold", [len(classes)]),
    ]
    if not has_test_set:
        expectation = gxe.ExpectColumnUniqueValueCountToBeBetween(
            column="fold", min_value=MIN_NESTED_FOLDS
        )
        checks.append(DataCheck("There are enough folds to nest the tuning", expectation))
    return run_checks(table, checks)
