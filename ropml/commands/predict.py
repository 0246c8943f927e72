"""`ropml predict`: a finished study's predictions and explanations for new photographs."""

import gc
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ropml.commands.cohort_options import FLAGS, OPTIONS, add_options
from ropml.commands.outputs.accumulating import ResultDirectory, Row
from ropml.commands.outputs.publishing import INDEX_NAME
from ropml.commands.paths import DIRECTORY, FILE, FILE_OR_DIRECTORY
from ropml.commands.photos import (
    add_rectangular_field_option,
    add_results_option,
    echo_rectangular_field_hint,
)
from ropml.commands.staleness import allow_stale_option, check_model_is_current
from ropml.errors import InputError
from ropml.runtime.process import pause_garbage_collection

if TYPE_CHECKING:
    import pandas as pd

    from ropml.cohort.visit_sheet import VisitSheet
    from ropml.inference.cases import CaseResult
    from ropml.inference.predictor import Predictor
    from ropml.views.overview import Overview

FILE_TEMPLATES = {"page": "{}.html", "vessel_map": "vessels/{}.png"}
SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm")
# By field of `VisitSheetOptions`. Most are as on import.
SHEET_OPTIONS = {
    name: OPTIONS[name]
    for name in (
        *("sheet", "encoding", "image_column", "patient_column", "eye_column", "visit_column"),
        *("date_column", "patient_pattern", "fill_down", "similar_ids", "date_order"),
        *("decimal_mark", "keep"),
    )
} | {
    "sheet": OPTIONS["sheet"] | {"help": "Worksheet that holds the visits."},
    "keep": OPTIONS["keep"] | {"help": "Column to copy into predictions.csv; repeatable."},
    "age_column": {"metavar": "NAME", "help": "Column of postmenstrual ages."},
}
SHEET_FLAGS = FLAGS | {"age_column": "--age-column"}


@click.command()
@click.argument(
    "photos",
    metavar="PHOTO...",
    nargs=-1,
    required=True,
    type=FILE_OR_DIRECTORY,
)
@click.option("--study", default=".", type=DIRECTORY, help="The study directory.  [default: .]")
@add_results_option
@click.option(
    "--visits",
    type=FILE,
    help="A sheet of each photograph's patient, eye and visit: CSV, TSV or Excel. Each eye is then "
    "graded at each visit, and followed over time.",
)
@click.option(
    "--masks",
    type=DIRECTORY,
    help="A directory of vessel masks, if the study was trained on masks.",
)
@click.option(
    "--patient",
    help="The patient's id in your grading sheet, if the study includes this patient. Their "
    "photographs are then excluded from the similar cases and opponents.",
)
@click.option(
    "--no-edits",
    is_flag=True,
    help="Omit the vessel edits that explain each grade, which take most of the time.",
)
@click.option(
    "--allow-out-of-distribution",
    is_flag=True,
    help="Also grade photographs that are unlike the training set. Their rows get a `warning`.",
)
@add_rectangular_field_option
@allow_stale_option
@add_options(SHEET_OPTIONS, SHEET_FLAGS)
@pause_garbage_collection()
def command(
    photos: tuple[Path, ...],
    study: Path,
    output_directory: Path,
    visits: Path | None,
    masks: Path | None,
    patient: str | None,
    no_edits: bool,
    allow_out_of_distribution: bool,
    rectangular_field: bool,
    allow_stale: bool,
    **sheet_options: Any,
) -> None:
    """Classify photographs, or directories of them, and explain each result.

    Prints each grade as soon as it is known. Writes index.html, predictions.csv, and a page and a
    vessel map for each photograph. An ungradable or out-of-distribution photograph gets a reason in
    the `problem` column and no class.
    """
    from ropml.api.grading import PhotoGrader
    from ropml.api.prediction_table import LEADING_COLUMNS, TABLE_NAME
    from ropml.api.pseudonyms import find_photo_pseudonyms, find_pseudonym
    from ropml.api.visits import join_visits, list_sheet_columns
    from ropml.checks.cautions import SYNTHETIC_NOTICES
    from ropml.cohort.image_paths import list_image_paths
    from ropml.inference.distribution import NO_CHECK_NOTICE, OUT_OF_DISTRIBUTION

    specified_options = {
        name: value for name, value in sheet_options.items() if value not in (None, False, ())
    }
    if specified_options and not visits:
        raise click.UsageError(f"{SHEET_FLAGS[next(iter(specified_options))]} needs --visits FILE.")
    input_paths = [path for path in photos if path.resolve() != visits]
    if all(path.suffix.lower() in SHEET_SUFFIXES for path in input_paths):
        raise click.UsageError("PHOTO must name photographs. Give a sheet with --visits.")
    check_model_is_current(study, allow_stale)
    photo_paths = list_image_paths(input_paths)
    sheet = (
        _read_visits(visits, photo_paths, output_directory, specified_options) if visits else None
    )
    if sheet:
        photo_paths = sheet.sort_photos(photo_paths)
    results = ResultDirectory(
        output_directory,
        TABLE_NAME,
        LEADING_COLUMNS,
        FILE_TEMPLATES,
        reserved_files=[INDEX_NAME],
        annotation_columns=list_sheet_columns(sheet) if sheet else (),
    )
    if masks and (output_directory / "vessels").resolve().is_relative_to(masks.resolve()):
        raise InputError(
            f"--out {output_directory} would put vessel maps inside --masks {masks}. "
            "Choose another --out."
        )
    results.check_conflicts(photo_paths)
    pseudonym = patient and find_pseudonym(study, patient)
    pseudonyms = find_photo_pseudonyms(study, sheet) if sheet else {}
    # A stale study's concept vectors may be another classifier's, which loading them reports.
    is_lazy = len(photo_paths) == 1 and not allow_stale
    grader = PhotoGrader(study.resolve(), masks and masks.resolve(), rectangular_field, is_lazy)
    predictor, card = grader.predictor, grader.predictor.card
    if not is_lazy:
        import_module("ropml.views.case_page")  # concurrent first imports can deadlock
        gc.enable()

    def predict_photo(path: Path, output_paths: Mapping[str, Path]) -> Row:
        graded = grader.grade_photo(
            path,
            pseudonym or pseudonyms.get(str(path)),
            allow_out_of_distribution,
            on_grade=lambda result: _echo_grade(path, result.to_row()),
        )
        if not graded.result:
            _echo_grade(path, graded.row)
            return graded.row | {"error": graded.row["detail"]}
        _write_case_files(predictor, graded.result, path.name, output_paths, not no_edits)
        return graded.row

    def make_table(rows: list[Row]) -> "pd.DataFrame":
        table = grader.build_table(rows)
        return join_visits(table, sheet) if sheet else table

    rows, errors = results.add_results(photo_paths, predict_photo, make_table, "Predicting")
    from ropml.commands.outputs.overview import publish_overview  # after the grades

    page_path, overview = publish_overview(
        output_directory, card, grader.model_id, sheet.unmatched_rows if sheet else []
    )
    if any(row["problem"] == OUT_OF_DISTRIBUTION for row in rows):
        click.echo(
            "A photograph that is out of distribution is unlike the training set, as with another "
            "camera, lens or age group. --allow-out-of-distribution grades it regardless."
        )
    echo_rectangular_field_hint(rows)
    _echo_visits(overview)
    if predictor.distribution_check is None:
        click.echo(NO_CHECK_NOTICE)
    if card.synthetic:
        click.echo(SYNTHETIC_NOTICES[card.trained_on])
    click.echo(f"Table and pages: {output_directory.resolve()}")
    click.echo(f"Overview: {page_path.resolve()}")
    if errors:
        raise InputError("\n".join(errors))


