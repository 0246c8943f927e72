"""`ropml farfum`: from a downloaded FARFUM-RoP to a table beside the published figures."""

from contextlib import chdir
from pathlib import Path

import click

from ropml.commands import run
from ropml.commands.outputs.publishing import publish_report
from ropml.commands.paths import DIRECTORY, NEW_DIRECTORY
from ropml.errors import InputError
from ropml.study import paths

LAYOUT = "farfum-rop"
PAGE_SIGNATURE = rb"<!doctype html>.*<title>FARFUM-RoP.*ropml \S+ is research software"


@click.command("farfum")
@click.argument("download_directory", metavar="DOWNLOAD", type=DIRECTORY)
@click.option(
    "--out",
    "study",
    required=True,
    type=NEW_DIRECTORY,
    help="The study to create, or an earlier study of DOWNLOAD to resume with its own settings.",
)
@click.pass_context
def command(ctx: click.Context, download_directory: Path, study: Path) -> None:
    """Cross-validate a study of FARFUM-RoP, and tabulate it beside the published figures.

    DOWNLOAD holds the unpacked patient directories and Dataset_Labels.xlsx. A new study has the
    standard profile.
    """
    from ropml.cohort import CohortSource, read_imported
    from ropml.commands.studies import create_study
    from ropml.comparison.farfum import compare_with_published
    from ropml.study.protocol import read_predictions
    from ropml.views.farfum import format_farfum_summary, write_farfum_report

    study = study.resolve()
    if not (study / paths.PARAMS).exists():
        source = CohortSource(images=download_directory, layout="farfum-rop")
        create_study(study, source, "auto", "standard")
    _check_study(study, download_directory)
    with chdir(study):
        ctx.invoke(run.command)
    predictions, cohort = read_predictions(study), read_imported(study / paths.SOURCE)
    table = compare_with_published(predictions)
    output_directory = study / paths.EXTERNAL_VALIDATION / LAYOUT
    with publish_report(output_directory, PAGE_SIGNATURE) as staging_directory:
        write_farfum_report(table, predictions, cohort, staging_directory)
    click.echo(f"\n{format_farfum_summary(table, predictions, cohort)}")
    click.echo(f"Table: {output_directory / 'index.html'}")


def _check_study(study: Path, download_directory: Path) -> None:
    """Raise `InputError` unless `study` cross-validates the download's own three classes."""
    from ropml.cohort import read_imported
    from ropml.commands.source_record import load_source
    from ropml.comparison.farfum import CLASSES
    from ropml.study.evaluation import read_evaluate_settings

    source = load_source(study)
    if not source or (source.images, source.layout) != (download_directory, LAYOUT):
        raise InputError(
            f"{study} is not a study of {download_directory} with --layout {LAYOUT}. "
            "Choose another --out."
        )
    if (classes := read_imported(study / paths.SOURCE).classes) != CLASSES:
        raise InputError(
            f"{study} has the classes {', '.join(classes)}, but the published figures are for "
            f"{', '.join(CLASSES)}. Choose another --out."
        )
    if (protocol := read_evaluate_settings(study).protocol) != "cross_validation":
        raise InputError(
            f"{study / paths.PARAMS}: evaluate.protocol must be cross_validation, received "
            f"{protocol}. A test set of FARFUM-RoP would hold about three infants with plus."
        )
