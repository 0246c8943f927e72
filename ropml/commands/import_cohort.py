"""`ropml import`: update a study's copy of its cohort."""

from pathlib import Path
from typing import Any

import click

from ropml.commands.cohort_options import add_source_field_options
from ropml.errors import InputError
from ropml.study.paths import SOURCE


@click.command("import")
@click.option(
    "--reviews/--no-reviews",
    default=None,
    help="Take in the grades from `ropml review`, or restore the sheet's. Without either, grades "
    "that were taken in earlier remain.",
)
@add_source_field_options
def command(source_fields: dict[str, Any], reviews: bool | None) -> None:
    """Import new photographs and grades.

    With --images, the options replace all earlier ones. Without it, they amend them.
    """
    from ropml.cohort import CohortSource
    from ropml.cohort.decisions import DATABASE_PATH
    from ropml.commands.dvc_repository import add_to_dvc, lock_study
    from ropml.commands.source_record import load_source
    from ropml.commands.studies import find_study, import_source, is_synthetic

    study = find_study(Path())
    if is_synthetic(study):
        raise InputError(
            "This study's cohort is synthetic. Create a study of your data with `ropml init`."
        )
    if reviews and not (study / DATABASE_PATH).exists():
        raise InputError(f"--reviews needs {study / DATABASE_PATH}, which `ropml review` writes.")
    with lock_study(study):
        previous_source = None if "images" in source_fields else load_source(study)
        fields = dict(previous_source or {}) | source_fields
        if "images" not in fields and (source_fields or reviews is None):
            raise InputError(
                "This copy of the study has no record of its source files. Pass --images."
            )
        # Reviews apply to the imported copy, so they need no access to the source files.
        source_paths = [fields[name] for name in ("images", "labels", "masks") if fields.get(name)]
        is_accessible = bool(source_paths) and all(path.exists() for path in source_paths)
        reads_source = bool(source_fields) or reviews is None or is_accessible
        if reviews is not None and (study / SOURCE).exists():
            _update_regrades(study, reviews)
        if reads_source:
            import_source(study, CohortSource(**fields))
        else:
            add_to_dvc(study, SOURCE)
        _echo_review_summary(study)


def _update_regrades(study: Path, reviews: bool) -> None:
    from ropml.cohort import read_imported
    from ropml.cohort.decisions import DecisionStore
    from ropml.cohort.regrades import import_decisions, remove_regrades

    cohort = read_imported(study / SOURCE)
    if reviews:
        import_decisions(cohort, DecisionStore(study).read_decisions())
    else:
        remove_regrades(cohort)


def _echo_review_summary(study: Path) -> None:
    from ropml.cohort import read_imported
    from ropml.cohort.decisions import DATABASE_PATH, DecisionStore, select_current_decisions
    from ropml.cohort.regrades import list_changed_labels, restore_sheet_labels

    cohort = read_imported(study / SOURCE)
    if len(regrades := list_changed_labels(cohort)):
        click.echo(
            f"Labels changed by review: {len(regrades)}, of which {regrades['saw_model'].sum()} "
            "after seeing the model. ropml never edits the sheet."
        )
    if not (study / DATABASE_PATH).exists():
        return
    decisions = DecisionStore(study).read_decisions()
    labels = cohort.grades[["id"]].assign(
        study_label=cohort.grades["label"], sheet_label=restore_sheet_labels(cohort)["label"]
    )
    unused = select_current_decisions(decisions).merge(labels, on="id")
    unused = unused[unused["label"] != unused["study_label"]]
    is_outdated = (unused["original_label"] != unused["sheet_label"]) | ~unused["label"].isin(
        cohort.classes
    )
    latest_by_reviewer = decisions[decisions["undone_at"].isna()].drop_duplicates(
        ["id", "reviewer"], keep="last"
    )
    counts = {
        "Decisions not taken in (`ropml import --reviews` does so)": (~is_outdated).sum(),
        "Decisions ignored, because the sheet's grade or classes changed later": is_outdated.sum(),
        "Photographs on which reviewers disagree (the latest decision counts)": (
            latest_by_reviewer.groupby("id")["label"].nunique().gt(1).sum()
        ),
    }
    for description, count in counts.items():
        if count:
            click.echo(f"{description}: {count}")