def _echo_grade(path: Path, row: Row) -> None:
    from tqdm import tqdm

    from ropml.classifier.decision_rules import UNCERTAIN_OUTCOME
    from ropml.inference.distribution import OUT_OF_DISTRIBUTION

    is_overridden = row.get("out_of_distribution") and not row["problem"]
    suffix = f" ({OUT_OF_DISTRIBUTION}: graded by override)" if is_overridden else ""
    if row.get("outcome") == UNCERTAIN_OUTCOME:
        suffix = f" ({UNCERTAIN_OUTCOME}){suffix}"
    # If stdout is a pipe that closes early, as with `head`, the files must still be written.
    with suppress(BrokenPipeError), tqdm.external_write_mode():
        click.echo(f"{path}: {row['problem'] or row['predicted']}{suffix}")


def _write_case_files(
    predictor: "Predictor",
    result: "CaseResult",
    title: str,
    output_paths: Mapping[str, Path],
    with_edits: bool,
) -> None:
    from ropml.images import write_png
    from ropml.inference.case_explanation import explain_case
    from ropml.views.case_page import CaseView, write_case_page

    view = CaseView(result, title, explanation=explain_case(predictor, result, with_edits))
    write_case_page(output_paths["page"], view, predictor.card, predictor.concept_metadata)
    if (vessel_map := result.compute_photo_vessel_map()) is not None:
        write_png(output_paths["vessel_map"], vessel_map)


def _read_visits(
    sheet_path: Path, photo_paths: list[Path], output_directory: Path, options: dict[str, Any]
) -> "VisitSheet":
    from ropml.api.prediction_table import is_prediction_directory, read_predictions
    from ropml.cohort.visit_sheet import read_visit_sheet

    if not is_prediction_directory(output_directory):
        return read_visit_sheet(sheet_path, photo_paths, **options)
    earlier = read_predictions(output_directory).query("sheet != ''")
    existing_paths = list(map(Path, earlier["path"]))
    return read_visit_sheet(sheet_path, photo_paths, earlier["patient"], existing_paths, **options)


def _echo_visits(overview: "Overview") -> None:
    """Print the rises at each eye's latest graded visit, and what is in no visit."""
    from ropml.views.overview import format_visit_label

    visits = overview.eye_visits
    latest_visits = visits[visits["predicted"] != ""].drop_duplicates(
        ["patient", "eye"], keep="last"
    )
    for visit in latest_visits.to_dict("records"):
        if visit.get("is_rise"):
            click.echo(
                f"Patient {visit['patient']}, {visit['eye']} eye, {format_visit_label(visit)}: "
                f"severity rose beyond the noise, to {visit['severity']:.1f}."
            )
    if len(unassigned := overview.unassigned):
        first = unassigned.iloc[0]
        click.echo(
            f"{len(unassigned)} photograph(s) are in no visit, such as {first['image']}: "
            f"{first['sheet_problem']}."
        )
    if rows := overview.unmatched_rows:
        click.echo(f"{len(rows)} row(s) of the sheet match no photograph, such as {rows[0]}.")
