"""`ropml synthesize`: a semi-synthetic cohort from ungraded photographs."""

import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ropml.commands.cohort_options import OPTIONS
from ropml.commands.outputs.publishing import lock_output_directory, move_file, stage_directory
from ropml.commands.outputs.versioning import check_not_pipeline_path, exclude_from_git
from ropml.commands.paths import NEW_DIRECTORY
from ropml.commands.photos import add_rectangular_field_option
from ropml.errors import InputError

if TYPE_CHECKING:
    from ropml.editing.severities import DecidingSign

OUTPUT_NAMES = ("photos", "synthesis.json", "grades.csv")  # the sheet is published last


@click.command()
@click.option("--images", "images_directory", required=True, **OPTIONS["images"])
@click.option(
    "--out",
    "output_directory",
    required=True,
    type=NEW_DIRECTORY,
    help="The directory that receives photos/, grades.csv and synthesis.json.",
)
@click.option(
    "--sign",
    type=click.Choice(["both", "tortuosity", "dilation"]),
    default="both",
    show_default=True,
    help="The sign that decides the grade. The other varies independently of the grade.",
)
@click.option("--patient-pattern", **OPTIONS["patient_pattern"])
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="The random seed of the factors.",
)
@add_rectangular_field_option
def command(
    images_directory: Path,
    output_directory: Path,
    sign: "DecidingSign",
    patient_pattern: re.Pattern[str] | None,
    seed: int,
    rectangular_field: bool,
) -> None:
    """Make a semi-synthetic cohort from ungraded photographs, for `ropml init`.

    Each photograph's vessels are edited by known factors to normal, pre-plus and plus. Photographs
    of one eye share a patient id; --patient-pattern also links an infant's two eyes. The grades
    describe the edits, and are no substitute for clinical grades.
    """
    if output_directory.resolve().is_relative_to(images_directory):
        raise InputError(
            f"--out {output_directory} is in --images {images_directory}, where edited "
            "photographs would mix with real ones. Choose another --out."
        )
    _check_output_paths(output_directory)
    from ropml.inference.synthesis import UNREADABLE, synthesize_cohort

    with stage_directory(output_directory) as staging_directory:
        grades, excluded = synthesize_cohort(
            images_directory, staging_directory, sign, seed, patient_pattern, rectangular_field
        )
        for source in excluded:
            detail = source.detail and source.problem != UNREADABLE and f" ({source.detail})"
            click.echo(f"Left out, {source.problem}: {source.name}{detail or ''}")
        if grades.empty:
            raise InputError(f"No photograph in --images {images_directory} could be edited.")
        with lock_output_directory(output_directory):
            _check_output_paths(output_directory)
            exclude_from_git(output_directory, OUTPUT_NAMES)
            for name in OUTPUT_NAMES:
                move_file(staging_directory / name, output_directory / name)
    photos_path, sheet_path = (
        shlex.quote(str(output_directory / name)) for name in ("photos", "grades.csv")
    )
    click.echo(
        f"Wrote {len(grades)} semi-synthetic photographs, from {grades['source_id'].nunique()} "
        f"photographs with {grades['patient'].nunique()} patient ids.\n"
        f"Next: ropml init STUDY --images {photos_path} --labels {sheet_path}"
    )
    if errors := [source.detail for source in excluded if source.problem == UNREADABLE]:
        raise InputError("\n".join(errors))


def _check_output_paths(output_directory: Path) -> None:
    """Reject existing outputs, an earlier cohort's too: a study reimports it on every run."""
    for name in OUTPUT_NAMES:
        check_not_pipeline_path(path := output_directory / name)
        if os.path.lexists(path):
            raise InputError(
                f"{path} exists and is not replaced. Move it, or choose another --out."
            )
