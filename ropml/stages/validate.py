"""Validate the cohort and its features, and write the table of usable images only if they pass."""

import pandas as pd
from pydantic import Field

from ropml.cohort import is_cross_validated, read_imported
from ropml.errors import CheckFailed
from ropml.files import write_csv
from ropml.measures import DEFAULT_CONCEPTS, STUDY_CATALOGUE
from ropml.settings import Settings
from ropml.study import paths
from ropml.study.concepts import ConceptSettings
from ropml.study.settings import read_params, read_section
from ropml.study.subgroups import assign_groups, resolve_group_columns
from ropml.study.tables import write_tables
from ropml.tracking.provenance import EXPERIMENT, get_provenance_tags
from ropml.tracking.study_runs import log_run


class ValidateSettings(Settings):
    drift_by: tuple[str, ...] | None = Field(
        None,
        description="Columns to check for drift, besides the split; `null` is any camera column.",
    )


def run() -> None:
    from ropml.checks.cohort import check_cohort
    from ropml.checks.features import check_features
    from ropml.checks.suite import raise_if_failed

    cohort = pd.read_parquet(paths.COHORT)
    segmentation, features = pd.read_parquet(paths.SEGMENTATION), pd.read_parquet(paths.FEATURES)
    problems = pd.concat([segmentation, features])[["id", "problem"]].query("problem != ''")
    usable = cohort[~cohort["id"].isin(problems["id"])].merge(
        segmentation[["id"]].assign(has_disc=segmentation["disc_x"].notna()), how="left", on="id"
    )
    concept_names = read_section("concepts", ConceptSettings).get_explicit_names(cohort.columns)
    concepts = (
        [name for name in concept_names if name in STUDY_CATALOGUE]
        if concept_names
        else DEFAULT_CONCEPTS
    )
    drift_setting = read_section("validate", ValidateSettings).drift_by
    groups = assign_groups(
        usable, resolve_group_columns(cohort, drift_setting, "validate.drift_by")
    )
    has_test_set = not is_cross_validated(cohort)
    drift_by = list(dict.fromkeys(["split" if has_test_set else "fold", *groups]))
    table = features.query("problem == ''").merge(
        usable.assign(**groups)[["id", "has_disc", *drift_by]], how="left", on="id"
    )
    checks = pd.concat(
        [
            check_cohort(
                usable.astype({"label": str}), list(cohort["label"].cat.categories), has_test_set
            ),
            check_features(table, usable["id"], concepts, drift_by),
        ]
    )
    ungradable = cohort[["id", "label", "split"]].merge(problems)
    write_tables(paths.CHECKS, checks=checks, ungradable=ungradable)
    try:
        raise_if_failed(checks)
    except CheckFailed as error:
        _log_failure(checks)
        counts = ungradable["problem"].value_counts().items()
        reasons = "".join(
            f"\nExcluded before validation, {problem}: {count}" for problem, count in counts
        )
        raise CheckFailed(f"{error}{reasons}\nAll failures: {paths.CHECKS}/failed.csv") from None
    usable.to_parquet(paths.USABLE, index=False)


def _log_failure(checks: pd.DataFrame) -> None:
    """Log a failed MLflow run, because the `track` stage does not run after a failure."""
    failures = checks[~checks["passed"]]
    write_csv(failures, paths.CHECKS / "failed.csv")
    log_run(
        EXPERIMENT,
        read_params(),
        {"checks/failed": len(failures)},
        paths.CHECKS / "failed.csv",
        get_provenance_tags(read_imported(paths.SOURCE).origin),
        failed=True,
    )
