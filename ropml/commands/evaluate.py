"""`ropml evaluate`: external validation of a finished study."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ropml.commands.cohort_options import add_source_options
from ropml.commands.outputs.publishing import publish_report
from ropml.commands.paths import DIRECTORY, NEW_DIRECTORY
from ropml.commands.photos import add_rectangular_field_option
from ropml.commands.staleness import allow_stale_option, check_model_is_current

if TYPE_CHECKING:
    from ropml.cohort import CohortSource

# Pages written by version 0.1.0 have the second title.
PAGE_SIGNATURE = (
    rb"<!doctype html>.*<title>(External validation|Evaluation ).*ropml \S+ is research software"
)


@click.command()
@click.option("--study", default=".", type=DIRECTORY, help="The study directory.  [default: .]")
@add_source_options
@click.option(
    "--out",
    "output_directory",
    type=NEW_DIRECTORY,
    help="The output directory.  [default: a new one under outside/ in the study]",
)
@add_rectangular_field_option
@allow_stale_option
def command(
    study: Path,
    source: "CohortSource | None",
    output_directory: Path | None,
    rectangular_field: bool,
    allow_stale: bool,
) -> None:
    """Validate a study's classifier on an external cohort.

    To prevent data leakage, the cohort must contain no training image. Each column named with
    --keep is also evaluated by subgroup. Gestational age and birth weight also give a baseline,
    if the study kept them too.
    """
    if source is None:
        raise click.UsageError("--images is required: the directory of photographs.")
    from ropml.inference.external_validation import evaluate_external_cohort
    from ropml.runtime.fingerprints import compute_fingerprint
    from ropml.study import paths
    from ropml.views.external_validation import format_validation_summary, write_validation_report

    check_model_is_current(study, allow_stale)
    output_directory = output_directory or study / paths.EXTERNAL_VALIDATION / compute_fingerprint(
        source
    )
    with publish_report(output_directory, PAGE_SIGNATURE) as staging_directory:
        validation = evaluate_external_cohort(study, source, rectangular_field)
        write_validation_report(validation, staging_directory)
    click.echo(format_validation_summary(validation))
    click.echo(f"Report: {(output_directory / 'index.html').resolve()}")
