"""`ropml compare`: the paired comparison of several models on one test set."""

from pathlib import Path
from string import ascii_uppercase
from typing import Any

import click

from ropml.commands.cohort_options import OPTIONS, add_options
from ropml.commands.outputs.publishing import publish_report
from ropml.commands.paths import DIRECTORY, NEW_DIRECTORY
from ropml.commands.staleness import allow_stale_option

PAGE_SIGNATURE = rb"<!doctype html>.*<title>Model comparison.*ropml \S+ is research software"
# The options of a grading sheet that also apply to a file of scores.
SHEET_FIELDS = (
    "image_column",
    "patient_column",
    "label_column",
    "grades",
    "classes",
    "each_image_is_a_patient",
    "patient_pattern",
    "fill_down",
    "similar_ids",
    "sheet",
    "encoding",
    "decimal_mark",
)
HELP_OVERRIDES: dict[str, dict[str, Any]] = {
    "image_column": {"help": "Column of file names or image ids."},
    "label_column": {"help": 'Column of grades; "" takes them from a study.'},
    "sheet": {"help": "Worksheet that holds the scores."},
}


@click.command("compare")
@click.argument("arguments", metavar="A B [...]", nargs=-1)
@click.option(
    "--out", "output_directory", required=True, type=NEW_DIRECTORY, help="The output directory."
)
@click.option(
    "--study",
    type=DIRECTORY,
    help="The study that holds the experiments and runs.  [default: the current one]",
)
@click.option(
    "--shared-images",
    is_flag=True,
    help="If the test sets differ, compare on the photographs that are in all of them.",
)
@allow_stale_option
@click.option("--score-column", metavar="NAME", help="Column of one score, rising with severity.")
@add_options({name: OPTIONS[name] | HELP_OVERRIDES.get(name, {}) for name in SHEET_FIELDS})
def command(
    arguments: tuple[str, ...],
    output_directory: Path,
    study: Path | None,
    shared_images: bool,
    allow_stale: bool,
    score_column: str | None,
    **sheet_fields: Any,
) -> None:
    """Compare each model with the first, on the same photographs.

    A model is a study directory, a DVC experiment or git revision, an MLflow run id, or a CSV or
    Excel file of scores with a row per photograph. The options from --score-column on apply to
    those files.
    """
    if not 2 <= len(arguments) <= len(ascii_uppercase):
        raise click.UsageError(
            f"Expected 2 to {len(ascii_uppercase)} models, received {len(arguments)}."
        )
    from ropml.commands.comparison_sources import load_models
    from ropml.comparison.differences import compare_metrics
    from ropml.comparison.pairing import pair_predictions
    from ropml.views.model_comparison import format_comparison_summary, write_comparison_report

    repository = study or _find_enclosing_repository()
    with publish_report(output_directory, PAGE_SIGNATURE) as staging_directory:
        results = load_models(arguments, repository, sheet_fields, score_column, allow_stale)
        models = dict(zip(ascii_uppercase, results, strict=False))
        # Not `repository`: another cohort's file names, such as 1.jpg, may occur in it too.
        study_directories = list(filter(None, [study, *(item.study_directory for item in results)]))
        paired = pair_predictions(models, study_directories, shared_images)
        differences = compare_metrics(paired.predictions, paired.test_set)
        write_comparison_report(models, paired, differences, study_directories, staging_directory)
    click.echo(format_comparison_summary(models, paired, differences))
    click.echo(f"Report: {(output_directory / 'index.html').resolve()}")


def _find_enclosing_repository() -> Path:
    """Return the DVC repository that contains the working directory, or else that directory."""
    directory = Path.cwd()
    return next(
        (path for path in (directory, *directory.parents) if (path / ".dvc").is_dir()), directory
    )
