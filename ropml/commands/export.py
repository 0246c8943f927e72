"""`ropml export`: a finished study's model as ONNX files that run without ropml."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path

import click

from ropml.commands.outputs.publishing import move_file, stage_directory
from ropml.commands.outputs.versioning import check_not_pipeline_path
from ropml.commands.paths import DIRECTORY, NEW_DIRECTORY
from ropml.commands.staleness import allow_stale_option, check_model_is_current
from ropml.errors import InputError


@click.command()
@click.option("--study", default=".", type=DIRECTORY, help="The study directory.  [default: .]")
@click.option(
    "--out",
    "output_directory",
    required=True,
    type=NEW_DIRECTORY,
    help="The output directory. An earlier export in it is moved to a subdirectory.",
)
@allow_stale_option
def command(study: Path, output_directory: Path, allow_stale: bool) -> None:
    """Write the model as ONNX files, with its model card and without patient data.

    Each file is compared with ropml's own results before anything is written to --out.
    """
    from ropml.api.study import load_study
    from ropml.export.description import CARD_NAME
    from ropml.export.writing import write_export
    from ropml.onnx_conversion import ConversionError

    loaded_study = load_study(study)
    check_model_is_current(study, allow_stale)
    check_not_pipeline_path(output_directory)
    _list_earlier_files(output_directory)  # reports a conflict before the slow work
    with stage_directory(output_directory) as staging_directory:
        try:
            manifest = write_export(loaded_study, staging_directory)
        except ConversionError as error:
            raise InputError(f"The model in {study} cannot be exported. {error}") from error
        _archive_export(output_directory)
        for path in staging_directory.iterdir():
            move_file(path, output_directory / path.name)
    for name, entry in manifest["graphs"].items():
        checks = (f"{key.replace('_', ' ')} {x:.3g}" for key, x in entry["verification"].items())
        click.echo(f"{name}, compared with ropml: {', '.join(checks)}")
    click.echo("\n".join(manifest["notices"]))
    click.echo(f"Inputs, outputs and the remaining steps: {output_directory.resolve() / CARD_NAME}")


def _list_earlier_files(output_directory: Path) -> list[str]:
    """Return the files of an earlier export. Raise `InputError` if another file has such a name."""
    from ropml.export.description import CARD_NAME, EXAMPLE_NAME, MANIFEST_NAME, PRODUCER
    from ropml.export.graphs import CLASSIFIER_NAME, COMBINED_NAME, SEGMENTER_NAME
    from ropml.study.tables import read_sidecar

    common_names, earlier_names = [CARD_NAME, EXAMPLE_NAME, MANIFEST_NAME], []
    with suppress(OSError, InputError):
        if (manifest := read_sidecar(output_directory / MANIFEST_NAME)).get("producer") == PRODUCER:
            earlier_names = [*common_names, *manifest.get("graphs", ())]
    names = [CLASSIFIER_NAME, SEGMENTER_NAME, COMBINED_NAME, *common_names]
    existing_names = [name for name in names if os.path.lexists(output_directory / name)]
    for name in existing_names:
        if name not in earlier_names:
            raise InputError(
                f"{output_directory / name} exists, and `ropml export` did not write it. Move it, "
                "or choose another --out."
            )
    return existing_names


def _archive_export(output_directory: Path) -> None:
    if names := _list_earlier_files(output_directory):
        directories = (output_directory / f"previous-{number}" for number in count(1))
        archive_directory = next(path for path in directories if not os.path.lexists(path))
        for name in names:
            move_file(output_directory / name, archive_directory / name)
        click.echo(f"The earlier export is now in {archive_directory}.")
